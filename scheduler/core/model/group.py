"""The unit that is placed, preempts and backfills: pods that start together or not at all."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from scheduler.core.cluster.gang_membership import task_of
from scheduler.core.cluster.node_table import Mask
from scheduler.core.model.amounts import summed
from scheduler.core.model.gangs import Gang
from scheduler.core.model.objects import Pod


@dataclass(frozen=True, eq=False)
class Group:
    """Its pods wait, and share one queue and QOS. The first `minimum` of them would be enough."""

    pods: tuple[Pod, ...]
    minimum: int = 1  # How many of them must fit for any to be bound.
    node_sets: tuple[Mask, ...] = ()  # It must fit within one, tried in order. Empty: anywhere.
    gang: Gang | None = None
    tasks: Mapping[str, int] = field(default_factory=dict)  # How many of each must fit.
    unfinished: bool = False  # Other pods of its gang hold room, and are of no use without these.

    @property
    def first(self) -> Pod:
        return self.pods[0]

    @cached_property
    def least(self) -> Pod:
        """One pod that stands for its minimum, for the limits on queues and users."""
        return as_one(self.pods[: self.minimum])

    @cached_property
    def whole(self) -> Pod:
        return as_one(self.pods)

    def has_its_tasks(self, pods: Iterable[Pod]) -> bool:
        return not self.tasks or Counter(self.tasks) <= Counter(map(task_of, pods))


def as_one(pods: Sequence[Pod]) -> Pod:
    """It asks for all that they do, for as long as any of them runs."""
    if len(pods) == 1:
        return pods[0]
    limits = [pod.time_limit_s or 0 for pod in pods]
    return replace(
        pods[0],
        requests=summed(pod.requests for pod in pods),
        time_limit_s=max(limits) if all(limits) else None,
        peer_rules=next((p.peer_rules for p in pods if any(p.peer_rules)), pods[0].peer_rules),
        driver=False,
    )
