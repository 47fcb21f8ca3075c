"""Directory listings kept current by inotify, and news of who wrote where."""

import contextlib
import errno
from collections.abc import Iterator
from dataclasses import dataclass, field

from inotify_simple import INotify, flags

from cgroupfs.layout import Hierarchy, subdirectories
from cgroupfs.tree import directory, is_inside

Spot = tuple[Hierarchy, str]

_BIRTH = flags.CREATE | flags.MOVED_TO
_STRUCTURE = _BIRTH | flags.DELETE | flags.MOVED_FROM | flags.ONLYDIR
# The kernel itself announces changes of these, up to a hundred times a second.
_CHATTY = (".events", ".events.local", ".pressure")
_MAX_DEPTH = 32


@dataclass
class News:
    reshaped: set[str] = field(default_factory=set)
    """Cgroups that appeared or went, with everything below them. "" after lost events."""
    born: set[Spot] = field(default_factory=set)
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

    def __init__(self, *, live: bool) -> None:
        self.error: str | None = None
        self._inotify: INotify | None = None
        self._spots: dict[int, Spot] = {}
        self._watches: dict[Spot, int] = {}
        self._listings: dict[Spot, tuple[str, ...]] = {}
        self._followed: set[Spot] = set()
        if live:
            try:
                self._inotify = INotify()
            except OSError as error:
                self.error = f"no inotify ({error.strerror}): raise fs.inotify.max_user_instances"

    def fileno(self) -> int | None:
        return None if self._inotify is None else int(self._inotify.fileno())

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()

    def children(self, hierarchy: Hierarchy, group: str) -> tuple[str, ...]:
        spot = (hierarchy, group)
        listing = self._listings.get(spot)
        if listing is None:
            watched = self._watch(spot)  # First, or a child born in between would be missed.
            names = subdirectories(directory(hierarchy, group).path)
            listing = tuple(f"{group}/{name}" if group else name for name in names)
            if watched:
                self._listings[spot] = listing
        return listing

    def descendants(self, hierarchy: Hierarchy, group: str) -> Iterator[str]:
        """Parents first. A workload that nests its own cgroups absurdly deep is cut short."""
        if group.count("/") < _MAX_DEPTH:
            for child in self.children(hierarchy, group):
                yield child
                yield from self.descendants(hierarchy, child)

    def follow(self, spots: set[Spot]) -> None:
        """Report writes to the files of just these cgroups, and their birth if they are absent."""
        if self._inotify is None:
            return
        for spot in self._followed - spots:
            self._followed.remove(spot)
            self._add(spot, _STRUCTURE)
        for spot in spots - self._followed:
            self.follow_too(spot)

    def follow_too(self, spot: Spot) -> bool:
        """Returns whether writes there will be reported."""
        if spot in self._followed:
            return True
        if self._inotify is None or not self._watch_ancestors(spot):
            return False
        if self._add(spot, _STRUCTURE | flags.MODIFY):
            self._followed.add(spot)
        return spot in self._followed

    def forget(self) -> None:
        """Distrust the listings, as a safety net under inotify."""
        self._listings.clear()
        if self._inotify is not None:
            self.error = None

    def news(self, earlier: News | None = None) -> News:
        """What has happened since the last call, added to `earlier`."""
        news = earlier or News()
        for event in self._inotify.read(timeout=0) if self._inotify is not None else ():
            if event.mask & flags.Q_OVERFLOW:
                self._drop(list(self._watches))
                news.reshaped.add("")
            spot = self._spots.get(event.wd)
            if spot is None or not event.name:
                continue
            hierarchy, parent = spot
            if not event.mask & flags.ISDIR:
                if not event.name.endswith(_CHATTY):
                    news.written.setdefault(parent, set()).add(event.name)
                continue
            group = f"{parent}/{event.name}" if parent else event.name
            news.reshaped.add(group)
            self._listings.pop(spot, None)
            if event.mask & _BIRTH:
                news.born.add((hierarchy, group))
            elif (hierarchy, group) in self._watches:
                # Many kernels keep the watch of a removed cgroup, and never say so.
                below = (s for s in self._watches if s[1].startswith(group))
                self._drop([s for s in below if is_inside(s[1], group) and s[0] == hierarchy])
        return news

    def _watch_ancestors(self, spot: Spot) -> bool:
        hierarchy, group = spot
        parts = group.split("/")
        return all(self._watch((hierarchy, "/".join(parts[:n]))) for n in range(len(parts)))

    def _watch(self, spot: Spot) -> bool:
        return spot in self._watches or self._add(spot, _STRUCTURE)

    def _add(self, spot: Spot, mask: int) -> bool:
        if self._inotify is None:
            return False
        try:
            watch = self._inotify.add_watch(directory(*spot).path, mask)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self.error = "out of inotify watches: raise fs.inotify.max_user_watches"
            return False
        self._watches[spot], self._spots[watch] = watch, spot
        return True

    def _drop(self, spots: list[Spot]) -> None:
        assert self._inotify is not None
        for spot in spots:
            watch = self._watches.pop(spot)
            self._spots.pop(watch, None)
            self._listings.pop(spot, None)
            self._followed.discard(spot)
            with contextlib.suppress(OSError):
                self._inotify.rm_watch(watch)
