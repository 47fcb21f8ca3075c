"""A fleet's backtest, for a reader who has never heard of slackwater."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from policies.api.actions import Lent
from slackwater.backtest.arrays import share
from slackwater.backtest.findings import NAMES
from slackwater.backtest.fleet import Fleet
from slackwater.backtest.summary import HOURS, TITLES, Summary, filled_percent, overruns, priced
from slackwater.page.parts import Block, Chart, Headline, Items, Layer, Page, Section, Table
from slackwater.page.wording import UNKNOWN, counted, duration, moment, money, number, percent, some

_COLUMNS = 240
_LISTED = 5
_LEAST_GIB_A_CORE = 2  # What clouds give their compute-optimised machines.
_POLICIES = {
    "forecast": "Keeps the next hour's expected peak free",
    "ratio": "Lends a share of what is idle now",
    "threshold": "Fills the node up to a fixed level",
    "oracle": "Knows the future: the most without overruns",
}


def fleet_page(fleet: Fleet, summary: Summary) -> Page:
    start, end = (moment(fleet.start_s(x)) for x in (fleet.covered.start, fleet.covered.stop))
    found = summary["findings"]
    return Page(
        "What this fleet could lend",
        f"{counted(summary['nodeCount'], 'node')}, {start} to {end} UTC",
        _lead(summary),
        " ".join(each["text"] for each in found if each["serious"]),
        list(_headlines(summary)),
        [
            Section("Use today, and the offer on top", list(_use(fleet, summary))),
            Section("How often the offer was too high", list(_policies(summary))),
            Section("Which nodes lend most and least", list(_nodes(summary))),
            Section("What to do next", [Items(list(_advice(fleet, summary)))]),
            Section(
                "What the data lacks",
                [
                    Items([each["text"] for each in found]) if found else "It has no gaps.",
                    "node_exporter sees whole machines. Batch work that runs today counts as use "
                    "here, and nothing shows how services would fare beside more of it. Memory "
                    "use is the peak of each five minutes, without page cache and huge pages.",
                ],
            ),
        ],
    )


def _lead(summary: Summary) -> str:
    amounts = " and ".join(
        f"{number(each['offeredHours'])} {HOURS[resource]}"
        for resource, each in summary["resources"].items()
        if each["offeredHours"] is not None
    )
    return (
        f"Over {duration(summary['seconds'])}, slackwater would have offered {amounts} of idle "
        "capacity to batch work, on machines that are already paid for. This is an offer, not "
        "use: it saves money only as far as batch work that runs elsewhere takes it up."
    )


def _headlines(summary: Summary) -> Iterator[Headline]:
    for resource, each in summary["resources"].items():
        if each["usedPercent"] is None:
            yield Headline(UNKNOWN, f"{TITLES[resource]} utilisation", "it was not measured")
        else:
            yield Headline(
                f"{percent(each['usedPercent'])} → {percent(filled_percent(each))}",
                f"{TITLES[resource]} utilisation",
                "today, and if all the offer were spent",
            )
    if summary["worth"] is not None:
        monthly = money(summary["worthPer30Days"], summary["currency"])
        worth = money(summary["worth"], summary["currency"])
        yield Headline(worth, f"the offer's worth{priced(summary)}", f"{monthly} in 30 days")
    cpu, memory = summary["resources"]["cpu"], summary["resources"]["memory"]
    if summary["worth"] is None and cpu["offeredHours"] is not None:
        cores = number(cpu["offeredHours"] * 3600 / summary["seconds"])
        yield Headline(cores, "cores on offer", "on average")
    yield Headline(
        overruns(cpu["overrunPercent"]),
        "of CPU offers were too high",
        f"for memory: {overruns(memory['overrunPercent'])}",
    )


def _use(fleet: Fleet, summary: Summary) -> Iterator[Block]:
    yield (
        "Each node's history was replayed through slackwater's lending policy, as if it had been "
        "installed at the start. Every offer rests only on what came before it, and the first "
        "day's are cautious. The charts show shares of the capacity that was measured."
    )
    resources = summary["resources"]
    yield from (_chart(fleet, k) for k, each in resources.items() if each["capacityHours"])
    has_worth = summary["worth"] is not None
    rows = []
    for resource, each in resources.items():
        price = "no price" if each["price"] is None else f"{each['price']:g}"
        worth = "no price" if each["price"] is None else money(each["worth"], summary["currency"])
        rows.append(
            [
                f"{TITLES[resource]}, {HOURS[resource]}",
                number(each["capacityHours"]),
                percent(each["usedPercent"]),
                number(each["offeredHours"]) if each["lent"] else "not lent",
                *([price, worth] if has_worth else []),
            ]
        )
    money_columns = [f"Price, {summary['currency']}", "Worth"] if has_worth else []
    yield Table(["Resource", "Capacity", "Used", "On offer", *money_columns], rows)


def _chart(fleet: Fleet, resource: Lent) -> Chart:
    covered = fleet.covered
    starts = covered[:: math.ceil(len(covered) / _COLUMNS)]
    capacity, used, offered = np.add.reduceat(
        fleet.timelines[resource][:, : covered.stop], list(starts), axis=1
    )
    online, offer = (
        [None if math.isnan(x) else x for x in (100 * share(each, capacity)).tolist()]
        for each in (used, offered)
    )
    layers = [Layer("used today", "online", online), Layer("on offer", "batch", offer)]
    return Chart(TITLES[resource], [fleet.start_s(slot + starts.step) for slot in starts], layers)


def _policies(summary: Summary) -> Iterator[Block]:
    scored = {k: each for k, each in summary["resources"].items() if each["policies"]}
    if not scored:
        yield "That is unknown: it takes over 25 hours of one node's history to tell."
        return
    ceilings = ", ".join(f"{x['ceilingPercent']}% of its {NAMES[k]}" for k, x in scored.items())
    yield (
        "An offer is an overrun if it, plus the node's own peak within the next hour, passes the "
        f"node's ceiling ({ceilings}). Services still come first then: batch work is slowed, or "
        "if memory is short, evicted. Each node's first day is left out here."
    )
    heading = [f"{TITLES[k]} {what}" for k in scored for what in ("offer", "overruns")]
    rows = []
    for name, meaning in _POLICIES.items():
        row = [f"{name} (shown above)" if name == summary["policy"] else name, meaning]
        for score in (each["policies"][name] for each in scored.values()):
            row += [f"{score['meanOfferPercent']:.1f}%", overruns(score["overrunPercent"])]
        rows.append(row)
    yield Table(["Policy", "What it does", *heading], rows)


def _ranked(summary: Summary) -> tuple[Lent, list[Summary]]:
    """By the share that they offer, so that a small or a young node is not last for that alone."""
    cpu = summary["resources"]["cpu"]
    resource: Lent = "cpu" if cpu["lent"] and cpu["capacityHours"] else "memory"
    nodes = [each for each in summary["nodes"] if each[resource]]
    return resource, sorted(nodes, key=lambda each: -each[resource]["offeredPercent"])


def _nodes(summary: Summary) -> Iterator[Block]:
    resource, nodes = _ranked(summary)
    if len(nodes) <= 2 * _LISTED:
        yield f"By the share of their {NAMES[resource]} that they offer:"
        yield _node_table(nodes)
    else:
        yield f"These offer the largest share of their {NAMES[resource]}:"
        yield _node_table(nodes[:_LISTED])
        yield "These offer the smallest, since they are busy, hard to foresee, or new:"
        yield _node_table(nodes[: -_LISTED - 1 : -1])


def _node_table(nodes: Sequence[Summary]) -> Table:
    rows = []
    for node in nodes:
        cpu, memory = node["cpu"] or {}, node["memory"] or {}
        rows.append(
            [
                node["name"],
                number(cpu.get("size")),
                percent(cpu.get("usedPercent")),
                percent(cpu.get("offeredPercent")),
                overruns(cpu.get("overrunPercent")),
                number(memory.get("size")),
                percent(memory.get("usedPercent")),
                percent(memory.get("offeredPercent")),
            ]
        )
    cpu_columns = ["CPUs", "CPU used", "CPU offer", "CPU overruns"]
    return Table(["Node", *cpu_columns, "GiB", "Memory used", "Memory offer"], rows)


def _advice(fleet: Fleet, summary: Summary) -> Iterator[str]:
    cpu, memory = summary["resources"]["cpu"], summary["resources"]["memory"]
    if not (cpu["offeredHours"] or memory["offeredHours"]):
        yield "With these settings the fleet has nothing to lend. `--config` tries others."
        return
    yield (
        "Find the batch work that could move here: builds, data jobs and whatever else may wait "
        "or be restarted. The saving is the machines that it no longer needs."
    )
    if cpu["offeredPercent"] and memory["offeredPercent"] is not None and memory["lent"]:
        gib = memory["offeredHours"] / max(cpu["offeredHours"], 0.01)
        if gib < _LEAST_GIB_A_CORE:
            yield (
                f"Only {number(round(gib, 1))} GiB is on offer for each core. Work that needs "
                "more will run out of memory to book before it has spent the CPU."
            )
    resource, nodes = _ranked(summary)
    risk = fleet.lending.settings.risk
    judged = [each for each in nodes if each[resource]["overrunPercent"] is not None]
    calm = [
        x for x in judged if x[resource]["overrunPercent"] <= risk and x[resource]["offeredHours"]
    ]
    where = f", such as {some([each['name'] for each in calm[:3]])}" if calm else ""
    yield (
        f"Try it on a few nodes{where}. There, `slackwater doctor` tells what the kernel can "
        "protect, and a dry run changes nothing."
    )
    judged.sort(key=lambda each: -each[resource]["overrunPercent"])
    if wild := [each["name"] for each in judged if each[resource]["overrunPercent"] > 3 * risk]:
        yield (
            f"Leave for last the {counted(len(wild), 'node')} with over {3 * risk:g}% of overruns, "
            f"where batch work would be disturbed most: {some(wild)}."
        )
    if summary["worth"] is None:
        yield "To see the offer in money, run this again with `--cpu-price` and `--memory-price`."
    yield "After a week, `slackwater report` shows what was used, and whether services waited."
