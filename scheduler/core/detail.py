"""What `explain` reports on one pod, beyond its verdict."""

from scheduler.core.cluster.trial import Trial
from scheduler.core.cycle_state import CycleState
from scheduler.core.model.decision import Detail, Term
from scheduler.core.model.objects import Pod
from scheduler.core.model.times import known
from scheduler.core.placement.group_placer import GroupPlacer
from scheduler.core.placement.no_fit import node_verdicts
from scheduler.core.plugins.api import Rejection
from scheduler.core.queues.limits import limits


def detail(
    state: CycleState, pod: Pod, turn: GroupPlacer, terms: list[Term], place: int | None
) -> Detail:
    """As things stand at the group's turn. `place` is None if it has no place in the line."""
    queues, table, group = state.queues, state.placer.table, turn.group
    if pod.queue not in queues.bounds:
        return Detail(terms, place)
    kept = [
        Rejection(f"kept for {each.holder.key}", table.only([node]))
        for node, each in state.backfill.in_the_way(pod)
    ]
    causes = list(limits(queues, group.least))
    if excess := queues.excess(group.least):
        causes.append(queues.describe(group.least, excess))
    hopeful = turn.for_reservation() if place else None
    with Trial(state.cluster) as trial:
        plan = state.backfill.forecast(trial, hopeful, table.everywhere) if hopeful else None
    return Detail(
        terms,
        place,
        node_verdicts(state.placer, pod, kept),
        tuple(map(queues.state, queues.tree.paths[pod.queue])),
        tuple(map(group.for_all, causes)),
        known(plan.start) if plan else None,
        turn.by_hypernode(),
    )
