"""The memory controller of a scratch node, without which the agent would lend no memory.

On v1 it is a hierarchy of its own, and joining it would take the processes out of whatever limits
the benchmark. So plain files stand in for it, and limit nothing. On v2 it is real.
"""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

import psutil

from benchmarks.lived_in import stand_in
from slackwater.demo.errors import NoScratchError
from slackwater.demo.pods import TIERS, Pod
from slackwater.demo.scratch import ScratchNode

_USAGE = "memory.usage_in_bytes"
_FILES = {
    "memory.limit_in_bytes": "9223372036854771712\n",  # How the kernel says that there is none.
    _USAGE: "0\n",
    "memory.failcnt": "0\n",
    "memory.stat": "total_inactive_file 0\ntotal_active_file 0\n",
}


class RealMemory:
    def __init__(self, node: ScratchNode) -> None:
        self._node = node
        if "memory" not in node.files("").read("cgroup.controllers").split():
            control = node.agent_root.parent / "cgroup.subtree_control"
            raise NoScratchError(f"the memory controller is off in {control}")
        for group in ("", *TIERS.values()):
            node.files(group).write("cgroup.subtree_control", "+memory")

    @contextmanager
    def adding(self, pod: Pod, limit_bytes: int | None) -> Iterator[None]:
        yield
        self._node.files(pod.group).write("cgroup.subtree_control", "+memory")
        for group in (pod.group, pod.container_group) if limit_bytes else ():
            self._node.files(group).write("memory.max", str(limit_bytes))

    def remove(self, pod: Pod) -> None:
        """Its files go with its cgroup."""

    def refresh(self, pods: Iterable[Pod]) -> None:
        """The kernel keeps the count."""


class MemoryFiles:
    def __init__(self, node: ScratchNode) -> None:
        self._node, self._root = node, node.agent_root / "memory"
        for group in TIERS.values():
            stand_in(self._root, group, _FILES)

    @contextmanager
    def adding(self, pod: Pod, limit_bytes: int | None) -> Iterator[None]:
        """Around the making of the pod's cgroups, so that the agent never finds one half made."""
        limit = {"memory.limit_in_bytes": f"{limit_bytes}\n"} if limit_bytes else {}
        stand_in(self._root, pod.container_group, _FILES | limit)
        yield

    def remove(self, pod: Pod) -> None:
        """All at once, as a cgroup goes. One that only lacks its files is a fault to the agent."""
        shutil.rmtree((self._root / pod.group).rename(self._node.directory / "removed"))

    def refresh(self, pods: Iterable[Pod]) -> None:
        """Set each cgroup's usage to the resident size of the processes in and below it."""
        used = Counter({PurePosixPath(tier): 0 for tier in TIERS.values()})
        for pod in pods:
            group = PurePosixPath(pod.container_group)
            used.update(dict.fromkeys((group, *group.parents), self._resident_bytes(pod)))
        for group, size in used.items():
            with (self._root / group / _USAGE).open("r+") as file:  # Never seen empty.
                file.write(f"{size:<20}\n")

    def _resident_bytes(self, pod: Pod) -> int:
        size = 0
        for pid in self._node.files(pod.container_group).read("cgroup.procs").split():
            with suppress(psutil.NoSuchProcess):
                size += psutil.Process(int(pid)).memory_info().rss
        return size


def memory_controller(node: ScratchNode) -> RealMemory | MemoryFiles:
    return RealMemory(node) if node.version == 2 else MemoryFiles(node)
