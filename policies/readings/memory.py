"""Who holds the node's memory, and how soon that must be looked at again."""

from collections.abc import Iterable
from typing import NamedTuple

from policies.api.view import NodeView, Sensor
from policies.api.workload import Workload, parent_of

# Of the node's memory in a second. Many threads that all fault pages in reach a few percent.
FASTEST_GROWTH = 0.15
_PACES_S = (5, 2.5, 1, 0.5, 0.25, 0.1)


class MemoryUse(NamedTuple):
    """Of a cgroup and its descendants, in bytes."""

    held: int
    """Without page cache: what its end would add to MemAvailable."""
    cache: int
    active_cache: int
    dirty: int
    """Cache that must be written out before it can be dropped."""

    @property
    def total(self) -> int:
        return self.held + self.cache


MEMORY_USE: Sensor[MemoryUse] = Sensor("memory_use")
MULTI_GEN_LRU: Sensor[bool] = Sensor("multi_gen_lru")
MAY_SWAP: Sensor[bool] = Sensor("may_swap")
OOM_KILLS: Sensor[int] = Sensor("oom_kills")
"""Processes killed since the cgroup was made. On v1 its descendants' are not counted."""


def pace_for(share_left: float) -> float:
    """The longest interval in which the fastest growth would not use up this share of the node."""
    return next((s for s in _PACES_S if s * FASTEST_GROWTH <= share_left), _PACES_S[-1])


def requested_bytes(workloads: Iterable[Workload], name: str = "memory") -> int:
    return sum(int(each.requests.get(name, 0)) for each in workloads)


def use_without(view: NodeView, group: str, others: Iterable[str]) -> MemoryUse | None:
    """A cgroup's use, less that of those others that lie in it."""
    if (use := view.readings.measure(MEMORY_USE, group)) is None:
        return None
    inner = (view.readings.measure(MEMORY_USE, g) for g in others if g.startswith(f"{group}/"))
    columns = zip(use, *filter(None, inner), strict=True)
    return MemoryUse(*(max(whole - sum(parts), 0) for whole, *parts in columns))


def hot_cache_bytes(view: NodeView, offline_groups: Iterable[str]) -> int:
    """The page cache that online pods are using and have requested. MemAvailable calls it free.

    It is worked out for all of them together, which takes few reads and errs in their favour.
    """
    pods = [each for each in view.online if each.qos]
    tops = (each.cgroup if each.qos == "Guaranteed" else each.parent for each in pods)
    roots, offline = {parent_of(top) for top in tops}, list(offline_groups)
    uses = [use for root in roots if (use := use_without(view, root, offline))]
    unused = requested_bytes(pods) - sum(use.held for use in uses)
    return max(min(sum(use.active_cache for use in uses), unused), 0)
