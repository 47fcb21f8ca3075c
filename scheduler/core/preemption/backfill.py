"""Room kept for groups that cannot start yet, and who may use it in the meantime."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from scheduler.core.cluster.trial import Trial
from scheduler.core.model.amounts import Amounts, add, tally
from scheduler.core.model.columns import Column, Mask, in_order
from scheduler.core.model.decision import Assignments
from scheduler.core.model.group import Group, Rank
from scheduler.core.model.objects import Cause, PeerRules, Pod
from scheduler.core.model.times import moment
from scheduler.core.placement.placer import Placer
from scheduler.core.preemption.candidates import Candidates
from scheduler.core.preemption.victim_search import Plan, VictimSearch
from scheduler.core.queues.quota import Excess, Queues

KEPT_FOR = " is kept for "
_NO_RULES = PeerRules()
_SHORTEST_LOAN_S = 300  # A borrower that is taken back sooner has most likely run for nothing.


@dataclass
class Reservation:
    holder: Pod
    group: Group  # The holder's.
    start: float  # Infinite if some pod in its way has no time limit.
    spare: dict[str, int]  # What others may still hold at that time.
    rank: Rank = (0, 0)
    beyond_share: bool = False  # Its queue would be borrowing, so it yields to those that are not.
    asked: dict[str, int] = field(default_factory=dict)  # By the group's pods on this node.

    def ends_first(self, pod: Pod, now: float) -> bool:
        return pod.time_limit_s is not None and now + pod.time_limit_s <= self.start < math.inf

    def is_lendable(self, now: float) -> bool:
        """It is not needed soon, and its holder could take it back."""
        return self.holder.may_preempt and self.start >= now + _SHORTEST_LOAN_S

    def has_spare(self, requests: Amounts) -> bool:
        return all(amount <= self.spare.get(r, amount) for r, amount in requests.items())

    def cause(self, what: str) -> Cause:
        remedy = "raise its priority, or give the running pods activeDeadlineSeconds"
        if self.start < math.inf:
            remedy = f"set activeDeadlineSeconds so that it ends by {moment(self.start)}"
        message = f"{what}{KEPT_FOR}{self.holder.key}, which is ahead of it"
        return Cause("Priority", message, remedy)


class Backfill:
    """Lasts for one cycle. Each node and each queue has at most one reservation."""

    def __init__(self, placer: Placer, queues: Queues, candidates: Candidates, now: float) -> None:
        self._placer = placer
        self._cluster = placer.cluster
        self._queues = queues
        self._candidates = candidates
        self._victims = candidates.victims
        self._now = now
        self.left = placer.cluster.settings.backfill.reservations
        self._open_ended = self._yielding = False
        self.on_node: dict[str, Reservation] = {}
        self.in_queue: dict[str, Reservation] = {}

    def in_the_way(self, pod: Pod) -> Iterator[tuple[str, Reservation]]:
        """The nodes on which the pod could delay someone ahead of it."""
        entitled = self._yielding and self._queues.load(pod.queue, pod.requests) <= 1
        for node, kept in self.on_node.items():
            if entitled and kept.beyond_share and kept.holder.queue != pod.queue:
                continue
            if not kept.ends_first(pod, self._now):
                # Ports and affinities cannot be shared out like amounts.
                plain = pod.peer_rules == kept.holder.peer_rules == _NO_RULES
                if not (plain and kept.has_spare(pod.requests)):
                    yield node, kept

    def allowed(self, pod: Pod) -> Mask:
        table = self._placer.table
        if not self.on_node:
            return table.everywhere
        return ~table.only(node for node, _ in self.in_the_way(pod))

    def lendable(self) -> Mask:
        nodes = (node for node, kept in self.on_node.items() if kept.is_lendable(self._now))
        return self._placer.table.only(nodes)

    def idle(self) -> dict[str, dict[str, int]]:
        """The free room that is kept for each user."""
        table, idle = self._placer.table, dict[str, dict[str, int]]()
        for node, kept in self.on_node.items():
            free = {r: max(int(table.free[r][table.row[node]]), 0) for r in kept.asked}
            tally(idle, kept.holder.user, {r: min(n, free[r]) for r, n in kept.asked.items()}, 1)
        return idle

    def ahead_in_queue(self, pod: Pod, rank: Rank) -> Reservation | None:
        """A pod of higher priority that waits for the same room under the queue's ceiling."""
        kept = self.in_queue.get(pod.queue)
        if kept and rank < kept.rank and not kept.ends_first(pod, self._now):
            return None if kept.has_spare(pod.requests) else kept
        return None

    def admit(self, assignments: Assignments) -> None:
        self._victims.admit(assignments)
        for pod, node in assignments:
            for kept in (self.on_node.get(node), self.in_queue.get(pod.queue)):
                if kept and not kept.ends_first(pod, self._now):
                    for resource in kept.spare.keys() & pod.requests.keys():
                        kept.spare[resource] -= pod.requests[resource]

    def forecast(self, trial: Trial, group: Group, among: Mask) -> Plan | None:
        """The soonest start. The trial then has the cluster as it will be at that time."""
        if (releases := self._candidates.in_time_for(group)) is None:
            return None
        search = VictimSearch(
            self._placer, self._queues, releases, self._victims.permitted, self._now
        )
        return search.plan(trial, group, among)

    def reserve(self, group: Group) -> Plan | None:
        """Keep nodes for the group, if it is early enough in the line. The plan has no releases
        if its start is unknown."""
        if self.left <= 0:
            return None
        self.left -= 1
        among = ~self._placer.table.only(self.on_node)
        beyond = self._would_be_reclaimed(group.least)
        with Trial(self._cluster) as trial:
            plan = self.forecast(trial, group, among)
            if plan and plan.start <= self._now + self._cluster.settings.backfill.window:
                self._keep(group, plan.assignments, plan.start, beyond_share=beyond)
                return plan
        # Room kept with no end in sight may idle for long, so only the first such group gets it.
        if not self._open_ended:
            with Trial(self._cluster) as trial:
                if assignments := self._nearest(trial, group, among):
                    self._open_ended = True
                    self._keep(group, assignments, math.inf, beyond_share=beyond)
                    return plan or Plan(assignments, ())
        return plan

    def may_reserve_quota(self, queue: str) -> bool:
        return queue not in self.in_queue and self._cluster.settings.backfill.reservations > 0

    def reserve_quota(self, group: Group, excess: Excess, rank: Rank) -> float:
        """Keep the queue's freed room for the group, and return when there will be enough."""
        pod, resource = group.least, excess.resource
        spare = excess.room - pod.requests[resource]
        # Guarantees may leave it no room, however long it waits.
        possible = spare + self._queues.used(excess.queue).get(resource, 0) >= 0
        if not (possible and self.may_reserve_quota(pod.queue)):
            return math.inf
        paths, start = self._queues.tree.paths, math.inf
        below = [name for name in self._cluster.by_queue if excess.queue in paths.get(name, ())]
        for end, each in self._victims.ending(below):
            if (spare := spare + each.requests.get(resource, 0)) >= 0:
                start = end
                break
        self.in_queue[pod.queue] = Reservation(pod, group, start, {resource: max(spare, 0)}, rank)
        return start

    def with_a_node(self, group: Group, start: float) -> float:
        """From a time at which its queue has room for the pod, the first when a node has too."""
        if start == math.inf:
            return start
        self._candidates.reach(group)  # As the queues stand now, and not in the trial.
        with Trial(self._cluster) as trial:
            trial.remove(self._victims.ending_by(start))
            if self._placer.feasible(group.first).any():
                return start
            plan = self.forecast(trial, group, self._placer.table.everywhere)
            return max(start, plan.start) if plan else math.inf

    def _would_be_reclaimed(self, pod: Pod) -> bool:
        reclaimable = self._queues.tree.specs[pod.queue].reclaimable
        reclaims = reclaimable and self._cluster.settings.preemption.reclaim
        return reclaims and self._queues.load(pod.queue, pod.requests) > 1

    def _keep(
        self, group: Group, assignments: Assignments, start: float, *, beyond_share: bool
    ) -> None:
        table = self._placer.table
        self._yielding |= beyond_share
        for pod, node in assignments:
            kept = self.on_node.setdefault(node, Reservation(pod, group, start, {}))
            kept.beyond_share = beyond_share
            add(kept.asked, pod.requests)
            kept.spare |= {r: int(table.free[r][table.row[node]]) for r in pod.requests}

    def _nearest(self, trial: Trial, group: Group, among: Mask) -> Assignments:
        """The nodes that lack least, of those that would do if our own pods left them."""
        table, placer = self._placer.table, self._placer
        left: dict[str, Column] = {}  # What the pods placed so far leave usable.

        def choose(attempt: Trial, pod: Pod, within: Mask) -> str | None:
            if not attempt.assignments:
                left.clear()
            possible = within & placer.suitable(pod)
            for resource, amount in pod.requests.items():
                if resource not in left:
                    left[resource] = table.usable[resource].copy()
                possible &= left[resource] >= amount
            has = np.minimum(table.headroom(pod.requests), 1)
            for row in islice(in_order(possible, -has), 16):
                if self._fits_once_drained(pod, row):
                    for resource, amount in pod.requests.items():
                        left[resource][row] -= amount
                    return table.names[row]
            return None

        return placer.assign(trial, group, among, choose)

    def _fits_once_drained(self, pod: Pod, row: int) -> bool:
        present = self._cluster.on_node.get(self._placer.table.names[row], {}).values()
        with Trial(self._cluster) as trial:
            trial.remove([each for each in present if each.ours and each.job != pod.job])
            return bool(self._placer.feasible(pod)[row])
