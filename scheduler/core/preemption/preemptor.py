"""Make room for a group that does not fit, and hold that room until the victims have gone."""

from collections.abc import Hashable

from scheduler.core.cycle_state import Board
from scheduler.core.gangs.placer import GangFit
from scheduler.core.model.decision import Preemption, Verdict, Victim
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Cause
from scheduler.core.preemption.victim_search import Plan, RoomSearch

PREEMPTIONS_PER_CYCLE = 100


class Preemptor:
    """Lasts for one cycle."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._no_victims: set[Hashable] = set()
        self._preemptions_left = PREEMPTIONS_PER_CYCLE

    def make_room(self, group: Group, fit: GangFit | None = None) -> bool:
        """Plan over free room, room that is being freed, and room that could be."""
        board = self._board
        cluster, victims, pod = board.cluster, board.victims, group.first
        if self._preemptions_left <= 0 and not pod.nominated:
            return False
        releases, leaving = victims.now_for(pod), victims.leaving()
        if not (releases or leaving) or (likeness := board.likeness(group)) in self._no_victims:
            return False
        ends = {each.key: (cluster.placed[each.key], victims.end(each)) for each in leaving}
        with cluster.trial():
            for each in leaving:
                cluster.lift(each)
            among = board.backfill.allowed(group.whole)
            permitted = fit.permitting(victims.permitted) if fit else victims.permitted
            search = RoomSearch(board.placer, board.queues, releases, permitted)
            plan = search.plan(fit.for_preemption(releases, among) if fit else group, among)
        if plan is None:
            self._no_victims.add(likeness)
            return False
        nodes = {node for _, node in plan.assignments}
        self._hold(group, plan, [end for node, end in ends.values() if node in nodes])
        return True

    def _hold(self, group: Group, plan: Plan, ends: list[float]) -> None:
        """Count the group and its victims both, until the victims have really gone."""
        board = self._board
        first, victims = group.first, board.victims
        self._preemptions_left -= not first.nominated
        reasons = {
            "qos": f"preempted by {first.key}, of QOS {first.qos}",
            "reclaim": f"its queue had borrowed what queue {first.queue} needs for {first.key}",
        }
        chosen = tuple(
            Victim(pod, victims.mode(pod), victims.grace_s(pod), reasons[release.how])
            for release in plan.releases
            for pod in release.pods
        )
        for victim in chosen:
            victims.choose(victim.pod)
        if chosen:
            board.decision.preemptions.append(Preemption(plan.assignments, chosen))
        start = max([board.now, *ends, *(release.at for release in plan.releases)])
        board.backfill.admit(plan.assignments)
        for pod, node in plan.assignments:
            board.cluster.place(pod, node)
            preempting = bool(chosen or first.nominated)
            message = f"it will run on {node} once the pods that are leaving have gone"
            cause = Cause("Preempting" if preempting else "Resources", message)
            nominated = node if preempting else ""
            board.decision.verdicts[pod.key] = Verdict(cause, False, start, nominated)
