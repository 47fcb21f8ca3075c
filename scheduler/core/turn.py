"""One group's turn: a limit holds it back, it is bound, victims are evicted for it, or it waits."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from scheduler.core.cluster.history import Displaced
from scheduler.core.cluster.trial import Trial
from scheduler.core.cycle_state import CycleState
from scheduler.core.diagnosis import Diagnosis
from scheduler.core.gangs.gang_placer import GangPlacer
from scheduler.core.gangs.min_resources import MinResources
from scheduler.core.model.decision import Assignments, Binding, Decision, Verdict
from scheduler.core.model.group import Rank
from scheduler.core.model.objects import Pod, changed
from scheduler.core.placement.group_placer import GroupPlacer
from scheduler.core.preemption.releases import above_minimum
from scheduler.core.queues.limits import limits, over_quota

UNDER_CEILING = "room under the ceiling of queue"


class Outcome(NamedTuple):
    verdict: Verdict | None = None  # Why the whole group waits, if that was asked or came for free.
    placed: bool = False  # Its minimum has room, now or once others have gone.
    foreseen: bool = False  # It has a start, or room under a ceiling. So may the next like it.
    news: bool = False  # It waits, and yet later turns will go otherwise for it.
    holds_kind: bool = False  # What stops it stops every later group of its kind.


class Turns:
    """Lasts for one cycle."""

    def __init__(
        self,
        state: CycleState,
        diagnosis: Diagnosis,
        displaced: Mapping[str, Displaced],
        decision: Decision,
    ) -> None:
        self._state = state
        self._diagnosis = diagnosis
        self._displaced = displaced
        self._decision = decision
        self._min_resources = MinResources(state.queues)
        self._in_vain: dict[Hashable, Outcome] = {}  # Since a turn last changed anything.

    def take(self, trial: Trial, turn: GroupPlacer, rank: Rank, *, judged: bool) -> Outcome:
        """`judged`: it is to get a verdict if it waits."""
        state, group, pod = self._state, turn.group, turn.group.first
        if held := self._held_back(turn, rank):
            return held
        alike = None
        if not (group.gang or pod.nominated or state.loans.has_lent(group)):
            alike = group.kind, judged
        if alike and self._in_vain and (known := self._in_vain.get(self._key(alike, turn))):
            return known
        outcome = self._attempt(trial, turn, rank, judged=judged)
        if outcome.placed or outcome.news or state.loans.has_lent(group):
            self._in_vain.clear()
        elif alike:
            self._in_vain[self._key(alike, turn)] = outcome
        return outcome

    def _key(self, alike: Hashable, turn: GroupPlacer) -> Hashable:
        state, group = self._state, turn.group
        borrower = bool(state.backfill.on_node) and state.loans.may_borrow(group)
        searching = state.preemptor.failures.allows(group.first.namespace, group.lot)
        return alike, state.placer.equivalence_key(group.first), borrower, searching

    def _attempt(self, trial: Trial, turn: GroupPlacer, rank: Rank, *, judged: bool) -> Outcome:
        state, group, decision = self._state, turn.group, self._decision
        failures = state.preemptor.failures.spent
        bound = self._bind(trial, turn) or self._borrow(trial, turn)
        if not (bound or state.preemptor.make_room(trial, turn, decision)):
            news = state.preemptor.failures.spent > failures
            if self._diagnosis.seeks(group):
                verdict, foreseen = self._seek(turn, rank, judged=judged)
                return Outcome(verdict, foreseen=foreseen, news=True)
            return Outcome(self._diagnosis.of_group(turn) if judged else None, news=news)
        state.candidates.forget_loads()
        if any(pod.claims for pod in group.pods):
            state.placer.forget_volumes()
        if group.gang:
            self._min_resources.promise(group.gang)
        if judged and (left := [pod for pod in group.pods if pod.key not in state.cluster.placed]):
            decision.verdicts |= self._diagnosis.of_left_overs(left, group)
        return Outcome(placed=True)

    def _seek(self, turn: GroupPlacer, rank: Rank, *, judged: bool) -> tuple[Verdict, bool]:
        """A group that may reserve room plans as if nothing were on loan."""
        state, group = self._state, turn.group
        with Trial(state.cluster) as unlent:
            may_reserve = state.backfill.left > 0 and not state.queues.excess(group.least)
            if may_reserve or state.loans.has_lent(group):
                unlent.remove(state.loans.owed_to(group.first))
            return self._diagnosis.keep_room(turn, rank, judged=judged)

    def _held_back(self, turn: GroupPlacer, rank: Rank) -> Outcome | None:
        state, group, least = self._state, turn.group, turn.group.least
        queues = state.queues
        # A limit on a user lets the first job through, and so it must the rest of that job.
        if group.unfinished:
            over = queues.above_ceiling(least) or next(over_quota(state.cluster, least), None)
        else:
            over = next(limits(queues, least), None)
        if over:
            return Outcome(Verdict(group.for_all(over)), holds_kind=True)
        if isinstance(turn, GangPlacer):
            freeable = state.preemptor.freeable(group)
            if cause := self._min_resources.shortage(turn.capacity, freeable):
                return Outcome(Verdict(cause))
        if kept := state.backfill.ahead_in_queue(group.whole, rank):
            cause = kept.cause(f"{UNDER_CEILING} {least.queue}")
            return Outcome(Verdict(cause), holds_kind=True)
        return None

    def _bind(self, trial: Trial, turn: GroupPlacer) -> bool:
        queues, backfill, group = self._state.queues, self._state.backfill, turn.group
        if group.least is group.whole and queues.excess(group.whole):
            return False  # Spares an attempt for each pod behind a full queue.

        def barred(pod: Pod, beyond_minimum: bool) -> bool:
            over = limits(queues, pod) if beyond_minimum else over_quota(queues.cluster, pod)
            return bool(queues.excess(pod) or any(over))

        if assignments := turn.assign(trial, backfill.allowed(group.whole), barred):
            backfill.admit(assignments)
            self._record(turn, assignments)
        return bool(assignments)

    def _borrow(self, trial: Trial, turn: GroupPlacer) -> bool:
        """Place it in reserved room, from which it is evicted when that is needed."""
        state, placer, pod = self._state, turn.placer, turn.group.first
        if not (state.backfill.on_node and state.loans.may_borrow(turn.group)):
            return False
        among = state.backfill.lendable() & placer.feasible(pod)
        if state.queues.excess(pod) or not (node := placer.best(pod, among, placer.scores)):
            return False
        reserved_for = state.backfill.on_node[node].group
        borrower = changed(pod, borrows=reserved_for.first.lender)
        with Trial(state.cluster) as loan:
            loan.assign(borrower, node)
            # The holder may find room on other nodes, where no eviction lifts a limit.
            holder = reserved_for.least
            if state.queues.excess(holder) or any(limits(state.queues, holder)):
                return False
            loan.commit(trial)
        state.loans.lend(pod)
        state.victims.admit(((borrower, node),))
        self._record(turn, ((borrower, node),))
        return True

    def _record(self, turn: GroupPlacer, assignments: Assignments) -> None:
        records = ((pod.key, self._displaced.get(pod.uid)) for pod, _ in assignments)
        restarts = {key: record.restarts for key, record in records if record}
        essential = self._essential(turn, [pod for pod, _ in assignments])
        volumes = self._state.cluster.storage.choices(pod for pod, _ in assignments)
        self._decision.bindings.append(Binding(assignments, restarts, essential, volumes))

    def _essential(self, turn: GroupPlacer, pods: list[Pod]) -> dict[str, bool]:
        """For drivers and the members of a job: whether that job would stop without them."""
        if not (isinstance(turn, GangPlacer) and pods[0].group):
            return {pod.key: pod.driver for pod in pods if pod.group or pod.driver}
        short = turn.capacity.state.short
        spare = above_minimum(self._state.cluster, pods[0].job)
        return {pod.key: n < short or pod.key not in spare for n, pod in enumerate(pods)}
