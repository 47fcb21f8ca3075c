"""One scheduling cycle. The live loop, `get`, `explain` and `simulate` all run it.

The waiting pods take turns in order, and each turn sees what the earlier ones did, because the
whole cycle is one trial. That trial is always dropped: only the caller acts on the decision.

`decide` starts from nothing, and gives every pod its turn. `decide_again` keeps its backlog, and
passes over the turns that would change nothing. Both bind, evict and nominate the same pods,
but for the one delay that `hints.py` describes.
"""

from collections.abc import Collection, Hashable
from functools import cached_property

import numpy as np

from scheduler.core.autoscaling import hold_to_limits
from scheduler.core.backlog.backlog import NEVER_JUDGED, Backlog
from scheduler.core.backlog.cohort import Cohort
from scheduler.core.backlog.line import Line, Place
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.history import History
from scheduler.core.cluster.trial import Trial
from scheduler.core.cycle_state import CycleState
from scheduler.core.detail import detail
from scheduler.core.diagnosis import Diagnosis, behind
from scheduler.core.gangs.gang_placer import GangPlacer
from scheduler.core.gangs.readiness import BEYOND_MINIMUM
from scheduler.core.hints import Hints
from scheduler.core.model.columns import Mask, Scores
from scheduler.core.model.decision import Decision, Term, Verdict
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Pod
from scheduler.core.order.priority import Priorities
from scheduler.core.placement.group_placer import GroupPlacer
from scheduler.core.placement.placer import Placer
from scheduler.core.plugins.registry import PLUGINS
from scheduler.core.pre_enqueue import Gate
from scheduler.core.queues.limits import SUBMIT_LIMIT
from scheduler.core.turn import Outcome, Turns


def decide(
    cluster: Cluster,
    history: History,
    now: float,
    *,
    explain: str = "",
    only: Collection[str] = (),
    survey: bool = False,
) -> Decision:
    """Leaves the cluster as it was. `explain` names a pod to report on, and changes nothing.

    With `only`, no other waiting pod takes a turn. A `survey` reports on every queue, user and
    waiting pod, and changes nothing either.
    """
    backlog = Backlog(cluster, only or cluster.waiting)
    backlog.catch_up(history, now)
    if not (backlog.cohorts or survey):
        return Decision()
    with Trial(cluster) as trial:
        cycle = _Cycle(backlog, history, now, backlog.columns.taken, explain)
        if survey:
            cycle.survey()
        return cycle.run(trial, None)


def decide_again(
    backlog: Backlog,
    history: History,
    now: float,
    *,
    judge: int = 0,
    judged_before: float = NEVER_JUDGED,
) -> Decision:
    """It has verdicts for the pods that hold room or did, and for up to `judge` cohorts.

    Those are the ones with new or changed pods, and then those longest without a verdict, if they
    got it before `judged_before`.
    """
    backlog.catch_up(history, now)
    if not backlog.cohorts:
        return Decision()
    judged = backlog.due(judge, judged_before) | (backlog.columns.nominated & backlog.columns.taken)
    with Trial(backlog.cluster) as trial:
        cycle = _Cycle(backlog, history, now, judged)
        hints = Hints(backlog, cycle.state, cycle.diagnosis, judged)
        decision = Decision() if hints.is_done() else cycle.run(trial, hints)
        hints.end_cycle()
    return decision


