"""Block devices, and what cgroups say of them."""

import os

from agent.kernel.node import Node
from agent.kernel.sensors import reads
from cgroupfs.blockio import LIMITS, rows
from host.blockdev import NoDiskError, find_disk
from policies.readings.disks import BLKIO_INODE, DISK, LIMITED_DISKS, V1_WRITEBACK, Disk


class DiskSensors:
    def __init__(self, node: Node) -> None:
        self._node = node

    @reads(DISK)
    def disk(self, place: str) -> Disk | str:
        try:
            return Disk(*find_disk(place, self._node.dev_root, self._node.sys_root))
        except NoDiskError as error:
            return str(error)

    @reads(LIMITED_DISKS)
    def limited_disks(self, place: str) -> frozenset[str]:
        tree = self._node.tree
        names = {spelling.file for knob in LIMITS if (spelling := tree.spelling(knob))}
        files = tree.directory("blkio", place)
        return frozenset(disk for name in names for disk in rows(files.read(name)))

    @reads(BLKIO_INODE)
    def blkio_inode(self, place: str) -> int:
        return os.stat(self._node.tree.directory("blkio", place).path).st_ino

    @reads(V1_WRITEBACK)
    def v1_writeback(self, place: str) -> bool:
        options = (self._node.proc_root / "cmdline").read_text(errors="replace").split()
        return any(option.partition("=")[0] == "cgroup1_writeback" for option in options)
