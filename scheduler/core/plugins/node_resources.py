"""A node must have free all that a pod requests."""

from collections.abc import Hashable, Iterator

from scheduler.core.model.objects import Pod
from scheduler.core.plugins.api import Filter, LiftedBy, Rejection


class NodeResources(Filter):
    lifted_by = LiftedBy.PODS_LEAVING

    def reads(self, pod: Pod) -> Hashable:
        return pod.size

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        for resource, amount in pod.size:
            yield Rejection(f"short of {resource}", self.table.free[resource] < amount, resource)
