"""What the disk policies can ask about the node."""

from typing import NamedTuple

from policies.api.view import NodeView, Sensor


class Disk(NamedTuple):
    number: str
    """MAJ:MIN of the whole disk."""
    by_partition: bool = False


DISK = Sensor[Disk | str]("disk")
"""The place is a device's name. Text says why it is no disk."""
LIMITED_DISKS = Sensor[frozenset[str]]("limited_disks")
"""The disks on which a cgroup has some limit."""
BLKIO_INODE = Sensor[int]("blkio_inode")
V1_WRITEBACK = Sensor[bool]("v1_writeback")
"""Whether openEuler was booted to charge buffered writes to v1 cgroups."""

NO_CONTROLLER = (
    "mount the blkio controller (v1), or add +io to cgroup.subtree_control (v2; with systemd, "
    "IOAccounting=yes)"
)


def find_disk(view: NodeView, device: str) -> Disk | str:
    found = view.readings.measure(DISK, device) or "cannot be looked up in /dev and /sys"
    return found if isinstance(found, Disk) else f"device {device[:100]!r} {found}"
