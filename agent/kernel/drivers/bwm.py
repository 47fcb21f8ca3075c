"""openEuler's bandwidth manager: /proc/qos, and the class of a cgroup's sockets.

The module hands what is written to a root shell, so only our own numbers ever go there.
"""

import errno
import os
import re
import secrets
from collections.abc import Iterator

from agent.kernel.drivers import BaseDriver
from agent.kernel.node import Node
from cgroupfs.files import Directory, unless_vanished
from cgroupfs.knobs import Knob, Target
from cgroupfs.kubelet import container_id
from cgroupfs.layout import subdirectories
from cgroupfs.spelling import Value
from host.processes import lives_in
from policies.network.knobs import BANDWIDTH, CLASS_ID, NODE_HOOK, POD_HOOK, WATERLINE

UNSET, MIXED = "unset", "mixed"
_RATES = re.compile(r"[0-9]+[kmg]b(,[0-9]+[kmg]b)?", re.IGNORECASE)


class Driver(BaseDriver):
    knobs = (NODE_HOOK, POD_HOOK, WATERLINE, BANDWIDTH, CLASS_ID)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._files = Directory(f"{node.proc_root}/qos")
        self._hooked: dict[str, tuple[str, int]] = {}
        """By place: the cgroup and process through which we enabled it."""
        # A hook cannot be read back. This differs from the value that an earlier process
        # journalled as the original, so `restore` disables the hook and does not pass it by.
        self._unknown = f"unknown ({secrets.token_hex(4)})"

    def has(self, target: Target) -> bool:
        if target.knob is CLASS_ID:
            return self.node.tree.has(CLASS_ID, target.place)
        return self._files.has("net_qos_enable")

    def supports(self, knob: Knob) -> bool:
        return self.node.tree.supports(CLASS_ID) if knob is CLASS_ID else self.has(Target(knob))

    def identity(self, target: Target) -> str | None:
        identity = self._cgroup(target.place).identity() if target.place else ""
        if identity is None:
            self._hooked.pop(target.place, None)
        return identity

    def read(self, target: Target) -> Value | None:
        if target.knob is CLASS_ID:
            classes = {self.node.tree.read(CLASS_ID, g) for g in self._subtree(target.place)}
            return classes.pop() if len(classes) == 1 else MIXED
        if target.knob in (WATERLINE, BANDWIDTH):
            return self._files.read(target.knob.name).strip() or UNSET
        if hooked := self._hooked.get(target.place):
            group, pid = hooked
            if not group or self._runs_in(pid, group):  # A new sandbox has a new namespace.
                return 1
        return self._unknown if self._process(target.place) else None

    def describe(self, target: Target, value: Value) -> str:
        if target.knob in (NODE_HOOK, POD_HOOK):
            return "net_qos_enable" if value == 1 else "net_qos_disable"
        return super().describe(target, value)

    def write(self, target: Target, value: Value) -> None:
        if target.knob is CLASS_ID:
            for group in self._subtree(target.place):
                self.node.tree.write(CLASS_ID, group, 0 if value == MIXED else value)
        elif target.knob in (WATERLINE, BANDWIDTH):
            self._set_rate(target, str(value))
        elif process := self._process(target.place):
            self._files.write(self.describe(target, value), str(process[1]))
            if value == 1:
                self._hooked[target.place] = process
            else:
                self._hooked.pop(target.place, None)

    def remedy(self, target: Target, error: OSError) -> str:
        if error.errno == errno.EROFS and target.knob is not CLASS_ID:
            return "mount the host's /proc writable at agent.procRoot (chart: openEuler=true)"
        return super().remedy(target, error)

    def _set_rate(self, target: Target, text: str) -> None:
        if not _RATES.fullmatch(text):
            return  # The module cannot forget a rate. Without the hooks it has no effect.
        self._files.write(target.knob.name, text)
        if self.read(target) != text:  # A refusal comes with no errno.
            raise OSError(errno.EIO, f"bwmcli refused {text}; the kernel's log has the cause")

    def _cgroup(self, group: str) -> Directory:
        return self.node.tree.directory(CLASS_ID.controller, group)

    def _subtree(self, group: str) -> Iterator[str]:
        yield group
        for name in subdirectories(self._cgroup(group).path):
            yield from self._subtree(f"{group}/{name}")

    def _runs_in(self, pid: int, group: str) -> bool:
        proc_root = self.node.proc_root
        return (proc_root / str(pid)).exists() and lives_in(proc_root, pid, group)

    def _process(self, pod: str) -> tuple[str, int] | None:
        """One in the place's network namespace: the lowest, which is most often the sandbox."""
        if not pod:
            return "", os.getpid()
        found = []
        for name in filter(container_id, subdirectories(self._cgroup(pod).path)):
            for group in self._subtree(f"{pod}/{name}"):
                with unless_vanished():
                    pids = map(int, self._cgroup(group).read("cgroup.procs").split())
                    found += [(group, pid) for pid in pids if pid > 0]
        return min(found, key=lambda process: process[1], default=None)
