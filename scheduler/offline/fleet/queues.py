"""Each queue: what it holds and waits for, against its guarantee, share and ceiling."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kube.fields import Json
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.amounts import CPU, MEMORY, PODS, Amounts, add
from scheduler.core.model.decision import Decision, QueueState
from scheduler.core.queues.status import queue_faults
from scheduler.core.settings.queue_tree import QueueTree
from scheduler.core.settings.schema import ROOT


@dataclass
class _Waiting:
    requests: dict[str, int] = field(default_factory=dict)
    reasons: Counter[str] = field(default_factory=Counter)  # In pods. Those that fit have none.


def queues(cluster: Cluster, decision: Decision) -> list[Json]:
    """Each before its children, whose figures it includes. Those that take no pods come last."""
    tree, faults, waiting = cluster.tree, queue_faults(cluster), _waiting(cluster, decision)
    states = {each.name: each for each in decision.queues}
    unusable = sorted({*tree.faults, *waiting, *cluster.by_queue} - tree.specs.keys())
    rows = []
    for name in (*_top_down(tree, ROOT), *unusable):
        spec, state, asked = tree.specs.get(name), states.get(name), waiting.get(name, _Waiting())
        used = state.used if state else cluster.by_queue.get(name, {})
        if spec:
            closed = any(tree.specs[each].state == "Closed" for each in tree.paths[name])
            word, message = "closed" if closed else "open", faults.get(name, "")
        else:
            word = "invalid" if name in faults else "missing"
            message = faults.get(name, f"pods name the queue {name}, which does not exist")
        rows.append(
            {
                "name": name,
                "parent": spec.parent if spec and name != ROOT else None,
                "state": word,
                "message": message,
                "weight": spec.weight if spec else None,
                "pods": {"running": used.get(PODS, 0), "waiting": asked.requests.get(PODS, 0)},
                "reasons": dict(sorted(asked.reasons.items(), key=lambda n: (-n[1], n[0]))),
                "dominantShare": state.dominant_share if state else None,
                "resources": {
                    resource: _figures(resource, used, asked.requests, state)
                    for resource in _resources(cluster, name, (*used, *asked.requests))
                },
            }
        )
    return rows


def _waiting(cluster: Cluster, decision: Decision) -> dict[str, _Waiting]:
    own: dict[str, _Waiting] = {}
    for key, pod in cluster.waiting.items():
        if pod.queue not in own:
            own[pod.queue] = _Waiting()
        add(own[pod.queue].requests, pod.requests)
        if verdict := decision.verdicts.get(key):
            own[pod.queue].reasons[verdict.cause.reason] += 1
    totals: dict[str, _Waiting] = {}
    for queue, part in own.items():
        for name in cluster.tree.paths.get(queue, (queue,)):
            add(totals.setdefault(name, _Waiting()).requests, part.requests)
            totals[name].reasons += part.reasons
    return totals


def _top_down(tree: QueueTree, name: str) -> Iterator[str]:
    yield name
    for child in sorted(tree.children[name]):
        yield from _top_down(tree, child)


def _resources(cluster: Cluster, queue: str, requested: Iterable[str]) -> list[str]:
    """Those that its pods request or its settings name, and in any case those that are lent."""
    spec, lent = cluster.tree.specs.get(queue), cluster.settings.lent_of.keys() & cluster.pool
    parts = (spec.guarantee, spec.deserved, spec.capability) if spec else ()
    named = {r for part in parts for r in (*part.fixed, *part.fractions)}
    return sorted(({*requested} - {PODS}) | named | (lent or {CPU, MEMORY}))


def _figures(resource: str, used: Amounts, asked: Amounts, state: QueueState | None) -> Json:
    return {
        "used": used.get(resource, 0),
        "waiting": asked.get(resource, 0),
        "guarantee": state.bounds.guarantee.get(resource) if state and state.name != ROOT else None,
        "share": state.bounds.share.get(resource, 0) if state else None,
        "ceiling": state.bounds.ceiling.get(resource) if state else None,
    }
