"""A node whose kubelet has just refused a pod gets no other for a while."""

from collections.abc import Hashable, Iterator

from scheduler.core.model.objects import Pod
from scheduler.core.plugins.api import Filter, Rejection


class KubeletRefusals(Filter):
    def reads(self, pod: Pod) -> Hashable:
        return () if self.cluster.avoided else None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        yield Rejection("the kubelet has just refused a pod", self.table.only(self.cluster.avoided))
