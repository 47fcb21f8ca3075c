"""The cgroup files that govern block I/O."""

import errno
import threading

from agent.kernel.drivers import cgroup
from cgroupfs.blockio import COST_MODEL, COST_QOS, IO_WEIGHT, LIMITS, WRITEBACK_INODE
from cgroupfs.knobs import Target
from cgroupfs.spelling import Value
from policies.readings.disks import NO_CONTROLLER

# The first write to either cost file sets the disk's controller up, so the two go one by one.
_COST_LOCK = threading.Lock()


class Driver(cgroup.Driver):
    knobs = (*LIMITS, COST_MODEL, COST_QOS, IO_WEIGHT, WRITEBACK_INODE)

    def write(self, target: Target, value: Value) -> None:
        if target.knob.blocking:
            with _COST_LOCK:
                super().write(target, value)
        else:
            super().write(target, value)

    def remedy(self, target: Target, error: OSError) -> str:
        if error.errno == errno.EOPNOTSUPP and target.key:
            return "LVM, md and zram devices have no request queue: name the disks below them"
        if error.errno == errno.ENODEV and target.key:
            return f"the kernel knows no whole disk {target.key}"
        if error.errno == errno.ENOENT:
            return NO_CONTROLLER
        return super().remedy(target, error)
