"""Waiting pods that have one place in the line, and the key that each is filed under."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import NamedTuple

from scheduler.core.gangs.readiness import leader
from scheduler.core.gangs.state import GangState
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Pod

Age = tuple[float, str]  # When a pod was created, and its key.

_OWN = ("name", "uid", "created", "shown", "version")
_MAPS = ("declared", "requests", "annotations", "labels")
_plain = attrgetter(*(f.name for f in fields(Pod) if f.init and f.name not in _OWN + _MAPS))
_maps = attrgetter(*_MAPS)


class Demand(NamedTuple):
    """What the groups of one kind ask for."""

    key: Hashable
    sample: Group  # Its first pod gives them their place in the line.
    lone: bool = True
    regular: bool = True  # All of its pods may evict the same pods.


@dataclass(eq=False)
class Cohort:
    """A gang's waiting pods, or lone pods that differ only in name and age.

    Those take their turns oldest first. Once one of them has to wait, so do the rest.
    """

    slot: int  # Its place in the backlog's columns.
    key: Hashable
    gang: str = ""
    members: list[Age] = field(default_factory=list)  # In order.
    head: Age | None = None  # Of the pod by which it is ranked.
    demand: Demand | None = None
    kind: int = 0
    topics: Sequence[Hashable] = ()  # Those that wake it.


class Likeness:
    """Like pods come in a row, so it keeps what it made of the last one's maps."""

    def __init__(self) -> None:
        self._last: tuple[object, Hashable] = None, None

    def of(self, pod: Pod) -> Hashable:
        """Equal for pods that differ only in name and age."""
        if (maps := _maps(pod)) != self._last[0]:
            self._last = maps, tuple(frozenset(each.items()) for each in maps)
        return _plain(pod), self._last[1]


def lone_demand(pod: Pod, *, displaced: bool) -> Demand:
    key = (*_terms(pod), pod.size, frozenset(pod.declared.items()), pod.group, displaced)
    return Demand((key, pod.nominated and pod.key), Group((pod,)))


def gang_demand(state: GangState, pods: list[Pod]) -> Demand:
    gang, first = state.gang, leader(state, pods)
    least = 1 if gang.sub_group_policies else min(max(state.short, 1), len(pods))
    sample = Group((first, *(pod for pod in pods if pod is not first)), least, gang=gang)
    usable = [pod for pod in pods if not pod.refusal]
    parts = Counter((*_terms(pod), pod.size, frozenset(pod.declared.items())) for pod in pods)
    # Limits treat two gangs alike only if neither has begun, and it is clear what each needs.
    alike = not (state.started or gang.sub_group_policies or any(pod.nominated for pod in pods))
    alike = alike and (len(parts) == 1 or least == len(pods)) and len(usable) == len(pods)
    key = (_terms(first), frozenset(parts.items()), least, gang.network_topology, gang.one_job)
    regular = len({pod.standing for pod in usable}) <= 1
    return Demand((key, alike or gang.key), sample, lone=False, regular=regular)


def _terms(pod: Pod) -> tuple[Hashable, ...]:
    ranking = (pod.namespace, pod.user, pod.standing, pod.nice, pod.time_limit_s, pod.driver)
    return *ranking, pod.node_rules, any(pod.peer_rules), bool(pod.claims)
