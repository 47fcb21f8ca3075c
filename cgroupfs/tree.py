"""The cgroups of one node, addressed by controller and relative path."""

import errno

from cgroupfs.files import Directory, OpenFiles
from cgroupfs.knobs import CgroupKnob
from cgroupfs.layout import Hierarchy, Layout, sample
from cgroupfs.spelling import Command, Spelling, Value


def is_inside(group: str, ancestor: str) -> bool:
    """Whether `group` is `ancestor` or lies below it."""
    return not ancestor or group == ancestor or group.startswith(f"{ancestor}/")


def directory(hierarchy: Hierarchy, group: str) -> Directory:
    if not group:
        return Directory(hierarchy.path)
    steps = f"/{group}/"
    if "//" in steps or "/./" in steps or "/../" in steps or "\0" in steps:
        raise ValueError(f"{group!r} is not a path inside the cgroup tree")
    return Directory(f"{hierarchy.path}/{group}")


class Tree:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.counters = OpenFiles()

    def directory(self, controller: str, group: str) -> Directory:
        hierarchy = self.layout.hierarchy(controller)
        if hierarchy is None:
            raise OSError(errno.ENOENT, f"the {controller} controller is not mounted")
        return directory(hierarchy, group)

    def spelling(self, knob: CgroupKnob) -> Spelling | None:
        """None: this node's cgroup version has no such knob."""
        hierarchy = self.layout.hierarchy(knob.controller)
        if hierarchy is None:
            return None
        return knob.v1 if hierarchy.version == 1 else knob.v2

    def has(self, knob: CgroupKnob, group: str) -> bool:
        spelling = self.spelling(knob)
        return spelling is not None and self.directory(knob.controller, group).has(spelling.file)

    def supports(self, knob: CgroupKnob) -> bool:
        """Whether some cgroup has the knob. The root alone would not tell: it lacks most."""
        spelling, hierarchy = self.spelling(knob), self.layout.hierarchy(knob.controller)
        if spelling is None or hierarchy is None:
            return False
        return any((path / spelling.file).exists() for path in sample(hierarchy.root))

    def read(self, knob: CgroupKnob, group: str, key: str = "") -> Value:
        spelling, files = self._open(knob, group)
        return spelling.read(files, key)

    def settle(self, knob: CgroupKnob, group: str, value: Value) -> Value:
        spelling, files = self._open(knob, group)
        return spelling.settle(files, value)

    def commands(self, knob: CgroupKnob, group: str, value: Value, key: str = "") -> list[Command]:
        spelling, files = self._open(knob, group)
        return spelling.commands(files, key, value)

    def write(self, knob: CgroupKnob, group: str, value: Value, key: str = "") -> None:
        spelling, files = self._open(knob, group)
        for name, text in spelling.commands(files, key, value):
            files.write(name, text)

    def processes(self, group: str) -> list[int]:
        """The processes in this very cgroup. Those outside our PID namespace are left out."""
        text = directory(self.layout.primary, group).read("cgroup.procs")
        return [pid for pid in map(int, text.split()) if pid > 0]

    def threads(self, group: str) -> set[int]:
        """Likewise, its threads."""
        name = "tasks" if self.layout.primary.version == 1 else "cgroup.threads"
        return set(map(int, directory(self.layout.primary, group).read(name).split())) - {0}

    def _open(self, knob: CgroupKnob, group: str) -> tuple[Spelling, Directory]:
        spelling = self.spelling(knob)
        if spelling is None:
            raise OSError(errno.ENOENT, f"this cgroup layout has no {knob.name}")
        return spelling, self.directory(knob.controller, group)
