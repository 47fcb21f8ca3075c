"""inotify on the fake's cgroup directories, with the interface of inotify_simple."""

from errno import EINVAL, ENOENT
from itertools import count

from inotify_simple import Event, flags

from tests.support.fakekernel.parsing import require


class Inotify:
    def __init__(self, kernel):
        self._kernel, self._numbers = kernel, count(1)
        self._watches, self._queue = {}, []
        kernel.listeners.append(self)

    def add_watch(self, path, mask):
        """A second watch on a directory replaces the mask of the first."""
        cgroup = self._kernel.cgroup_at(path)
        require(cgroup, ENOENT)
        number = self._watches[cgroup][0] if cgroup in self._watches else next(self._numbers)
        self._watches[cgroup] = number, mask
        return number

    def rm_watch(self, number):
        found = [cgroup for cgroup, (each, _) in self._watches.items() if each == number]
        require(found, EINVAL)
        del self._watches[found[0]]

    def read(self, timeout):
        events, self._queue = self._queue, []
        return events

    def close(self):
        self._kernel.listeners.remove(self)

    def announce(self, cgroup, kind, name):
        """A watch stays with a removed cgroup, and says nothing of a later one of its name."""
        number, mask = self._watches.get(cgroup, (None, 0))
        if mask & kind:
            detail = 0 if kind == flags.MODIFY else flags.ISDIR
            self._queue.append(Event(number, kind | detail, 0, name))
