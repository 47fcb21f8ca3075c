"""Where a gang goes as a whole."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from scheduler.core.cluster.node_table import Column, Mask
from scheduler.core.cluster.topology import Domain, Nearness
from scheduler.core.gangs.capacity import GangRoom, Option
from scheduler.core.model.amounts import PODS, Amounts, summed
from scheduler.core.model.gangs import Gang
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.placement import no_fit as shortfall
from scheduler.core.placement.placer import Assignments, Placer
from scheduler.core.preemption.victim_search import Release, Releases
from scheduler.core.settings.schema import TOPOLOGY

_FORECASTS_PER_TIER = 3


class GangFit:
    """Lasts for one group's turn."""

    def __init__(self, placer: Placer, group: Group, gang: Gang) -> None:
        self._placer = placer
        self._cluster = cluster = placer.cluster
        self._table = placer.table
        self.group = group
        self.gang = gang
        self._topology = cluster.topology
        self.room = GangRoom(placer, group, gang)

    def seat(self, among: Mask, barred: Callable[[Pod, bool], bool]) -> Assignments:
        """Place it in free room. `barred` is told whether the pod is beyond the minimum."""
        group = self.group
        options = [each for each in self.room.options(self._table.free, among) if each.possible]

        def order(option: Option) -> tuple[float, ...]:
            domain = option.domain
            return self._strays(domain), -option.pods, domain.tier, -self._fullness(domain)

        # Spreading can leave gaps that fit none of the larger pods, which packing would not.
        ways = (False, True) if len(self.room.shapes) > 1 else (False,)
        for option in sorted(options, key=order):
            confined = replace(group, node_sets=(self._topology.mask(option.domain) & among,))
            for tightly in ways:
                if assignments := self._placer.seat(
                    confined, self._seater(barred, tightly=tightly)
                ):
                    return assignments
        return ()

    def for_preemption(self, releases: Releases, among: Mask) -> Group:
        """Its minimum, in the HyperNodes where evictions might be enough, fewest missing first."""
        freed: dict[str, Column] = {}
        placed, table = self._cluster.placed, self._table
        for pod in {p.key: p for each in releases.values() for r in each for p in r.pods}.values():
            if (row := table.row.get(placed.get(pod.key, ""))) is not None:
                for resource in pod.requests.keys() & self.group.whole.requests.keys():
                    if resource not in freed:
                        freed[resource] = table.free(resource).copy()
                    freed[resource][row] += pod.requests[resource]
        options = self.room.options(lambda r: freed.get(r, table.free(r)), among)
        return self._within(self._nearest_first(options, among))

    def for_reservation(self) -> Group | None:
        """None if it would not fit even with all of our other pods gone."""
        everywhere, taken = self._table.everywhere, Counter[int]()
        chosen = []
        for domain in self._nearest_first(self.room.when_drained, everywhere):
            taken[domain.tier] += 1
            if taken[domain.tier] <= _FORECASTS_PER_TIER:
                chosen.append(domain)
        return self._within(chosen) if chosen else None

    def permitting(
        self, permitted: Callable[[Pod, Release], bool]
    ) -> Callable[[Pod, Release], bool]:
        """A queue may reclaim only if it stays within its share with the whole gang placed."""
        rest: dict[str, Amounts] = {}
        total: Amounts = {}
        for pod in reversed(self.group.pods[: self.group.minimum]):
            total = rest[pod.key] = summed((total, pod.requests))

        def for_the_rest(pod: Pod, release: Release) -> bool:
            reclaims = release.how == "reclaim"
            return permitted(replace(pod, requests=rest[pod.key]) if reclaims else pod, release)

        return for_the_rest

    def seats_anywhere(self) -> Assignments:
        """Where it would go but for queues and reservations."""
        with self._cluster.trial():
            return self.seat(self._table.everywhere, lambda *_: False)

    def first_miss(self, domain: Domain) -> tuple[int, Cause | None]:
        """How many of its minimum fit, and what stops the first that does not."""
        within, seater = self._topology.mask(domain), self._seater(lambda *_: False, tightly=False)
        fitted, cause, missed = 0, None, set()
        with self._cluster.trial():
            for pod in self.group.pods[: self.group.minimum]:
                if pod.shape not in missed and (node := seater(pod, within)):
                    self._cluster.place(pod, node)
                    fitted += 1
                else:
                    missed.add(pod.shape)
                    cause = cause or shortfall.does_not_fit(self._placer, pod)
        return fitted, cause

    def _nearest_first(self, options: Iterable[Option], among: Mask) -> list[Domain]:
        now = {each.domain: each for each in self.room.options(self._table.free, among)}
        return sorted(
            (option.domain for option in options if option.possible),
            # What needs no victim comes before a lower tier that does.
            key=lambda d: (self._strays(d), not now[d].possible, self._tier(d), -now[d].pods),
        )

    def _tier(self, domain: Domain) -> int:
        """A wish for closeness is no reason to evict more."""
        closeness = self.gang.network_topology
        return domain.tier if closeness and closeness.hard else -domain.tier

    def _within(self, domains: list[Domain]) -> Group:
        group = self.group
        masks = tuple(map(self._topology.mask, domains)) or (~self._table.everywhere,)
        return replace(group, pods=group.pods[: group.minimum], node_sets=masks)

    @cached_property
    def _nominated(self) -> list[int]:
        rows = self._table.row
        return [rows[pod.nominated] for pod in self.group.pods if pod.nominated in rows]

    def _strays(self, domain: Domain) -> bool:
        """Whether it leaves out a node on which pods have been evicted for this gang."""
        return bool(self._nominated) and not self._topology.mask(domain)[self._nominated].all()

    def _fullness(self, domain: Domain) -> float:
        """Once the gang is in it."""
        table, full = self._table, 0.0
        for resource, amount in self.group.whole.requests.items():
            if resource != PODS and (
                whole := table.allocatable(resource)[domain.rows].sum(dtype=float)
            ):
                full += 1 - (table.free(resource)[domain.rows].sum(dtype=float) - amount) / whole
        return full

    def _seater(
        self, barred: Callable[[Pod, bool], bool], *, tightly: bool
    ) -> Callable[[Pod, Mask], str | None]:
        placer, table, seated = self._placer, self._table, 0
        plugin = self._cluster.settings.plugin(TOPOLOGY)
        weight = (plugin.arguments.weight if plugin else 1) if self.gang.network_topology else 0
        nearness = Nearness(self._topology, self.room.rows, weight)

        def seater(pod: Pod, within: Mask) -> str | None:
            nonlocal seated
            if barred(pod, seated >= self.group.minimum):
                return None
            among = within & placer.fitting(pod)
            row = table.row.get(pod.nominated)
            if row is None or not among[row]:
                if not among.any():
                    return None
                scores = self._tightness(pod) if tightly else placer.scorer.total(pod)
                row = int(np.where(among, scores + nearness.scores, -np.inf).argmax())
            nearness.add(row)
            seated += 1
            return table.names[row]

        return seater

    def _tightness(self, pod: Pod) -> Column:
        """Outweighs nearness."""
        slots = [self._table.free(r) / amount for r, amount in pod.requests.items()]
        tightness: Column = -1e6 * np.min(slots, axis=0)
        return tightness
