"""Why no node takes a pod: in one line, and node by node."""

import numpy as np

from scheduler.core.model.amounts import PODS, describe, spell
from scheduler.core.model.columns import Mask
from scheduler.core.model.decision import NodeVerdict
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.placement.placer import Placer
from scheduler.core.plugins.api import Rejection, passing

_CAUSES_SHOWN = 6


def never_fits(placer: Placer, pod: Pod) -> Cause:
    """For a pod that no node would take even if it were empty."""
    table = placer.table
    if not table.nodes:
        return Cause("NoMatchingNode", "the cluster has no nodes", "add a node")
    rejections = list(placer.fixed_rejections(pod))
    matching = passing(table, rejections)
    if not matching.any():
        remedy = "change the pod's selectors or tolerations, or the nodes"
        return Cause("NoMatchingNode", _tally(placer, rejections), remedy)
    for resource, amount in pod.size:
        if (most := int(table.allocatable[resource][matching].max())) < amount:
            asked = f"it asks for {spell(resource, amount)} {resource}"
            remedy = f"ask for at most {spell(resource, most)} {resource}, or add a larger node"
            message = f"{asked}, and the most on a node that it may use is {spell(resource, most)}"
            if not most:
                message = f"{asked}, and no node that it may use has any"
                remedy = f"add a node that offers {resource}"
            if not matching.all():
                message += f"; others: {_counts(placer, rejections)}"
            return Cause("NoNodeLargeEnough", f"no node is large enough: {message}", remedy)
    message = f"no node is large enough: none has all of {describe(pod.requests)}"
    return Cause("NoNodeLargeEnough", message, "ask for less, or add a larger node")


def does_not_fit(placer: Placer, pod: Pod) -> Cause:
    table = placer.table
    fixed, changing = list(placer.fixed_rejections(pod)), list(placer.changing_rejections(pod))
    matching = passing(table, fixed)
    rejections = fixed + [each._replace(nodes=each.nodes & matching) for each in changing]
    only_room = placer.suitable(pod) & passing(table, (r for r in changing if not r.resource))
    remedy = "relax the pod's ports, affinity, spread or volumes, or end the pods in their way"
    if only_room.any():
        row = int(np.where(only_room, table.headroom(pod.requests), -np.inf).argmax())
        short = placer.table.short(pod.requests, row)
        remedy = f"free {describe(short)} on {table.names[row]}" if short else "add nodes"
        if short and PODS not in short and all(pod.requests[r] > n for r, n in short.items()):
            remedy += ", or ask for that much less"
    return Cause("Resources", _tally(placer, rejections), remedy)


def node_verdicts(placer: Placer, pod: Pod, more: list[Rejection]) -> tuple[NodeVerdict, ...]:
    """Nearest to fitting first."""
    rejections = [*placer.fixed_rejections(pod), *placer.changing_rejections(pod), *more]
    scores = placer.scores(pod)
    verdicts = [
        NodeVerdict(
            name,
            tuple(sorted({r.why for r in rejections if r.nodes[row] and not r.resource})),
            placer.table.short(pod.requests, row),
            float(scores[row]),
        )
        for row, name in enumerate(placer.table.names)
    ]

    def distance(verdict: NodeVerdict) -> tuple[float, ...]:
        lack = max((n / pod.requests[r] for r, n in verdict.short.items()), default=0)
        return len(verdict.rejected_by), lack, -verdict.score

    return tuple(sorted(verdicts, key=distance))


def _tally(placer: Placer, rejections: list[Rejection]) -> str:
    return f"0 of {len(placer.table.nodes)} nodes fit: {_counts(placer, rejections)}"


def _counts(placer: Placer, rejections: list[Rejection]) -> str:
    by_cause: dict[str, Mask] = {}
    for each in rejections:
        by_cause[each.why] = by_cause.get(each.why, ~placer.table.everywhere) | each.nodes
    counts = sorted((-int(nodes.sum()), cause) for cause, nodes in by_cause.items() if nodes.any())
    return ", ".join(f"{cause} ({-count})" for count, cause in counts[:_CAUSES_SHOWN])
