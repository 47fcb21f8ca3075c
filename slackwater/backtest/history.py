"""Read nodes' use and size for each slot of the period, a few nodes at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policies.api.actions import Lent
from policies.lending.outlook import SLOT_S
from slackwater.backtest import queries
from slackwater.backtest.arrays import Array, row_mean, share, unknown
from slackwater.backtest.nodes import NODE_LABELS, Node
from slackwater.backtest.targets import Target, as_array
from slackwater.prometheus.access import Period
from slackwater.prometheus.client import Prometheus
from slackwater.prometheus.promql import Selector

# What one query makes the server hold, and what it makes us hold. Prometheus's own limit is 50
# million points.
SERVER_POINTS, ANSWER_POINTS = 2_000_000, 150_000
_MOST_TARGETS = 200
_STEPS_S = (60, 100, 150, 300)
_MOST_SPARE = 1.1  # A slow scrape gives a little over 1. More is a clock or a counter that jumped.


class Use(NamedTuple):
    """Of one resource, for each slot. All three are unknown in the same slots."""

    size: Array
    """In CPUs or bytes."""
    peak_percent: Array
    mean_percent: Array


class NodeHistory(NamedTuple):
    node: Node
    uses: Mapping[Lent, Use]
    has_reset: bool


def is_resized(before: Array, after: Array) -> NDArray[np.bool_]:
    """By so much that the agent drops its history, as in `forecast.resume`."""
    return np.abs(before - after) > after / 20


def batches(nodes: Iterable[Node], period: Period) -> list[list[Node]]:
    """Nodes that were scraped alike and at the same time go together."""
    found: list[list[Node]] = [[]]
    targets: list[Target] = []
    for node in sorted(nodes, key=lambda n: (n.targets[0].interval_s, n.targets[0].first_s)):
        targets += node.targets
        minutes = _lifetime(targets, period).seconds / 60
        series = sum(2 * max(each.sizes["cpu"], default=1) for each in targets)
        fits = series * minutes <= SERVER_POINTS and len(targets) * minutes <= ANSWER_POINTS
        if found[-1] and not (fits and len(targets) <= _MOST_TARGETS):
            found.append([])
            targets = list(node.targets)
        found[-1].append(node)
    return found


def _lifetime(targets: Sequence[Target], period: Period) -> Period:
    first_s, last_s = min(t.first_s for t in targets), max(t.last_s for t in targets)
    return Period(int(max(first_s, period.start_s)), int(min(last_s, period.end_s)))


@dataclass(frozen=True)
class HistoryReader:
    server: Prometheus
    selector: Selector
    period: Period
    """In whole slots. A slot's figure is of the five minutes up to its end."""

    def read(self, nodes: Sequence[Node]) -> Iterator[NodeHistory]:
        alike: defaultdict[tuple[int, bool], list[Target]] = defaultdict(list)
        for target in (target for node in nodes for target in node.targets):
            alike[target.interval_s, target.has_iowait].append(target)
        cpu, memory, resets = {}, {}, set()
        for (interval_s, iowait), targets in alike.items():
            step_s = max(each for each in _STEPS_S if each <= max(interval_s, _STEPS_S[0]))
            window_s, selector = max(interval_s, SLOT_S), self._select(targets)
            query = queries.spare_cpu(selector, interval_s, iowait=iowait)
            spare = self._ask(query, targets, step_s)
            available = self._ask(queries.least_available(selector, window_s), targets)
            cpus, sizes = (self._sizes(targets, each, window_s) for each in ("cpu", "memory"))
            for target in targets:
                cpu[target] = _cpu_use(spare[target], cpus[target])
                memory[target] = _memory_use(available[target], sizes[target])
                if (spare[target] < 0).any() or (np.diff(target.idle[:, 1]) < 0).any():
                    resets.add(target)
        for node in nodes:
            uses: dict[Lent, Use] = {
                "cpu": _merged(cpu[each] for each in node.targets),
                "memory": _merged(memory[each] for each in node.targets),
            }
            yield NodeHistory(node, uses, not resets.isdisjoint(node.targets))

    def _sizes(self, targets: list[Target], resource: Lent, window_s: int) -> dict[Target, Array]:
        slots = self.period.seconds // SLOT_S
        sizes = {t: np.full(slots, size) for t in targets if (size := t.steady_size(resource))}
        if unsteady := [target for target in targets if target not in sizes]:
            query = queries.cpu_count if resource == "cpu" else queries.memory_size
            sizes |= self._ask(query(self._select(unsteady), window_s), unsteady)
        return sizes

    def _select(self, targets: Sequence[Target]) -> Selector:
        """These targets, and perhaps others of the same name."""
        for label in ("instance", *NODE_LABELS):
            if all(label in each.labels for each in targets):
                return self.selector.among(label, {each.labels[label] for each in targets})
        return self.selector

    def _ask(self, query: str, targets: list[Target], step_s: int = SLOT_S) -> dict[Target, Array]:
        found = {each.key: unknown(self.period.seconds // step_s) for each in targets}
        start_s, end_s = _lifetime(targets, self.period)
        for series in self.server.over(query, start_s + step_s, end_s, step_s):
            if series.key in found:
                times_s, values = as_array(series).T
                steps = np.rint((times_s - self.period.start_s) / step_s).astype(int) - 1
                inside = (steps >= 0) & (steps < len(found[series.key]))
                found[series.key][steps[inside]] = values[inside]
        return {each: found[each.key] for each in targets}


def _cpu_use(spare: Array, cpus: Array) -> Use:
    sound = np.where((spare >= 0) & (spare <= _MOST_SPARE), spare, math.nan)
    percents = (100 * np.maximum(1 - sound, 0)).reshape(len(cpus), -1)
    return _use(cpus, np.fmax.reduce(percents, axis=1), row_mean(percents))


def _memory_use(available: Array, size: Array) -> Use:
    percents = 100 * np.clip(1 - share(available, size), 0, 1)
    # In the slot of a resize, what was available may be of either size.
    percents[1:][is_resized(size[:-1], size[1:])] = math.nan
    return _use(size, percents, percents)


def _use(size: Array, peak: Array, mean: Array) -> Use:
    known = ~np.isnan(size + peak)
    return Use(*(np.where(known, each, math.nan) for each in (size, peak.round(2), mean)))


def _merged(uses: Iterable[Use]) -> Use:
    """Where two targets saw a slot, the higher figure counts."""
    return Use(*(np.fmax.reduce(each) for each in zip(*uses, strict=True)))
