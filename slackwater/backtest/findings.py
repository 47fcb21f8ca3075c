"""What a fleet's history lacks, and what was done about it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from policies.api.actions import Lent
from policies.lending.outlook import DAY_SLOTS, HORIZON_SLOTS, SLOT_S, WEEK_SLOTS
from slackwater.backtest import queries
from slackwater.backtest.fleet import Fleet, NodeResult
from slackwater.page.wording import counted, duration, moment, percent, some

NAMES: dict[Lent, str] = {"cpu": "CPU", "memory": "memory"}
_NEEDS = {"cpu": f'{queries.CPU}{{mode="idle"}}', "memory": f"{queries.AVAILABLE} and MemTotal"}
_EDGE_SLOTS = 3  # The first and the last scrape need not fall into the first and the last slot.
_SERIOUS_SHARE = 0.1


class Finding(NamedTuple):
    kind: str
    text: str
    nodes: Sequence[str] = ()
    serious: bool = False
    """The totals may mislead a reader who does not know of it."""

    @property
    def sentence(self) -> str:
        return f"{self.text}: {some(self.nodes)}." if self.nodes else f"{self.text}."


def findings(fleet: Fleet) -> list[Finding]:
    found = [*_of_server(fleet), *_of_period(fleet), *_of_metrics(fleet), *_of_nodes(fleet)]
    return sorted(found, key=lambda each: not each.serious)


def _of_server(fleet: Fleet) -> Iterator[Finding]:
    if fleet.failure:
        text = (
            f"The server failed midway ({fleet.failure}), so the figures leave out "
            f"{len(fleet.unread):,} of {counted(len(fleet.unread) + len(fleet.results), 'node')}"
        )
        yield Finding("serverFailed", text, sorted(node.name for node in fleet.unread), True)
    if fleet.warnings:
        said = some([each[:300] for each in fleet.warnings])
        text = f"The server warned, so its answers may be partial: {said}"
        yield Finding("serverWarning", text, serious=True)


def _of_period(fleet: Fleet) -> Iterator[Finding]:
    covered, slots = fleet.covered, fleet.period.seconds // SLOT_S
    if covered.start > _EDGE_SLOTS:
        text = (
            f"The history begins at {moment(fleet.start_s(covered.start))} UTC, "
            f"{duration(covered.start * SLOT_S)} later than asked; the server may keep no more"
        )
        yield Finding("beginsLate", text, serious=covered.start > _SERIOUS_SHARE * slots)
    if (missed := slots - covered.stop) > _EDGE_SLOTS:
        text = (
            f"The history ends at {moment(fleet.start_s(covered.stop))} UTC, "
            f"{duration(missed * SLOT_S)} earlier than asked"
        )
        yield Finding("endsEarly", text, serious=missed > _SERIOUS_SHARE * slots)
    if len(covered) < WEEK_SLOTS - _EDGE_SLOTS:
        text = (
            f"The history covers {duration(len(covered) * SLOT_S)}, so it misses the week's "
            "pattern, and the forecast's cautious first day weighs heavily"
        )
        yield Finding("underAWeek", text, serious=len(covered) < 2 * DAY_SLOTS)
    capacity = fleet.timelines["cpu"][0] + fleet.timelines["memory"][0]
    runs = groupby(covered, key=lambda slot: capacity[slot] > 0)
    if outages := [list(run) for is_seen, run in runs if not is_seen]:
        longest = max(outages, key=len)
        text = (
            f"No node has figures for {duration(sum(map(len, outages)) * SLOT_S)}; the longest "
            f"such gap is {duration(len(longest) * SLOT_S)} from "
            f"{moment(fleet.start_s(longest[0]))} UTC"
        )
        yield Finding("outage", text)


def _of_metrics(fleet: Fleet) -> Iterator[Finding]:
    for resource, name in NAMES.items():
        if lacking := sorted(x.node.name for x in fleet.results if resource not in x.accounts):
            text = (
                f"The {name} figures leave out {counted(len(lacking), 'node')} with no usable "
                f"{_NEEDS[resource]}"
            )
            serious = len(lacking) > _SERIOUS_SHARE * len(fleet.results)
            yield Finding(f"{resource}Missing", text, lacking, serious)
        having = [each for each in fleet.results if resource in each.accounts]
        gaps = {x.node.name: len(x.lifetime) - x.accounts[resource].slots for x in having}
        if worst := sorted(
            (x.node.name for x in having if _has_gap(x, resource)), key=lambda n: (-gaps[n], n)
        ):
            share = sum(gaps[each] for each in worst) / sum(len(x.lifetime) for x in having)
            text = (
                f"Gaps hide {percent(max(100 * share, 0.01))} of the {name} history, and count "
                f"neither as use nor as offer. They are on {counted(len(worst), 'node')}"
            )
            yield Finding(f"{resource}Gaps", text, worst, share > _SERIOUS_SHARE)


def _has_gap(result: NodeResult, resource: Lent) -> bool:
    """At the ends of a node's life, one metric may be a little ahead of the other."""
    account = result.accounts[resource]
    spanned = account.last + 1 - account.first
    return account.slots < spanned or len(result.lifetime) - spanned > _EDGE_SLOTS


def _of_nodes(fleet: Fleet) -> Iterator[Finding]:
    covered = fleet.covered
    checks: dict[str, tuple[Callable[[NodeResult], bool], str]] = {
        "counterReset": (
            lambda x: x.has_reset,
            "Counters were reset on {}, as at a reboot; those minutes are left out",
        ),
        "resized": (
            lambda x: any(len(each.stretches) > 1 for each in x.accounts.values()),
            "The size of {} changed, and the forecast began afresh, as the agent's would",
        ),
        "cameOrWent": (
            lambda x: len(covered) - len(x.lifetime) > HORIZON_SLOTS,
            "{} came or went, and only the time in between counts",
        ),
        "notScored": (
            lambda x: not any(s.scores for each in x.accounts.values() for s in each.stretches),
            "Overruns are unknown on {} with under 25 hours of history",
        ),
        "scrapedTwice": (
            lambda x: x.node.is_scraped_twice,
            "Several targets scraped the same machine, which counts once, on {}",
        ),
        "relabelled": (
            lambda x: len(x.node.targets) > 1 and not x.node.is_scraped_twice,
            "The exporter had several sets of labels on {}, and their histories were joined",
        ),
        "noIowait": (
            lambda x: "cpu" in x.accounts and not all(t.has_iowait for t in x.node.targets),
            "For lack of an iowait counter, waiting for disks counts as use on {}",
        ),
        "rarelyScraped": (
            lambda x: any(each.interval_s > 60 for each in x.node.targets),
            "Scrapes over a minute apart hide short peaks on {}, so the offer there may be too "
            "high and the overruns too few",
        ),
    }
    for kind, (applies, text) in checks.items():
        if names := sorted(each.node.name for each in fleet.measured if applies(each)):
            yield Finding(kind, text.format(counted(len(names), "node")), names)
