"""The bound pods that could give up their room: ours, and any whose end is known.

No trial changes what is here, so whatever is worked out from it holds for a whole cycle.
"""

import bisect
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.core.cluster.node_array import NodeArray
from scheduler.core.cluster.node_table import NodeTable
from scheduler.core.model.amounts import add
from scheduler.core.model.columns import Scores
from scheduler.core.model.grouping import drop
from scheduler.core.model.objects import Pod

SYSTEM_CRITICAL = 2_000_000_000
_SPARE_CLASSES = 16


class VictimClass(NamedTuple):
    """All that decides who may evict a pod."""

    queue: str
    qos: str
    priority: float  # A job stands as its lowest pod does, so for one of its pods this is -inf.
    returns: bool  # It has an owner to make it again, or says that it may be preempted.
    rank: tuple[int, int]  # Its own priority; and 0 if it is alone, 1 in a job, 2 for a driver.


class Occupants:
    def __init__(self) -> None:
        self.on_node: dict[str, dict[str, Pod]] = {}
        self.of_group: dict[str, dict[str, Pod]] = {}
        self.classes: dict[VictimClass, int] = {}  # How many pods each has.
        self.ends: dict[str, list[tuple[float, str]]] = {}  # In order, by queue. "" for others'.
        self._resources: list[str] = []
        self._numbers: dict[VictimClass, int] = {}
        # By class: what its pods hold of each resource, the sum of their starts, and the first.
        self._evictable = NodeArray(0, 0, 2)
        # By a node's first pod to end, its second and so on: all that is freed by then, and when.
        self._timetable = NodeArray(math.inf, 0, 1)

    def account(self, replicas: Sequence[tuple[Pod, str]], sign: int) -> None:
        """One pod or several of one workload, each with its node."""
        model = replicas[0][0]
        has_end = earliest_end(model) < math.inf
        if not (model.ours or has_end):
            return
        if found := victim_class(model):
            add(self.classes, {found: len(replicas)}, sign)
            self._evictable.stale.update(node for _, node in replicas)
        for pod, node in replicas:
            file_pod(self.on_node, node, pod, sign)
            if pod.ours and pod.group:
                file_pod(self.of_group, pod.group, pod, sign)
            if has_end:
                self._timetable.stale.add(node)
                self._account_end(pod, sign)

    def _account_end(self, pod: Pod, sign: int) -> None:
        ends = self.ends.setdefault(queue := pod.queue if pod.ours else "", [])
        if sign > 0:
            bisect.insort(ends, (earliest_end(pod), pod.key))
        else:
            del ends[bisect.bisect_left(ends, (earliest_end(pod), pod.key))]
            if not ends:
                del self.ends[queue]

    def by_end(self, queues: Iterable[str]) -> Iterator[tuple[float, str]]:
        """The keys of their pods, each with its `earliest_end`, soonest first."""
        return heapq.merge(*(self.ends[queue] for queue in queues if queue in self.ends))

    def evictable(self, table: NodeTable, classes: Mapping[VictimClass, float]) -> Scores:
        """What their pods hold, by resource and node. One more line has the sum of their starts.

        A class counts only on the nodes where one of its pods had started by the time given.
        """
        self._use(table)
        if len(self._numbers) > 2 * len(self.classes) + _SPARE_CLASSES:
            self._numbers, self._evictable = {}, NodeArray(0, 0, len(self._resources) + 2)
        array, numbers = self._evictable, self._numbers
        for row, name in array.rows_to_fill(table):
            held: dict[VictimClass, list[list[float]]] = {}
            for pod in self.on_node.get(name, {}).values():
                if found := victim_class(pod):
                    held.setdefault(found, []).append(self._line(pod, pod.started or pod.created))
            for found, lines in held.items():
                array.widen(numbers.setdefault(found, len(numbers)) + 1)
                sums = map(math.fsum, zip(*lines, strict=True))
                array.values[numbers[found], :, row] = [*sums, min(line[-1] for line in lines)]
        total: Scores = np.zeros((len(self._resources) + 1, len(table.names)))
        for each in sorted(numbers.keys() & classes.keys()):
            values = array.values[numbers[each]]
            total += values[:-1] * (values[-1] <= classes[each])
        return total

    def freed_at(self, table: NodeTable, short: Scores) -> tuple[Scores, Scores]:
        """For each node, no later than when ends make up `short`, and how many that takes.

        `short` goes by resource and node. It takes at least one end.
        """
        self._use(table)
        array = self._timetable
        for row, name in array.rows_to_fill(table):
            pods = self.on_node.get(name, {}).values()
            ends = sorted((end, p.key, p) for p in pods if (end := earliest_end(p)) < math.inf)
            if ends:
                lines = np.array([self._line(pod, end) for end, _, pod in ends], np.float64)
                lines[:, :-1] = lines[:, :-1].cumsum(axis=0)
                array.widen(len(ends) + 1)
                array.values[: len(ends), :, row] = lines
        array.widen(1)
        too_little = np.zeros((len(array.values), len(table.names)), np.bool_)
        for line in np.flatnonzero(short.max(axis=1, initial=0) > 0):
            too_little |= array.values[:, line] < short[line]
        place = too_little.view(np.uint8).sum(axis=0, dtype=np.uint16)
        return array.values[place, -1, np.arange(len(place))], place + 1.0

    def _use(self, table: NodeTable) -> None:
        if table.resources != self._resources:
            self._resources, self._numbers = table.resources, {}
            self._evictable = NodeArray(0, 0, len(table.resources) + 2)
            self._timetable = NodeArray(math.inf, 0, len(table.resources) + 1)

    def _line(self, pod: Pod, last: float) -> list[float]:
        return [*(pod.requests.get(name, 0) for name in self._resources), last]


def file_pod(index: dict[str, dict[str, Pod]], key: str, pod: Pod, sign: int) -> None:
    if sign > 0:
        index.setdefault(key, {})[pod.key] = pod
    else:
        drop(index, key, pod.key)


def is_protected(pod: Pod) -> bool:
    """No preemption takes it."""
    critical = pod.priority >= SYSTEM_CRITICAL or pod.namespace == "kube-system"
    return critical or pod.preemptable is False


def victim_class(pod: Pod) -> VictimClass | None:
    if not pod.ours or pod.gone_by is not None or is_protected(pod):
        return None
    priority = -math.inf if pod.group else pod.priority
    rank = pod.priority, 2 if pod.driver else int(bool(pod.group))
    return VictimClass(pod.queue, pod.qos, priority, bool(pod.owner or pod.preemptable), rank)


def earliest_end(pod: Pod) -> float:
    """Whatever the time is. Infinite if nothing ends it."""
    if pod.gone_by is not None:
        return pod.gone_by
    if pod.time_limit_s is None:
        return math.inf
    return (pod.created if pod.started is None else pod.started) + pod.time_limit_s