class _Cycle:
    def __init__(
        self, backlog: Backlog, history: History, now: float, judged: Mask, explain: str = ""
    ) -> None:
        self._backlog = backlog
        self._history = history
        self._judged = judged
        self._asked = backlog.cluster.waiting.get(explain)
        placer = Placer(PLUGINS, backlog.cluster, now)
        self._gate = gate = Gate(backlog, placer, now)
        lenders = [name for name, pod in backlog.lenders.items() if gate.is_open_to(pod)]
        self.state = CycleState(placer, gate.tenants(), lenders, now)
        self.diagnosis = Diagnosis(self.state)
        self._decision = Decision()
        self._turns = Turns(self.state, self.diagnosis, backlog.displaced, self._decision)
        self._sleep_on: tuple[Outcome, list[Hashable] | None] | None = None  # For the last to wait.
        self._retired: set[Cohort] = set()
        self._ahead = 0  # How many groups have had their place.

    def run(self, trial: Trial, hints: Hints | None) -> Decision:
        state, columns = self.state, self._backlog.columns
        if self._asked and not self._gate.is_open_to(self._asked):
            self._explain(GroupPlacer(state.placer, Group((self._asked,))), None)
        columns.judged_at[self._judged] = state.now
        columns.no_room[self._judged] = columns.in_line[self._judged] = False
        line = Line(self._backlog, self._priorities, self._urgent, state.now)
        for place in line.turns(state.queues, hints):
            # To give a pod its place in the line, those that wait with their cohort are counted.
            goes_on = self._serve(trial, place, hints) or self._asked
            if not (goes_on and line.resume(place)) and hints:
                hints.pass_over(place.cohort.slot)
        if (self._judged & columns.no_room).any():
            verdicts = self._decision.verdicts
            hold_to_limits(state.queues, self._backlog, line.by_rank, self._judged, verdicts)
        rations = [state.preemptor.failures, *([hints.wasted] if hints else ())]
        self._decision.rationed = any(each.is_drawing or each.drawing for each in rations)
        self._decision.reserved = state.backfill.idle()
        self._decision.reserved_nodes = tuple(state.backfill.on_node)
        return self._decision

    def survey(self) -> None:
        """Before the first turn."""
        decision, queues, priorities = self._decision, self.state.queues, self._priorities
        decision.queues = tuple(map(queues.state, queues.bounds))
        decision.fair_share = self._fair_share
        decision.priorities = totals = dict[str, int]()
        for cohort in self._backlog.cohorts.values():
            assert cohort.demand
            points = priorities.points(cohort.demand.sample)
            waited_s = self._waited_s(cohort, np.array([created for created, _ in cohort.members]))
            keys = (key for _, key in cohort.members)
            found = priorities.totals(np.full(len(waited_s), points), waited_s)
            totals.update(zip(keys, found.tolist(), strict=True))

    @cached_property
    def _priorities(self) -> Priorities:
        return Priorities(self.state.cluster, self._fair_share)

    @cached_property
    def _fair_share(self) -> dict[str, float]:
        backlog, cluster = self._backlog, self.state.cluster
        users = {user for _, user in (*cluster.by_user, *backlog.by_tenant)}
        return backlog.fair_share.of(cluster.settings, self._history, users)

    @cached_property
    def _urgent(self) -> Mask:
        backlog, columns = self._backlog, self._backlog.columns
        urgent = columns.taken & (columns.nominated | columns.partial)
        urgent &= backlog.sleep.parked_until <= self.state.now
        for slot in np.flatnonzero(urgent).tolist():
            groups, _ = self._gate.enter(backlog.cohorts[slot])
            urgent[slot] = any(group.is_urgent for group in groups)
        return urgent

    def _serve(self, trial: Trial, place: Place, hints: Hints | None) -> bool:
        """Returns whether the next pod of its cohort could fare otherwise."""
        state, cohort, judged = self.state, place.cohort, bool(self._judged[place.cohort.slot])
        groups, refused = self._gate.enter(cohort, place.member)
        outcome = Outcome()
        for key, verdict in refused.items() if cohort not in self._retired else ():
            self._judge(place, [key], verdict, in_line=False)
            if hints and not cohort.gang and verdict.cause.reason == SUBMIT_LIMIT:
                hints.hold(cohort.kind)
        for group in groups:
            placer, gang, self._ahead = state.placer, group.gang, self._ahead + 1
            turn = GangPlacer(placer, group, gang) if gang else GroupPlacer(placer, group)
            if self._asked and any(pod.key == self._asked.key for pod in group.pods):
                self._explain(turn, self._ahead)
            if cohort in self._retired:
                continue
            if len(groups) > 1 and self._urgent[cohort.slot] and not group.is_urgent:
                outcome = Outcome(BEYOND_MINIMUM)
            else:
                outcome = self._turns.take(trial, turn, place.rank, judged=judged)
            lent = state.loans.has_lent(group)
            state.loans.end_turn(group)
            if outcome.verdict:
                keys = [pod.key for pod in group.pods]
                self._judge(place, keys, outcome.verdict, alone=outcome.foreseen)
            elif judged and len(group.pods) > 1:
                left = (self._decision.verdicts.get(pod.key) for pod in group.pods)
                self._note(cohort, no_room=any(each and each.no_room for each in left))
            if hints:
                self._tell(hints, cohort, group, outcome._replace(news=True) if lent else outcome)
        if not (goes_on := outcome.placed or outcome.foreseen) and self._asked:
            self._retired.add(cohort)
        return goes_on

    def _tell(self, hints: Hints, cohort: Cohort, group: Group, outcome: Outcome) -> None:
        if outcome.placed:
            return hints.placed(cohort)
        columns = self._backlog.columns
        whole = len(group.pods) == len(cohort.members) or not cohort.gang
        if outcome.holds_kind and whole:
            hints.hold(cohort.kind)
        elif whole and not (columns.watchful[cohort.slot] or columns.irregular[cohort.slot]):
            if not (self._sleep_on and self._sleep_on[0] is outcome and not cohort.gang):
                self._sleep_on = outcome, hints.topics(group)
            if (topics := self._sleep_on[1]) is not None:
                hints.put_to_sleep(cohort, topics)
        return hints.waited(group, news=outcome.news)

    def _judge(
        self,
        place: Place,
        keys: list[str],
        verdict: Verdict,
        *,
        in_line: bool = True,
        alone: bool = False,
    ) -> None:
        """Unless it is for these pods `alone`, it stands for the lone ones behind them too."""
        cohort, verdicts = place.cohort, self._decision.verdicts
        if not self._judged[cohort.slot]:
            return
        verdicts.update(dict.fromkeys(keys, verdict))
        self._note(cohort, no_room=verdict.no_room, in_line=in_line)
        if not (cohort.gang or alone):
            rest = (key for _, key in cohort.members[place.member + 1 :])
            verdicts.update(dict.fromkeys(rest, behind(keys[0], verdict)))
            if in_line and self._backlog.submitted:
                self._hold_to_submit_limit(cohort, place.member)

    def _hold_to_submit_limit(self, cohort: Cohort, member: int) -> None:
        for _, key in reversed(cohort.members[member:]):
            if (verdict := self._gate.over_limit(self.state.cluster.waiting[key])) is None:
                break
            self._decision.verdicts[key] = verdict

    def _note(self, cohort: Cohort, *, no_room: bool, in_line: bool = True) -> None:
        self._backlog.columns.no_room[cohort.slot] |= no_room
        self._backlog.columns.in_line[cohort.slot] |= in_line

    def _explain(self, turn: GroupPlacer, place: int | None) -> None:
        assert self._asked
        terms = self._terms(self._asked)
        self._decision.detail = detail(self.state, self._asked, turn, terms, place)

    def _terms(self, pod: Pod) -> list[Term]:
        cohort = self._backlog.cohort_of(pod.key)
        assert cohort.demand
        (waited_s,) = self._waited_s(cohort, np.array([pod.created])).tolist()
        return self._priorities.terms(cohort.demand.sample, waited_s)

    def _waited_s(self, cohort: Cohort, created: Scores) -> Scores:
        """For pods of it that were created at these times. A gang has one age."""
        assert cohort.head
        later = np.zeros(len(created)) if cohort.gang else created - cohort.head[0]
        return self.state.now - (float(self._backlog.columns.since[cohort.slot]) + later)
