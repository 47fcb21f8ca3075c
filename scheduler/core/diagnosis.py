"""Why a group that has had its turn still waits, and what is kept for it meanwhile."""

import math
from collections.abc import Hashable

from scheduler.core.cluster.node_table import Mask
from scheduler.core.cycle_state import Board
from scheduler.core.gangs.no_fit import why_not
from scheduler.core.gangs.placer import GangFit
from scheduler.core.model.decision import Verdict
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.model.times import moment
from scheduler.core.order.queue_sort import Rank
from scheduler.core.placement import no_fit as shortfall
from scheduler.core.preemption.backfill import Reservation, start_of
from scheduler.core.preemption.victim_search import Plan


class Verdicts:
    """Lasts for one cycle."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._blocked: list[tuple[Pod, Mask]] = []  # Those first in line for some nodes.
        # By likeness. Spares the search for a pod like an earlier one.
        self.stuck: dict[Hashable, Verdict] = {}

    def of_pod(self, group: Group, rank: Rank, likeness: Hashable) -> Verdict:
        board = self._board
        pod, placer = group.first, board.placer
        excess = board.queues.excess(pod)
        # On a full cluster a guarantee leaves no room either, but it is not the cause.
        if excess and (not excess.guaranteed_to_others or placer.fitting(pod).any()):
            start = board.backfill.reserve_quota(pod, excess, rank)
            start = board.backfill.with_a_node(group, start)
            return Verdict(board.queues.describe(pod, excess), start=known(start))
        fitting = placer.fitting(pod)
        for node, kept in board.backfill.in_the_way(pod):
            if fitting[placer.table.row[node]]:
                return Verdict(kept_for(kept, f"the free room on {node}"), no_room=True)
        return self._reserve(group, shortfall.does_not_fit(placer, pod), likeness)

    def of_gang(self, group: Group, fit: GangFit, rank: Rank, among: Mask) -> Verdict:
        board = self._board
        least, hopeful = group.least, fit.for_reservation()
        if hopeful is None:
            return Verdict(why_not(fit), no_room=True)
        excess = board.queues.excess(least)
        if excess and (not excess.guaranteed_to_others or fit.seats_anywhere()):
            start = board.backfill.reserve_quota(least, excess, rank)
            cause = for_whole_gang(group, board.queues.describe(least, excess))
            return Verdict(cause, start=known(start))
        if not among.all():
            kept = dict(board.backfill.in_the_way(group.whole))
            if node := next((node for _, node in fit.seats_anywhere() if node in kept), None):
                return Verdict(kept_for(kept[node], f"the free room on {node}"), no_room=True)
        return self._reserve(hopeful, why_not(fit), group)

    def of_left_over(self, pod: Pod, group: Group) -> Verdict:
        """For a pod beyond its group's minimum."""
        board = self._board
        if cause := next(board.limits(pod), None):
            return Verdict(cause)
        if excess := board.queues.excess(pod):
            return Verdict(board.queues.describe(pod, excess))
        if not board.placer.fitting(pod).any():
            return Verdict(shortfall.does_not_fit(board.placer, pod), no_room=True)
        if group.gang and group.gang.network_topology and group.gang.network_topology.hard:
            message = f"the HyperNode that gang {group.gang.key} is in has no room for more of it"
            remedy = "free room there, or allow a higher tier"
            return Verdict(Cause("NetworkTopology", message, remedy), no_room=True)
        message = "it is beyond its gang's minimum, and gets its turn once the others are bound"
        return Verdict(Cause("Priority", message))

    def _reserve(self, group: Group, cause: Cause, likeness: Hashable) -> Verdict:
        board = self._board
        pod, suitable = group.first, board.placer.suitable(group.first)
        ahead = next((each for each, nodes in self._blocked if (nodes & suitable).any()), None)
        if ahead is None:
            self._blocked.append((pod, suitable))
        message = f"{(ahead or pod).key} is ahead of it, and {cause.message}"
        behind = Verdict(cause._replace(reason="Priority", message=message), no_room=True)
        plan = board.backfill.reserve(group)
        if plan is None or not plan.releases:
            self.stuck[likeness] = behind
            return behind if ahead else Verdict(cause, no_room=True)
        cause = self._protected(plan) or (behind.cause if ahead else cause)
        return Verdict(cause, no_room=True, start=start_of(plan))

    def _protected(self, plan: Plan) -> Cause | None:
        board = self._board
        evicted = [pod for each in plan.releases if each.how != "ends" for pod in each.pods]
        last = max(evicted, key=board.victims.eligible_at, default=None)
        if last is None or (eligible_at := board.victims.eligible_at(last)) <= board.now:
            return None
        return Cause(
            "PreemptExemptTime",
            f"it may preempt {last.key}, which is protected until {moment(eligible_at)}",
            f"wait, or shorten preemptExemptTime of the victim's QOS, {last.qos}",
        )


def for_whole_gang(group: Group, cause: Cause) -> Cause:
    if not group.gang or group.minimum == 1:
        return cause
    whole = f"{group.minimum} pods of gang {group.gang.key} must start as one"
    return cause._replace(message=f"{whole}: {cause.message}")


def known(time: float) -> float | None:
    return time if time < math.inf else None


def kept_for(kept: Reservation, what: str) -> Cause:
    remedy = "raise its priority, or give the running pods activeDeadlineSeconds"
    if kept.start < math.inf:
        remedy = f"set activeDeadlineSeconds so that it ends by {moment(kept.start)}"
    return Cause("Priority", f"{what} is kept for {kept.holder.key}, which is ahead of it", remedy)
