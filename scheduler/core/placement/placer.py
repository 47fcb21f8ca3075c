"""Where a pod may go, and trial placement of a whole group."""

from collections.abc import Callable, Hashable, Iterator

import numpy as np

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.node_table import Mask
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Offer, Pod
from scheduler.core.plugins import volumes
from scheduler.core.plugins.filters import Bar, node_bars, passing, peer_bars, room_bars
from scheduler.core.plugins.resource_strategy_fit import Scorer

Assignments = tuple[tuple[Pod, str], ...]  # Pods, each with its node.
Seater = Callable[[Pod, Mask], str | None]  # Finds the pod a node among those given.

_LAPSED, _HELD = "the agent's Lease has expired", "the agent has stopped batch placement"


class Placer:
    """Lasts for one cycle."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self.cluster = cluster
        self.table = cluster.table
        self.scorer = Scorer(cluster)
        self._closed: dict[tuple[str, str], list[str]] = {}  # Nodes, by resource and cause.
        for offer in cluster.objects["Lease"].values():
            if isinstance(offer, Offer):
                lapsed = offer.expires <= now
                for resource in offer.resources if lapsed else offer.held:
                    cause = _LAPSED if lapsed else _HELD
                    self._closed.setdefault((resource, cause), []).append(offer.node)
        self._suitable: dict[Hashable, Mask] = {}

    def fixed_bars(self, pod: Pod) -> Iterator[Bar]:
        """Those that preemption cannot lift."""
        yield from node_bars(self.cluster, pod)
        yield from volumes.reach_bars(self.cluster, pod)
        for (resource, cause), nodes in self._closed.items():
            if resource in pod.requests:
                yield Bar(cause, self.table.only(nodes))
        if self.cluster.avoided:
            yield Bar("the kubelet has just refused a pod", self.table.only(self.cluster.avoided))

    def changing_bars(self, pod: Pod) -> Iterator[Bar]:
        yield from room_bars(self.table, pod)
        yield from peer_bars(self.cluster, pod)
        if pod.claims:
            yield from volumes.use_bars(self.cluster, pod)

    def suitable(self, pod: Pod) -> Mask:
        """The nodes that pass the fixed filters and are large enough."""
        key = (pod.shape, pod.claims and (pod.namespace, pod.claims))
        if key not in self._suitable:
            mask = passing(self.table, self.fixed_bars(pod))
            for resource, amount in pod.requests.items():
                mask &= self.table.allocatable(resource) >= amount
            self._suitable[key] = mask
        return self._suitable[key]

    def fitting(self, pod: Pod) -> Mask:
        """The nodes that pass every filter as things stand."""
        return self.suitable(pod) & passing(self.table, self.changing_bars(pod))

    def best(self, pod: Pod, among: Mask) -> str | None:
        """The highest score; of equals, the first by name."""
        if not among.any():
            return None
        return self.table.names[int(np.where(among, self.scorer.total(pod), -np.inf).argmax())]

    def seat(self, group: Group, seater: Seater) -> Assignments:
        """Place the group within the first of its node sets that takes its minimum.

        The pods stay placed, as does whatever `seater` lifted for them, until the caller rolls
        back. If the group does not fit, nothing has changed.
        """
        cluster = self.cluster
        for within in group.node_sets or (self.table.everywhere,):
            mark, assignments, missed = cluster.mark(), [], 0
            for pod in group.pods:
                if node := seater(pod, within):
                    cluster.place(pod, node)
                    assignments.append((pod, node))
                elif len(group.pods) - (missed := missed + 1) < group.minimum:
                    break
            if len(assignments) >= group.minimum and group.has_its_tasks(
                pod for pod, _ in assignments
            ):
                return tuple(assignments)
            cluster.rollback(mark)
        return ()
