"""Why no node takes a pod: in one line, and node by node."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scheduler.core.cluster.node_table import Mask
from scheduler.core.model.amounts import PODS, describe, spell
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.placement.placer import Placer
from scheduler.core.plugins.filters import Bar, passing

_CAUSES_SHOWN = 6


class NodeVerdict(NamedTuple):
    node: str
    barred_by: tuple[str, ...]  # Other than by amounts.
    short: Mapping[str, int]
    score: float


def never_fits(placer: Placer, pod: Pod) -> Cause:
    """For a pod that no node would take even if it were empty."""
    table = placer.table
    if not table.nodes:
        return Cause("NoMatchingNode", "the cluster has no nodes", "add a node")
    bars = list(placer.fixed_bars(pod))
    matching = passing(table, bars)
    if not matching.any():
        remedy = "change the pod's selectors or tolerations, or the nodes"
        return Cause("NoMatchingNode", _tally(placer, bars), remedy)
    for resource, amount in sorted(pod.requests.items()):
        if (most := int(table.allocatable(resource)[matching].max())) < amount:
            asked = f"it asks for {spell(resource, amount)} {resource}"
            remedy = f"ask for at most {spell(resource, most)} {resource}, or add a larger node"
            message = f"{asked}, and the most on a node that it may use is {spell(resource, most)}"
            if not most:
                message = f"{asked}, and no node that it may use has any"
                remedy = f"add a node that offers {resource}"
            if not matching.all():
                message += f"; others: {_counts(placer, bars)}"
            return Cause("NoNodeLargeEnough", f"no node is large enough: {message}", remedy)
    message = f"no node is large enough: none has all of {describe(pod.requests)}"
    return Cause("NoNodeLargeEnough", message, "ask for less, or add a larger node")


def does_not_fit(placer: Placer, pod: Pod) -> Cause:
    table = placer.table
    fixed, changing = list(placer.fixed_bars(pod)), list(placer.changing_bars(pod))
    matching = passing(table, fixed)
    bars = fixed + sorted((b._replace(nodes=b.nodes & matching) for b in changing), key=_cause)
    only_room = placer.suitable(pod) & passing(table, (b for b in changing if not b.resource))
    remedy = "relax the pod's ports, affinity, spread or volumes, or end the pods in their way"
    if only_room.any():
        lack = np.max([1 - table.free(r) / amount for r, amount in pod.requests.items()], axis=0)
        row = int(np.where(only_room, lack, np.inf).argmin())
        short = _short(placer, pod, row)
        remedy = f"free {describe(short)} on {table.names[row]}" if short else "add nodes"
        if short and PODS not in short and all(pod.requests[r] > n for r, n in short.items()):
            remedy += ", or ask for that much less"
    return Cause("Resources", _tally(placer, bars), remedy)


def node_verdicts(placer: Placer, pod: Pod, more: list[Bar]) -> tuple[NodeVerdict, ...]:
    """Nearest to fitting first."""
    bars = [*placer.fixed_bars(pod), *placer.changing_bars(pod), *more]
    scores = placer.scorer.total(pod)
    verdicts = [
        NodeVerdict(
            name,
            tuple(sorted({bar.cause for bar in bars if bar.nodes[row] and not bar.resource})),
            _short(placer, pod, row),
            float(scores[row]),
        )
        for row, name in enumerate(placer.table.names)
    ]

    def distance(verdict: NodeVerdict) -> tuple[float, ...]:
        lack = max((n / pod.requests[r] for r, n in verdict.short.items()), default=0)
        return len(verdict.barred_by), lack, -verdict.score

    return tuple(sorted(verdicts, key=distance))


def _cause(bar: Bar) -> str:
    return bar.cause


def _short(placer: Placer, pod: Pod, row: int) -> dict[str, int]:
    short = {r: amount - int(placer.table.free(r)[row]) for r, amount in pod.requests.items()}
    return {resource: amount for resource, amount in short.items() if amount > 0}


def _tally(placer: Placer, bars: list[Bar]) -> str:
    return f"0 of {len(placer.table.nodes)} nodes fit: {_counts(placer, bars)}"


def _counts(placer: Placer, bars: list[Bar]) -> str:
    by_cause: dict[str, Mask] = {}
    for bar in bars:
        by_cause[bar.cause] = by_cause.get(bar.cause, ~placer.table.everywhere) | bar.nodes
    counts = sorted((-int(nodes.sum()), cause) for cause, nodes in by_cause.items() if nodes.any())
    return ", ".join(f"{cause} ({-count})" for count, cause in counts[:_CAUSES_SHOWN])
