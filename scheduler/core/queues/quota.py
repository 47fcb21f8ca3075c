"""Each queue's guarantee, share and ceiling in one cycle, and what they allow a pod."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise, product
from typing import NamedTuple

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.amounts import PODS, Amounts, add, spell, summed
from scheduler.core.model.decision import Bounds, QueueState
from scheduler.core.model.grouping import grouped
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.settings.schema import ROOT, Queue


class Excess(NamedTuple):
    queue: str
    resource: str
    room: int
    guaranteed_to_others: bool


class Queues:
    """The bounds are fixed for the cycle; use is read from the cluster, and so follows trials."""

    def __init__(self, cluster: Cluster, waiting: Iterable[tuple[str, str]]) -> None:
        """`waiting`: queues with pods in the line, each with a user of such a pod."""
        self.cluster = cluster
        self.tree = tree = cluster.tree
        self.lenders: set[str] = set()  # Those that still wait for the room that they have lent.
        self.waiting_users: dict[str, set[str]] = {}
        for queue, user in waiting:
            self.waiting_users.setdefault(queue, set()).add(user)
        active = sorted({*cluster.by_queue, *self.waiting_users} & tree.paths.keys())
        # The queues with pods at or under each queue.
        self._below = grouped((above, name) for name in active for above in tree.paths[name])
        pool = self._pool = cluster.pool
        ceiling = tree.specs[ROOT].capability.resolve(pool)
        whole = {r: min(amount, ceiling.get(r, amount)) for r, amount in pool.items()}
        self.bounds = {ROOT: Bounds(whole, whole, ceiling)}
        self._guarded: set[str] = set()  # Queues with a guarantee at or under them.
        self._beside: dict[str, Amounts] = {}  # What is guaranteed to each queue's siblings.
        self.unmet: dict[str, str] = {}  # Why a queue's guarantee is not in force.
        self._divide(ROOT, whole, {**pool, **ceiling}, dict(whole))

    def used(self, name: str) -> Amounts:
        by_queue, below = self.cluster.by_queue, self._below.get(name, ())
        if len(below) == 1:
            return by_queue.get(below[0], {})
        return summed(by_queue.get(each, {}) for each in below)

    def counts(self, resource: str) -> bool:
        """Whether the calculator looks at it."""
        settings = self.cluster.settings
        return (
            resource in settings.memories if settings.calculator == "memory" else resource != PODS
        )

    def dominant_share(self, name: str) -> float:
        """The largest fraction of the cluster that the queue holds of any resource."""
        return self._largest(self.used(name), self._pool)

    def state(self, name: str) -> QueueState:
        return QueueState(name, self.bounds[name], dict(self.used(name)), self.dominant_share(name))

    def load(self, name: str, extra: Amounts | None = None) -> float:
        """Use as a fraction of the queue's share; above 1 it is borrowing."""
        return self._largest(self._charged(name, extra or {}), self.bounds[name].share)

    def left_of_share(self, name: str, leaving: Iterable[Pod]) -> dict[str, int]:
        """What the queue may take without borrowing once these pods have gone. May be negative."""
        below, share = self._below.get(name, ()), self.bounds[name].share
        used = self._charged(name, {})
        add(used, summed(pod.requests for pod in leaving if pod.queue in below), -1)
        counted = (r for r, amount in self._pool.items() if amount and self.counts(r))
        return {r: share.get(r, 0) - used.get(r, 0) for r in counted}

    def room(self, queue: str, *, guarantees: bool = True) -> dict[str, int]:
        """The most that a pod of the queue may ask for with no `excess`, where there is a most."""
        room: dict[str, int] = {}
        path = self.tree.paths[queue]
        for child, name in zip(("", *path), path, strict=False):
            most = dict(self.bounds[name].ceiling)
            guarded = guarantees and name in self._guarded
            kept = self._kept(name, self.used, but=child) if guarded else {}
            most |= {r: self._most(name, r) - amount for r, amount in kept.items()}
            used = self.used(name) if most else {}
            for resource, amount in most.items():
                left = max(amount - used.get(resource, 0), 0)
                room[resource] = min(left, room.get(resource, left))
        return room

    @property
    def are_limited(self) -> bool:
        """Whether any has a ceiling or a guarantee."""
        return bool(self._guarded) or any(each.ceiling for each in self.bounds.values())

    def excess(self, pod: Pod) -> Excess | None:
        """The first ceiling or guarantee that the pod would break."""
        path = self.tree.paths[pod.queue]
        for child, name in zip(("", *path), path, strict=False):
            ceiling = self.bounds[name].ceiling
            kept = self._kept(name, self.used, but=child) if name in self._guarded else {}
            if not (ceiling or kept):
                continue
            used = self.used(name)
            for resource, amount in pod.size:
                most = ceiling.get(resource)
                if most is not None and amount > (room := most - used.get(resource, 0)):
                    return Excess(name, resource, room, False)
                if resource in kept:
                    room = self._most(name, resource) - used.get(resource, 0) - kept[resource]
                    if amount > room:
                        return Excess(name, resource, room, True)
        return None

    def describe(self, pod: Pod, excess: Excess) -> Cause:
        name, resource = excess.queue, excess.resource
        asked = f"it asks for {spell(resource, pod.requests[resource])} {resource}"
        room = spell(resource, max(excess.room, 0))
        if excess.guaranteed_to_others:
            message = f"{asked}; all but {room} is in use or guaranteed to others under {name}"
            return Cause("QueueGuarantee", message, "lower their guarantees, or add nodes")
        most = spell(resource, self.bounds[name].ceiling[resource])
        needed = self.used(name).get(resource, 0) + pod.requests[resource]
        return Cause(
            "QueueCeiling",
            f"{asked}; queue {name} has {room} left of its capability of {most}",
            f"raise the capability of queue {name} to {spell(resource, needed)} {resource}",
        )

    def above_ceiling(self, pod: Pod) -> Cause | None:
        """Too large even for an empty queue."""
        for name in self.tree.paths[pod.queue]:
            for resource, most in self.bounds[name].ceiling.items():
                if (amount := pod.requests.get(resource, 0)) > most:
                    asked = f"{spell(resource, amount)} {resource}"
                    return Cause(
                        "RequestTooLarge",
                        f"it asks for {asked}; the whole capability of queue {name} is "
                        f"{spell(resource, most)}",
                        f"ask for less, or raise that capability to {asked}",
                    )
        return self._above_the_unguaranteed(pod) if self._guarded else None

    def _above_the_unguaranteed(self, pod: Pod) -> Cause | None:
        for child, name in pairwise(self.tree.paths[pod.queue]):
            if child not in self._beside:
                self._beside[child] = self._kept(name, lambda _: {}, but=child)
            for resource, kept in self._beside[child].items():
                most = self._most(name, resource)
                left = max(most - kept, 0)
                if left < (amount := pod.requests.get(resource, 0)) <= most:
                    return Cause(
                        "QueueGuarantee",
                        f"it asks for {spell(resource, amount)} {resource}; all but "
                        f"{spell(resource, left)} is guaranteed to others under {name}",
                        "ask for less, lower their guarantees, or add nodes",
                    )
        return None

    def reach(self, name: str) -> dict[str, int]:
        """The most that the queue could hold now, and at least its share."""
        own, reach = self.used(name), dict(self._pool)
        for ancestor in self.tree.paths[name]:
            used, ceiling = self.used(ancestor), self.bounds[ancestor].ceiling
            for r, amount in reach.items():
                others = used.get(r, 0) - own.get(r, 0)
                reach[r] = min(amount, ceiling.get(r, self._pool[r]) - others)
        return {r: max(amount, self.bounds[name].share.get(r, 0)) for r, amount in reach.items()}

    def _charged(self, name: str, extra: Amounts) -> dict[str, int]:
        """Reserved room that is on loan does not count, since it would otherwise lie idle."""
        used = summed((self.used(name), extra))
        for lent in product(self.lenders, self._below.get(name, ())):
            if amounts := self.cluster.lent.get(lent):
                add(used, amounts, -1)
        return used

    def _largest(self, used: Amounts, whole: Amounts) -> float:
        parts = (
            amount / whole[r] if whole.get(r) else math.inf
            for r, amount in used.items()
            if self.counts(r) and self._pool.get(r)
        )
        return max(parts, default=0.0)

    def _most(self, name: str, resource: str) -> int:
        pool = self._pool.get(resource, 0)
        return min(self.bounds[name].ceiling.get(resource, pool), pool)

    def _kept(self, parent: str, used: Callable[[str], Amounts], but: str = "") -> dict[str, int]:
        """What is guaranteed under the queue, and not used."""
        total: dict[str, int] = {}
        for name in self.tree.children[parent]:
            if name != but and name in self._guarded:
                kept, held = self._kept(name, used), used(name)
                for resource, amount in self.bounds[name].guarantee.items():
                    kept[resource] = max(amount - held.get(resource, 0), kept.get(resource, 0))
                add(total, kept)
        return total

    def _divide(
        self, parent: str, guaranteed: Amounts, highest: Amounts, left: dict[str, int]
    ) -> None:
        """Active queues without `deserved` split by weight what their active siblings leave.

        `left` is what may yet be guaranteed under the parent. What is, is taken off it.
        """
        names = sorted(self.tree.children[parent], key=self.tree.seniority.__getitem__)
        specs = [self.tree.specs[name] for name in names]
        guarantees = {spec.name: self._guarantee(spec, guaranteed, highest, left) for spec in specs}
        whole = self.bounds[parent].share
        stated = {spec.name: spec.deserved.resolve(whole) for spec in specs}
        active = [spec for spec in specs if spec.name in self._below]
        taken = summed(stated[spec.name] for spec in active)
        weights = {r: sum(s.weight for s in active if r not in stated[s.name]) for r in whole}
        for spec in specs:
            guarantee = guarantees[spec.name]
            ceiling = spec.capability.resolve(highest)
            idle = 0 if spec.name in self._below else spec.weight
            share = {
                r: max(amount - taken.get(r, 0), 0) * spec.weight // (weights[r] + idle or 1)
                for r, amount in whole.items()
            } | stated[spec.name]
            self.bounds[spec.name] = Bounds(guarantee, _clamp(share, guarantee, ceiling), ceiling)
            if guarantee:
                self._guarded.update(self.tree.paths[spec.name])
            if self.tree.children[spec.name]:
                below = {**self.bounds[spec.name].share, **guarantee}
                most = _clamp(summed((left, guarantee)), {}, ceiling)
                inner = dict(most)
                self._divide(spec.name, below, {**highest, **ceiling}, inner)
                for r, amount in most.items():
                    add(left, {r: max(amount - inner.get(r, 0) - guarantee.get(r, 0), 0)}, -1)

    def _guarantee(
        self, spec: Queue, whole: Amounts, highest: Amounts, left: dict[str, int]
    ) -> dict[str, int]:
        """Without the resources of which there is too little, or it would stop all others."""
        met, ceiling = {}, spec.capability.resolve(highest)
        for resource, amount in sorted(spec.guarantee.resolve(whole).items()):
            most = min(left.get(resource, 0), ceiling.get(resource, amount))
            fixed = resource in spec.guarantee.fixed
            rounding = 0 if fixed else len(self.tree.children[spec.parent]) // 2
            if amount <= most + rounding:
                met[resource] = min(amount, most)
            else:
                # No figure of the cluster's, since offers move all the time.
                asked = f"{spell(resource, amount)} {resource}" if fixed else resource
                self.unmet.setdefault(
                    spec.name,
                    f"queue {spec.name}: its guarantee of {asked} is not in force, as that is more "
                    "than the cluster, the capabilities and the older guarantees leave",
                )
        add(left, met, -1)
        return met


def _clamp(share: Mapping[str, int], lowest: Amounts, highest: Amounts) -> dict[str, int]:
    raised = {r: max(amount, lowest.get(r, 0)) for r, amount in share.items()}
    return {r: min(amount, highest.get(r, amount)) for r, amount in raised.items()}
