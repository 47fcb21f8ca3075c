"""No two pods on a node may have the same host port."""

from collections.abc import Hashable, Iterator

from scheduler.core.model.objects import Pod
from scheduler.core.plugins.api import Filter, LiftedBy, Rejection


class NodePorts(Filter):
    lifted_by = LiftedBy.PODS_LEAVING

    def reads(self, pod: Pod) -> Hashable:
        return pod.peer_rules.ports or None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        for number, protocol, address in pod.peer_rules.ports:
            holders = self.cluster.ports.get((number, protocol), {})
            clashing = (node for node, at in holders if not address or at in ("", address))
            yield Rejection(f"host port {number}/{protocol} in use", self.table.only(clashing))
