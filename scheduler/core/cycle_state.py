"""What the steps of one cycle share."""

from collections.abc import Hashable, Iterable, Iterator

from scheduler.core.model.decision import Decision
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.placement.placer import Placer
from scheduler.core.preemption.backfill import Backfill
from scheduler.core.preemption.victims import Victims
from scheduler.core.queues import admission
from scheduler.core.queues.quota import Queues


class Board:
    def __init__(
        self, placer: Placer, groups: Iterable[Group], decision: Decision, now: float
    ) -> None:
        self.cluster = placer.cluster
        self.placer = placer
        self.decision = decision
        self.now = now
        self.queues = Queues(self.cluster, (group.first for group in groups))
        self.victims = Victims(self.cluster, self.queues, now)
        self.backfill = Backfill(placer, self.queues, self.victims, now)

    def limits(self, pod: Pod) -> Iterator[Cause]:
        """Those that no preemption lifts."""
        if cause := self.queues.above_ceiling(pod):
            yield cause
        yield from self.queues.limits(pod)
        if cause := admission.over_running_limit(self.cluster, pod):
            yield cause

    def likeness(self, group: Group) -> Hashable:
        """Equal for groups of which the later cannot fit if the earlier did not."""
        pod = group.first
        if group.gang or pod.nominated or pod.group:
            return group
        if pod.claims or pod.peer_rules.affinity or pod.peer_rules.spread:
            return group
        identity = self.cluster.repelling and (pod.namespace, *sorted(pod.labels.items()))
        standing = (pod.qos, pod.priority, pod.may_preempt, pod.time_limit_s)
        return pod.shape, pod.peer_rules, identity or None, standing
