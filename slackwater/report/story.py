"""The report as a page: the answer first, and then what it rests on. No I/O."""

from collections.abc import Iterator, Sequence

from agent.accounts import catalogue
from agent.accounts.catalogue import Account
from slackwater.page.parts import Chart, Headline, Items, Layer, Page, Section, Table
from slackwater.page.wording import UNKNOWN, counted, duration, moment, money, number, percent
from slackwater.report.advice import IDLE_CAUSES, full_name
from slackwater.report.history import History
from slackwater.report.summary import Summary, percent_of

ROWS = 15
ENOUGH_PERCENT = 95
_RESOURCES = {"cpu": "CPU", "memory": "Memory", "io": "Disk"}
_CAUSES = {
    "evicted": "Evicted by an agent, to protect online work",
    "oom_killed": "Killed for lack of memory",
    "disrupted": "Preempted, drained, or evicted by the kubelet",
}
_METHOD = (
    "Every figure comes from the agents' own counters, as Prometheus has them. Utilisation without "
    "batch work is what was measured, less what batch work used. Work won is the CPU time that "
    "batch work used, less all that evicted and killed workloads had used, though some may have "
    "saved their progress. Memory leaves out page cache. Times are UTC."
)


def tell(history: History, summary: Summary, currency: str) -> Page:
    period, nodes = history.period, counted(len(summary["nodes"]), "node")
    return Page(
        title="What batch work won, and what it cost",
        subtitle=f"{nodes}, {moment(period.start_s)} to {moment(period.end_s)} UTC",
        lead=" ".join(_lead(summary, currency)),
        caution=_caution(history, summary),
        headlines=list(_headlines(summary, currency)),
        sections=[
            Section("Utilisation", [*_charts(history), _amounts(summary)]),
            Section("What to change next", [Items(summary["advice"] or ["Nothing stands out."])]),
            Section("Who waited", list(_waits(summary))),
            Section("Work lost", list(_losses(summary))),
            *_room(summary),
            Section("By namespace", list(_namespaces(summary))),
            Section("By node", list(_nodes(summary))),
            Section("About these figures", [Items(summary["warnings"]), _METHOD]),
        ],
    )


def _lead(summary: Summary, currency: str) -> Iterator[str]:
    cpu = summary["coreHours"]
    if cpu["used"] == 0:
        yield f"No batch work ran. CPU utilisation was {percent(cpu['percentWithBatch'])}."
        return
    if cpu["percentWithoutBatch"] is not None:
        before, after = percent(cpu["percentWithoutBatch"]), percent(cpu["percentWithBatch"])
        yield f"Batch work raised CPU utilisation from {before} to {after}."
    if cpu["won"] is None:
        yield "What it won is unknown."
        return
    worth = "" if summary["worth"] is None else f", worth {money(summary['worth'], currency)}"
    yield (
        f"It won {number(cpu['won'])} core-hours and {number(summary['gibHours']['won'])} "
        f"GiB-hours{worth}, on servers that were already running."
    )


def _caution(history: History, summary: Summary) -> str:
    reasons = [
        reason
        for reason, holds in (
            ("the server warned of its answers", history.warnings),
            ("some metrics are missing", not all(t.rows for t in history.accounts.values())),
            (
                f"the accounts cover {percent(summary['coveragePercent'])} of the period",
                summary["coveragePercent"] < ENOUGH_PERCENT,
            ),
        )
        if holds
    ]
    return (
        f"Read with care: {', and '.join(reasons)}. The last section says more." if reasons else ""
    )


def _headlines(summary: Summary, currency: str) -> Iterator[Headline]:
    cpu, online, prices = summary["coreHours"], summary["online"], summary["prices"]
    without = f"{percent(cpu['percentWithoutBatch'])} without batch work"
    yield Headline(percent(cpu["percentWithBatch"]), "CPU utilisation", without)
    memory = f"and {number(summary['gibHours']['won'])} GiB-hours"
    yield Headline(number(cpu["won"]), "core-hours won", memory)
    units = {"coreHour": "core-hour", "gibHour": "GiB-hour"}
    if priced := [f"{p:g} a {units[key]}" for key, p in prices.items() if p is not None]:
        yield Headline(money(summary["worth"], currency), "worth", f"at {' and '.join(priced)}")
    counts = [each["count"] for each in summary["losses"].values()]
    ended = "" if None in counts else f"{counted(sum(counts), 'workload')} evicted or killed"
    yield Headline(percent(percent_of(cpu["lost"], cpu["used"])), "of batch work lost", ended)
    alone = online["cpuWaitPercentAlone"]
    yield Headline(
        percent(online["waitPercent"]["cpu"]),
        "online wait for CPU",
        "of the time" if alone is None else f"{percent(alone)} with no batch work",
    )


def _charts(history: History) -> Iterator[Chart]:
    def shares(part: Account, whole: Account) -> list[float | None]:
        parts, wholes = history.rates.get(part, {}), history.rates.get(whole, {})
        return [percent_of(parts.get(time_s), wholes.get(time_s)) for time_s in history.times_s]

    for title, capacity, *accounts in (
        ("CPU", catalogue.CPU_CAPACITY, catalogue.CPU_BUSY, catalogue.CPU_USED, catalogue.CPU_LENT),
        (
            "Memory",
            *(catalogue.MEMORY_CAPACITY, catalogue.MEMORY_BUSY),
            *(catalogue.MEMORY_USED, catalogue.MEMORY_LENT),
        ),
    ):
        busy, used, lent = (shares(account, capacity) for account in accounts)
        pairs = zip(busy, used, strict=True)
        online = [None if b is None or u is None else max(b - u, 0) for b, u in pairs]
        layers = (
            Layer("Online work and the system", "online", online),
            Layer("Batch work", "batch", used),
            Layer("On offer", "lent", lent, stacked=False),
        )
        yield Chart(title, history.times_s, layers)


