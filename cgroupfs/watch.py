"""Directory listings kept current by inotify, and who wrote where."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from inotify_simple import INotify, flags

from cgroupfs.layout import Hierarchy, subdirectories
from cgroupfs.tree import directory, is_inside

Location = tuple[Hierarchy, str]

_BIRTH = flags.CREATE | flags.MOVED_TO
_STRUCTURE = _BIRTH | flags.DELETE | flags.MOVED_FROM | flags.ONLYDIR
# The kernel itself announces changes of these, up to a hundred times a second.
_CHATTY = (".events", ".events.local", ".pressure")
_MAX_DEPTH = 32


@dataclass
class CgroupEvents:
    reshaped: set[str] = field(default_factory=set)
    """Cgroups that appeared or went, with everything below them. "" after lost events."""
    born: set[Location] = field(default_factory=set)
    written: dict[str, set[str]] = field(default_factory=dict)
    """The names of the files written to, by cgroup."""

    def is_reshaped(self, group: str) -> bool:
        while group not in self.reshaped:
            if not group:
                return False
            group = group.rpartition("/")[0]
        return True


class Watcher:
    """Without `live`, or where inotify refuses, it lists directories anew each time."""

    def __init__(self, *, live: bool, open_inotify: Callable[[], INotify] = INotify) -> None:
        self.error: str | None = None
        self._inotify: INotify | None = None
        self._locations: dict[int, Location] = {}
        self._watches: dict[Location, int] = {}
        self._listings: dict[Location, tuple[str, ...]] = {}
        self._followed: set[Location] = set()
        if live:
            try:
                self._inotify = open_inotify()
            except OSError as error:
                self.error = f"no inotify ({error.strerror}): raise fs.inotify.max_user_instances"

    def fileno(self) -> int | None:
        return None if self._inotify is None else int(self._inotify.fileno())

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()

    def children(self, hierarchy: Hierarchy, group: str) -> tuple[str, ...]:
        location = (hierarchy, group)
        listing = self._listings.get(location)
        if listing is None:
            watched = self._watch(location)  # First, or a child born in between would be missed.
            names = subdirectories(directory(hierarchy, group).path)
            listing = tuple(f"{group}/{name}" if group else name for name in names)
            if watched:
                self._listings[location] = listing
        return listing

    def descendants(self, hierarchy: Hierarchy, group: str) -> Iterator[str]:
        """Parents first. A workload that nests its own cgroups absurdly deep is cut short."""
        if group.count("/") < _MAX_DEPTH:
            for child in self.children(hierarchy, group):
                yield child
                yield from self.descendants(hierarchy, child)

    def follow(self, locations: set[Location]) -> None:
        """Report writes to the files of just these cgroups, and their birth if they are absent."""
        if self._inotify is None:
            return
        for location in self._followed - locations:
            self._followed.remove(location)
            self._add(location, _STRUCTURE)
        for location in locations - self._followed:
            self.follow_too(location)

    def follow_too(self, location: Location) -> bool:
        """Returns whether writes there will be reported."""
        if location in self._followed:
            return True
        if self._inotify is None or not self._watch_ancestors(location):
            return False
        if self._add(location, _STRUCTURE | flags.MODIFY):
            self._followed.add(location)
        return location in self._followed

    def forget(self) -> None:
        """Distrust the listings, as a safety net under inotify."""
        self._listings.clear()
        if self._inotify is not None:
            self.error = None

    def events(self, earlier: CgroupEvents | None = None) -> CgroupEvents:
        """What has happened since the last call, added to `earlier`."""
        events = earlier or CgroupEvents()
        for event in self._inotify.read(timeout=0) if self._inotify is not None else ():
            if event.mask & flags.Q_OVERFLOW:
                self._drop(list(self._watches))
                events.reshaped.add("")
            location = self._locations.get(event.wd)
            if location is None or not event.name:
                continue
            hierarchy, parent = location
            if not event.mask & flags.ISDIR:
                if not event.name.endswith(_CHATTY):
                    events.written.setdefault(parent, set()).add(event.name)
                continue
            group = f"{parent}/{event.name}" if parent else event.name
            events.reshaped.add(group)
            self._listings.pop(location, None)
            if event.mask & _BIRTH:
                events.born.add((hierarchy, group))
            elif (hierarchy, group) in self._watches:
                # Many kernels keep the watch of a removed cgroup, and never say so.
                below = (s for s in self._watches if s[1].startswith(group))
                self._drop([s for s in below if is_inside(s[1], group) and s[0] == hierarchy])
        return events

    def _watch_ancestors(self, location: Location) -> bool:
        hierarchy, group = location
        parts = group.split("/")
        return all(self._watch((hierarchy, "/".join(parts[:n]))) for n in range(len(parts)))

    def _watch(self, location: Location) -> bool:
        return location in self._watches or self._add(location, _STRUCTURE)

    def _add(self, location: Location, mask: int) -> bool:
        if self._inotify is None:
            return False
        try:
            watch = self._inotify.add_watch(directory(*location).path, mask)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self.error = "out of inotify watches: raise fs.inotify.max_user_watches"
            return False
        self._watches[location], self._locations[watch] = watch, location
        return True

    def _drop(self, locations: list[Location]) -> None:
        assert self._inotify is not None
        for location in locations:
            watch = self._watches.pop(location)
            self._locations.pop(watch, None)
            self._listings.pop(location, None)
            self._followed.discard(location)
            with contextlib.suppress(OSError):
                self._inotify.rm_watch(watch)
