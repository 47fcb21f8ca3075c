"""Replay each node of a fleet, and keep only the sums."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

import numpy as np

from basics.errors import InputError, RunError
from policies.api.actions import Lent
from policies.lending.outlook import SLOT_S
from policies.lending.settings import OverSubscription
from slackwater.backtest import queries
from slackwater.backtest.arrays import Array
from slackwater.backtest.history import HistoryReader, NodeHistory, Use, batches, is_resized
from slackwater.backtest.nodes import Node, group_targets
from slackwater.backtest.replay import Score, combined
from slackwater.backtest.targets import find_targets
from slackwater.backtest.vectorised import replay_slots
from slackwater.page.wording import moment
from slackwater.prometheus.access import Period
from slackwater.prometheus.client import Prometheus
from slackwater.prometheus.progress import with_progress
from slackwater.prometheus.promql import Selector

UNITS: dict[Lent, int] = {"cpu": 1, "memory": 1 << 30}
"""Amounts are in cores and GiB."""
SLOT_H = SLOT_S / 3600
_QUERIES_AT_ONCE = 3  # The server stays busy while we work, and has 17 of its 20 slots left.


class Lending(NamedTuple):
    settings: OverSubscription
    bounds: Mapping[Lent, tuple[int, int]]
    """The ceiling and the top."""


class Stretch(NamedTuple):
    """The scores of a time in which a node kept its size."""

    size: float
    scores: Mapping[str, Score]


class Account(NamedTuple):
    """One resource of one node, over the slots in which it was measured."""

    slots: int
    first: int
    last: int
    capacity_h: float
    used_h: float
    offered_h: float
    stretches: Sequence[Stretch]


class NodeResult(NamedTuple):
    node: Node
    accounts: Mapping[Lent, Account]
    """A resource that was never measured has none."""
    has_reset: bool

    @property
    def lifetime(self) -> range:
        """The slots from its first figure to its last."""
        first = min((each.first for each in self.accounts.values()), default=0)
        return range(first, max((each.last + 1 for each in self.accounts.values()), default=0))


Timelines = dict[Lent, Array]
"""Three rows, with a column for each slot: the capacity that was measured, its use and offer."""


@dataclass
class Fleet:
    period: Period
    lending: Lending
    timelines: Timelines
    results: list[NodeResult] = field(default_factory=list)
    unread: list[Node] = field(default_factory=list)
    failure: str = ""
    """Why some are unread."""
    warnings: list[str] = field(default_factory=list)

    @property
    def measured(self) -> list[NodeResult]:
        return [each for each in self.results if each.accounts]

    @property
    def covered(self) -> range:
        """The slots from the first figure of any node to the last."""
        lifetimes = [each.lifetime for each in self.measured]
        return range(min(x.start for x in lifetimes), max(x.stop for x in lifetimes))

    def start_s(self, slot: int) -> int:
        return self.period.start_s + slot * SLOT_S


def weighted_scores(accounts: Iterable[Account]) -> dict[str, Score]:
    """A large node counts for more in the mean offer. In the overruns, every step counts alike."""
    scored = [each for account in accounts for each in account.stretches if each.scores]
    if not scored:
        return {}
    steps = [each.scores["oracle"].steps for each in scored]
    mean_size = float(np.average([each.size for each in scored], weights=steps))
    return {
        name: combined(
            scores[name]._replace(offered=scores[name].offered * size / mean_size)
            for size, scores in scored
        )
        for name in scored[0].scores
    }


def replay_fleet(server: Prometheus, selector: Selector, asked: Period, lending: Lending) -> Fleet:
    """If the server fails after some nodes were read, the result is theirs, and says so."""
    period = Period(*(time_s - time_s % SLOT_S for time_s in asked))
    nodes = group_targets(find_targets(server, selector, period))
    reader = HistoryReader(server, selector, period)
    fleet = Fleet(period, lending, _empty_timelines(period))

    def replay_batch(batch: Sequence[Node]) -> tuple[list[NodeResult], Timelines]:
        timelines = _empty_timelines(period)
        return [_replay(each, period, lending, timelines) for each in reader.read(batch)], timelines

    work = batches(nodes, period) if nodes else []
    # Unlike an executor's, its threads do not hold up Ctrl-C until their queries end.
    with ThreadPool(_QUERIES_AT_ONCE) as pool:
        answers = pool.imap(replay_batch, work)
        try:
            for _ in with_progress(work, f"Reading {len(nodes):,} nodes"):
                results, timelines = next(answers)
                fleet.results += results
                for resource, timeline in timelines.items():
                    fleet.timelines[resource] += timeline
        except (InputError, RunError) as error:
            if not fleet.measured:
                raise
            fleet.failure = str(error)
            fleet.unread = [node for batch in work for node in batch][len(fleet.results) :]
    fleet.warnings = list(server.warnings.copy())
    if not fleet.measured:
        raise RunError(
            f"{server.url} has no figures of {selector.of(queries.CPU)} or {queries.AVAILABLE} "
            f"from {moment(period.start_s)} to {moment(period.end_s)} UTC; check that it scrapes "
            "node_exporter, and --selector and --until"
            + "".join(f"; it warns: {each!r}" for each in fleet.warnings[:1])
        )
    return fleet


def _empty_timelines(period: Period) -> Timelines:
    return {resource: np.zeros((3, period.seconds // SLOT_S)) for resource in UNITS}


def _replay(history: NodeHistory, period: Period, lending: Lending, sums: Timelines) -> NodeResult:
    accounts = {}
    for resource, use in history.uses.items():
        if len(known := np.flatnonzero(~np.isnan(use.size))):
            offers, stretches = _offers(use, resource, period, lending)
            shares = np.stack([np.full(len(offers), 100), use.mean_percent, offers]) / 100
            amounts = (shares * use.size / UNITS[resource])[:, known]
            sums[resource][:, known] += amounts
            capacity_h, used_h, offered_h = (amounts.sum(axis=1) * SLOT_H).tolist()
            accounts[resource] = Account(
                len(known), int(known[0]), int(known[-1]), capacity_h, used_h, offered_h, stretches
            )
    return NodeResult(history.node, accounts, history.has_reset)


def _offers(
    use: Use, resource: Lent, period: Period, lending: Lending
) -> tuple[Array, list[Stretch]]:
    """The forecast starts afresh after each resize."""
    settings, offers, stretches = lending.settings, np.zeros(len(use.size)), []
    known = np.flatnonzero(~np.isnan(use.size))
    sizes = use.size[known]
    cuts = np.flatnonzero(is_resized(sizes[:-1], sizes[1:])) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(known)]):
        slots = slice(int(known[start]), int(known[stop - 1]) + 1)
        first_slot = period.start_s // SLOT_S + slots.start + 1
        result = replay_slots(
            first_slot, use.peak_percent[slots], resource, settings, *lending.bounds[resource]
        )
        if resource in settings.resource:
            offers[slots] = result.offers[settings.policy]
        stretches.append(Stretch(float(sizes[start:stop].mean()), result.scores))
    return offers, stretches