def _amounts(summary: Summary) -> Table:
    return Table(
        ("Resource", "Without batch work", "With it", "On offer", "Requested", "Used"),
        [
            (
                name,
                *(percent(summary[key][k]) for k in ("percentWithoutBatch", "percentWithBatch")),
                *(number(summary[key][k]) for k in ("lent", "requested", "used")),
            )
            for name, key in (
                ("CPU, in core-hours", "coreHours"),
                ("Memory, in GiB-hours", "gibHours"),
            )
        ],
    )


def _waits(summary: Summary) -> Iterator[str | Table]:
    online = summary["online"]
    if online["waitPercent"]["cpu"] is None:
        yield "Online work's waits are unknown."
        return
    others = "".join(
        f", {percent(share)} for {_RESOURCES.get(resource, resource).lower()}"
        for resource, share in online["waitPercent"].items()
        if resource != "cpu" and (share or 0) >= 0.005
    )
    yield (
        f"The average online workload spent {percent(online['waitPercent']['cpu'])} of its time "
        f"waiting for CPU{others}. That leaves out what its own limits caused."
    )
    alone, beside = online["cpuWaitPercentAlone"], online["cpuWaitPercentBesideBatch"]
    if alone is not None and beside is not None:
        yield (
            f"Its wait for CPU was {percent(beside)} on nodes with batch work, and "
            f"{percent(alone)} on nodes without."
        )
    if not summary["services"]:
        yield "No service is on record as having waited 1% of the time in any ten seconds."
        return
    yield (
        "These services waited the most, in spells of 1% of the time or more. The job beside one "
        "is the one that used the most CPU on its node just then: a suspect, and no more."
    )
    yield Table(
        ("Service", "Waited", "Share of its spells", "Mostly for", "Mostly on", "Beside"),
        [
            (
                full_name(each),
                duration(each["waitedSeconds"]),
                percent(each["percentInSpells"]),
                _RESOURCES.get(each["resource"], each["resource"]),
                each["node"],
                ", ".join(_company(each)) or UNKNOWN,
            )
            for each in summary["services"]
        ],
    )


def _company(service: Summary) -> Iterator[str]:
    yield from (f"{full_name(job)} ({percent(job['percent'])})" for job in service["beside"])
    if service["alonePercent"]:
        yield f"no batch work ({percent(service['alonePercent'])})"


def _losses(summary: Summary) -> Iterator[str | Table]:
    losses = summary["losses"]
    if all(each["count"] == 0 for each in losses.values()):
        yield "No batch workload was evicted or killed."
    else:
        yield Table(
            ("Cause", "Workloads", "Core-hours lost"),
            [
                (t, number(losses[c]["count"]), number(losses[c]["coreHours"]))
                for c, t in _CAUSES.items()
            ],
        )
    if paused_s := summary["pausedSeconds"]:
        yield f"The guard paused batch work for {duration(paused_s)} in all. A pause loses nothing."


def _room(summary: Summary) -> Iterator[Section]:
    if scheduler := summary["scheduler"]:
        cpu, memory = scheduler["idleCoreHours"], scheduler["idleGibHours"]
        waited = (
            f"A batch pod waited {duration(scheduler['meanWaitSeconds'])} for a node, on average."
            if scheduler["meanWaitSeconds"] is not None
            else "No batch pod is on record as placed."
        )
        if cores := scheduler["meanWaitingCores"]:
            waited += f" At any moment, pods for about {number(cores)} cores were waiting."
        idle = Table(
            ("Why room on offer stayed idle", "Core-hours", "GiB-hours"),
            [
                (IDLE_CAUSES.get(c, (c,))[0], number(cpu.get(c, 0)), number(memory.get(c, 0)))
                for c in cpu | memory
            ],
        )
        yield Section("Batch work that waited for room", [waited, idle])


def _namespaces(summary: Summary) -> Iterator[str | Table]:
    rows = [
        (
            each["namespace"] or "(outside Kubernetes)",
            *(number(each[key]) for key in ("coreHoursUsed", "coreHoursRequested", "gibHoursUsed")),
            duration(each["pausedSeconds"]),
            *(number(each[key]) for key in ("losses", "coreHoursLost")),
        )
        for each in summary["namespaces"]
    ]
    heading = ("Namespace", "Core-hours used", "Core-hours requested", "GiB-hours used", "Paused")
    yield from _first(
        (*heading, "Evicted or killed", "Core-hours lost"), rows, "that used the most"
    )
    if not rows:
        yield "No namespace is on record with batch work."


def _nodes(summary: Summary) -> Iterator[str | Table]:
    worst_first = sorted(
        summary["nodes"], key=lambda n: (-(n["cpuWaitPercent"] or 0), -(n["coreHoursUsed"] or 0))
    )
    rows = [
        (
            each["node"],
            *(percent(each[key]) for key in ("cpuPercentWithoutBatch", "cpuPercentWithBatch")),
            *(number(each[key]) for key in ("coreHoursLent", "coreHoursUsed")),
            percent(each["cpuWaitPercent"]),
            number(each["losses"]),
        )
        for each in worst_first
    ]
    heading = ("Node", "CPU without batch work", "With it", "Core-hours on offer")
    yield from _first(
        (*heading, "Core-hours used", "Online wait", "Evicted or killed"),
        rows,
        "on which online work waited the most",
    )


def _first(
    heading: Sequence[str], rows: Sequence[Sequence[str]], which: str
) -> Iterator[str | Table]:
    if len(rows) > ROWS:
        yield f"Of {len(rows):,}, these are the {ROWS} {which}."
    yield Table(heading, rows[:ROWS])
