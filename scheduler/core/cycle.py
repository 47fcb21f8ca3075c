"""One scheduling cycle. The live loop, `explain` and `simulate` all call `decide`."""

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.history import History
from scheduler.core.cluster.node_table import Mask
from scheduler.core.cycle_state import Board
from scheduler.core.detail import detail
from scheduler.core.diagnosis import Verdicts, for_whole_gang, kept_for
from scheduler.core.gangs.min_resources import Promises
from scheduler.core.gangs.placer import GangFit
from scheduler.core.gangs.readiness import form_groups
from scheduler.core.model.decision import Binding, Decision, Verdict
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Pod
from scheduler.core.order.priority import Priorities, Term, total
from scheduler.core.order.queue_sort import Rank, turns
from scheduler.core.placement.placer import Assignments, Placer
from scheduler.core.pre_enqueue import admit
from scheduler.core.preemption.preemptor import Preemptor
from scheduler.core.queues import admission


def decide(cluster: Cluster, history: History, now: float, *, explain: str = "") -> Decision:
    """Leaves the cluster as it was. `explain` names a pod to report on, and changes nothing."""
    if not cluster.waiting:
        return Decision()
    with cluster.trial():
        return _Cycle(cluster, history, now).run(explain)


class _Cycle:
    def __init__(self, cluster: Cluster, history: History, now: float) -> None:
        placer = Placer(cluster, now)
        self._priorities = Priorities(cluster, history.usage)
        self._displaced = {each.replacement: each for each in history.matched(cluster, now)}
        pods, verdicts = admit(placer, self._displaced, now)
        self._groups = form_groups(placer, pods, verdicts)
        self._board = Board(placer, self._groups, Decision(verdicts=verdicts), now)
        self._promises = Promises(cluster, self._board.queues)
        self._preemptor = Preemptor(self._board)
        self._verdicts = Verdicts(self._board)

    def run(self, explain: str) -> Decision:
        board = self._board
        decision, asked = board.decision, board.cluster.waiting.get(explain)
        if asked and explain in decision.verdicts:
            alone = Group((asked,))
            decision.detail = detail(board, asked, alone, self._terms(alone), None)
        ranks = {group: (group.first.priority, total(self._terms(group))) for group in self._groups}
        by_share = board.cluster.settings.queue_order == "share"
        for place, group in enumerate(turns(ranks, board.queues, by_share=by_share), start=1):
            if asked and any(pod.key == explain for pod in group.pods):
                decision.detail = detail(board, asked, group, self._terms(group), place)
            if group.gang:
                self._take_gang_turn(group, GangFit(board.placer, group, group.gang), ranks[group])
            else:
                self._take_turn(group, ranks[group])
        return decision

    def _terms(self, group: Group) -> list[Term]:
        board, pod = self._board, group.first
        since = admission.eligible_at(board.cluster, pod, self._displaced.get(pod.uid))
        return self._priorities.terms(group, board.now - since)

    def _take_turn(self, group: Group, rank: Rank) -> None:
        board = self._board
        pod, verdicts, stuck = group.first, board.decision.verdicts, self._verdicts.stuck
        if cause := next(board.limits(pod), None):
            verdict = Verdict(cause)
        elif kept := board.backfill.ahead_in_queue(pod, rank):
            verdict = Verdict(kept_for(kept, f"room under the ceiling of queue {pod.queue}"))
        elif (likeness := board.likeness(group)) in stuck and not board.queues.excess(pod):
            verdict = stuck[likeness]
        elif self._bind(self._seat(group)) or self._preemptor.make_room(group):
            return
        else:
            verdict = self._verdicts.of_pod(group, rank, likeness)
        verdicts |= dict.fromkeys((each.key for each in group.pods), verdict)

    def _take_gang_turn(self, group: Group, fit: GangFit, rank: Rank) -> None:
        """To limits and reservations, the gang's minimum is one large pod."""
        board = self._board
        least, queues, victims = group.least, board.queues, board.victims

        def freeable() -> list[Pod]:
            found = (p for each in victims.now_for(least).values() for r in each for p in r.pods)
            return list({pod.key: pod for pod in (*found, *victims.leaving())}.values())

        def barred(pod: Pod, beyond_minimum: bool) -> bool:
            return bool(queues.excess(pod) or (beyond_minimum and any(board.limits(pod))))

        # A limit on a user lets the first job through, and so it must the rest of that job.
        limit = queues.above_ceiling(least) if group.unfinished else next(board.limits(least), None)
        among = board.backfill.allowed(group.whole)
        if cause := limit or self._promises.shortage(fit, freeable):
            verdict = Verdict(for_whole_gang(group, cause) if limit else cause)
        elif kept := board.backfill.ahead_in_queue(group.whole, rank):
            verdict = Verdict(kept_for(kept, f"room under the ceiling of queue {least.queue}"))
        elif self._bind(fit.seat(among, barred)) or self._preemptor.make_room(group, fit):
            self._promises.make(fit.gang)
            left = [pod for pod in group.pods if pod.key not in board.cluster.placed]
            alike = {pod.shape: pod for pod in left}
            verdicts = {
                shape: self._verdicts.of_left_over(pod, group) for shape, pod in alike.items()
            }
            board.decision.verdicts |= {pod.key: verdicts[pod.shape] for pod in left}
            return
        else:
            verdict = self._verdicts.of_gang(group, fit, rank, among)
        board.decision.verdicts |= dict.fromkeys((pod.key for pod in group.pods), verdict)

    def _seat(self, group: Group) -> Assignments:
        board = self._board
        placer = board.placer

        def seater(pod: Pod, within: Mask) -> str | None:
            if board.queues.excess(pod):
                return None
            among = within & placer.fitting(pod) & board.backfill.allowed(pod)
            row = placer.table.row.get(pod.nominated)
            return pod.nominated if row is not None and among[row] else placer.best(pod, among)

        return placer.seat(group, seater)

    def _bind(self, assignments: Assignments) -> bool:
        board = self._board
        if assignments:
            board.backfill.admit(assignments)
            records = ((pod.key, self._displaced.get(pod.uid)) for pod, _ in assignments)
            restarts = {key: record.restarts for key, record in records if record}
            board.decision.bindings.append(Binding(assignments, restarts))
        return bool(assignments)
