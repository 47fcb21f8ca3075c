"""CPU time by cgroup, up to the cgroup's last moment.

A cgroup's counter goes with it, and a short job would take much of its time along. But its parent's
counter keeps that time. So the parent and all its children are read, and what the parent has gained
beyond the children that are left is the time of those that have gone.
"""

from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

from policies.api.workload import parent_of

_LEAST_RATE = 1e4  # Microseconds a second. Even a cgroup that slept may have worked at its end.


class Reading(NamedTuple):
    used_us: int
    rate: float
    """Microseconds a second, since the reading before."""


class Gains(NamedTuple):
    used_us: dict[str, float]
    """Since the last reading, by cgroup."""
    ended: set[str]
    """They have gone, or a new cgroup has their name."""


class CpuTime:
    def __init__(
        self, read: Callable[[str], int | None], children: Callable[[str], Iterable[str]]
    ) -> None:
        self.readings: dict[str, Reading] = {}
        self.parents: set[str] = set()
        self._read, self._children = read, children
        self._arrived: set[str] = set()
        self._listed: set[str] = set()

    def has_lost_a_child(self) -> bool:
        """Since the last call or reading. An online one's time is in its parent's counter too."""
        before, self._listed = self._listed, self._siblings()
        return not before <= self._listed

    def note_arrivals(self, groups: Iterable[str]) -> None:
        """One may be gone by the next reading, and must not then pass for one without a counter."""
        siblings = (group for group in groups if parent_of(group) in self.parents)
        self._arrived |= {group for group in siblings if self._read(group) is not None}

    def measure(self, present: Set[str], departed: Set[str], span_s: float, cpus: int) -> Gains:
        """Both sets are followed. Even a present cgroup may have gone since the last pass."""
        before, self.readings, groups = self.readings, {}, present | departed
        arrived, self._arrived = self._arrived, set()
        # Not the root: its counter has the kernel's own threads in it.
        self.parents |= {parent for group in groups if (parent := parent_of(group))}
        self._listed = self._siblings()
        gained: dict[str, float] = {}
        ended = set[str]()
        for group in {*groups, *self.parents, *self._listed, *arrived}:
            if (used_us := self._read(group)) is None:
                continue
            if group in before and used_us >= before[group].used_us:
                gained[group] = used_us - before[group].used_us
            else:  # It is new if all that it has used could have been used since.
                gained[group] = used_us if used_us <= span_s * cpus * 1e6 else 0
                if group in before:
                    ended.add(group)
            self.readings[group] = Reading(used_us, gained[group] / span_s if span_s else 0)
        ended |= {*before, *arrived} - self.readings.keys()
        self.parents &= self.readings.keys()
        last: dict[str, float] = {}
        for parent in {parent_of(group) for group in ended} & self.parents & before.keys():
            left_us = gained[parent] - sum(n for g, n in gained.items() if parent_of(g) == parent)
            gone = [group for group in ended if parent_of(group) == parent]
            last |= _shared(max(left_us, 0), gone, before)
        ended |= departed - self.readings.keys()
        return Gains(gained | {g: gained.get(g, 0) + n for g, n in last.items()}, ended)

    def _siblings(self) -> set[str]:
        return {child for parent in self.parents for child in self._children(parent)}


def _shared(used_us: float, groups: list[str], before: dict[str, Reading]) -> dict[str, float]:
    """By their last rates. One that was never read counts as one busy CPU."""
    rates = {g: max(before[g].rate, _LEAST_RATE) if g in before else 1e6 for g in groups}
    total = sum(rates.values())
    return {group: used_us * rate / total for group, rate in rates.items()}
