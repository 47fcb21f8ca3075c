"""Whether a systemd unit's processes are in a cpu cgroup of its name, on cgroup v1.

systemd makes one only along with one for every sibling, up to the root. That changes how all the
host's services share the CPU, and with CONFIG_RT_GROUP_SCHED it denies them real-time priority. So
the agent makes the offline slice's by itself. systemd then starts processes in the nearest cgroup
that exists, and removes a unit's when the unit ends.
"""

import errno
import os

from agent.kernel.drivers.members import MemberDriver
from cgroupfs.files import Directory, unless_vanished
from cgroupfs.knobs import CPU_QUOTA_US, CPU_WEIGHT, Target
from cgroupfs.layout import Hierarchy
from cgroupfs.spelling import DEFAULT_SHARES, UNLIMITED, Value
from cgroupfs.tree import directory
from policies.api.workload import parent_of
from policies.preemption.knobs import CPU_GROUP

PARTLY = "partly"
ROUNDS = 5  # A process may fork while it is being moved.


class Driver(MemberDriver):
    knobs = (CPU_GROUP,)

    def has(self, target: Target) -> bool:
        tree = self.node.tree
        return "cpu" in tree.layout.v1 and tree.home(target.place) is tree.layout.systemd

    def read(self, target: Target) -> Value | None:
        tree, group = self.node.tree, target.place
        if self._cpu(group).identity() is None:
            # While it is empty, systemd may be about to make one.
            return 0 if _threads_below(tree.home(group), group) else None
        return PARTLY if self._outside(group) else 1

    def describe(self, target: Target, value: Value) -> str:
        return f"{'make and fill' if value else 'empty and remove'} the cpu cgroup"

    def write(self, target: Target, value: Value) -> None:
        if value == 1:
            self._fill(target.place)
        elif value == 0:
            self._remove(target.place)

    def remedy(self, target: Target, error: OSError) -> str:
        if error.errno == errno.EINVAL:
            return "this kernel keeps real-time threads out of new cpu cgroups"
        return super().remedy(target, error)

    def _fill(self, group: str) -> None:
        files = self._cpu(group)
        os.makedirs(files.path, exist_ok=True)
        refusal = None
        for _ in range(ROUNDS):
            for thread in self._outside(group):
                try:
                    with unless_vanished():
                        files.write("tasks", str(thread))
                except OSError as error:
                    refusal = error
        if refusal:
            raise refusal

    def _remove(self, group: str) -> None:
        tree, files = self.node.tree, self._cpu(group)
        settings = (tree.read(CPU_WEIGHT, group), tree.read(CPU_QUOTA_US, group))
        if settings != (DEFAULT_SHARES, UNLIMITED):
            return  # The unit has since been given a property, so the cgroup is systemd's.
        parent = self._cpu(parent_of(group))
        for _ in range(ROUNDS):
            for thread in files.read("tasks").split():
                with unless_vanished():
                    parent.write("tasks", thread)
        os.rmdir(files.path)

    def _outside(self, group: str) -> set[int]:
        tree = self.node.tree
        with unless_vanished():
            before = tree.threads(group)
            # Twice, since a thread that has just ended is in no cgroup.
            return (before - _threads_below(tree.layout.v1["cpu"], group)) & tree.threads(group)
        return set()

    def _cpu(self, group: str) -> Directory:
        return self.node.tree.directory("cpu", group)


def _threads_below(hierarchy: Hierarchy, group: str) -> set[int]:
    found: set[int] = set()
    for path, _, _ in os.walk(directory(hierarchy, group).path):
        with unless_vanished():
            found.update(map(int, Directory(path).read("tasks").split()))
    return found
