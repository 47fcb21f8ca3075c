"""CPU and memory use of the node and of cgroups."""

from agent.node import Node
from cgroupfs import stats
from cgroupfs.files import Directory
from host import procstat
from policies.usage import NodeCpu, NodeMemory, Throttling


class Sensors:
    def __init__(self, node: Node) -> None:
        self._tree = node.tree
        self._proc = Directory(str(node.proc_root))

    def node_cpu(self, place: str) -> NodeCpu:
        return NodeCpu(*procstat.parse_stat(self._tree.counters.read(self._proc, "stat")))

    def node_memory(self, place: str) -> NodeMemory:
        return NodeMemory(*procstat.parse_meminfo(self._tree.counters.read(self._proc, "meminfo")))

    def reclaimed_pages(self, place: str) -> int:
        counts = stats.parse_flat(self._proc.read("vmstat"))
        return counts["pgsteal_kswapd"] + counts["pgsteal_direct"]

    def cpu_used_us(self, place: str) -> int:
        return stats.cpu_used_us(self._tree, place)

    def throttling(self, place: str) -> Throttling:
        return Throttling(*stats.throttling(self._tree, place))

    def working_set_bytes(self, place: str) -> int:
        return stats.working_set_bytes(self._tree, place)
