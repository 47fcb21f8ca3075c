"""What `explain` reports on one pod, beyond its verdict."""

from scheduler.core.cycle_state import Board
from scheduler.core.diagnosis import for_whole_gang, known
from scheduler.core.gangs.placer import GangFit
from scheduler.core.model.decision import Detail, QueueState
from scheduler.core.model.group import Group
from scheduler.core.model.objects import Pod
from scheduler.core.order.priority import Term
from scheduler.core.placement import no_fit as shortfall
from scheduler.core.plugins.filters import Bar
from scheduler.core.preemption.backfill import Backfill, start_of
from scheduler.core.preemption.victims import Victims


def detail(board: Board, pod: Pod, group: Group, terms: list[Term], place: int | None) -> Detail:
    """As things stand at the group's turn. `place` is None if it has no place in the line."""
    queues = board.queues
    if pod.queue not in queues.bounds:
        return Detail(terms, place)
    table = board.placer.table
    kept = [
        Bar(f"kept for {each.holder.key}", table.only([node]))
        for node, each in board.backfill.in_the_way(pod)
    ]
    causes = list(board.limits(group.least))
    if excess := queues.excess(group.least):
        causes.append(queues.describe(group.least, excess))
    fit = GangFit(board.placer, group, group.gang) if group.gang else None
    hopeful = fit.for_reservation() if fit else group
    # With victims of its own, so that asking leaves no trace in what the cycle has cached.
    victims = Victims(board.cluster, queues, board.now)
    with board.cluster.trial():
        backfill = Backfill(board.placer, queues, victims, board.now)
        plan = backfill.forecast(hopeful, table.everywhere) if place and hopeful else None
    return Detail(
        terms,
        place,
        shortfall.node_verdicts(board.placer, pod, kept),
        tuple(
            QueueState(
                name,
                queues.bounds[name],
                dict(queues.used(name)),
                queues.dominant_share(name),
            )
            for name in queues.tree.paths[pod.queue]
        ),
        tuple(for_whole_gang(group, cause) for cause in causes),
        known(start_of(plan)) if plan else None,
        fit.room.by_hypernode() if fit else (),
    )
