"""Which targets are one machine. No label settles that, so their counters are compared too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from slackwater.backtest.targets import Target

NODE_LABELS = ("node", "kubernetes_node", "node_name", "kubernetes_io_hostname")
_CLUSTER_LABELS = ("cluster", "cluster_name", "k8s_cluster", "kubernetes_cluster")


@dataclass(eq=False)
class Node:
    name: str
    targets: list[Target]

    @property
    def is_scraped_twice(self) -> bool:
        return any(_counters_agree(*pair) for pair in combinations(self.targets, 2))


def group_targets(targets: Iterable[Target]) -> list[Node]:
    nodes: list[Node] = []
    by_name: defaultdict[str, list[Node]] = defaultdict(list)
    by_host: defaultdict[str, list[Node]] = defaultdict(list)
    by_hostname: defaultdict[str, list[Node]] = defaultdict(list)
    for target in sorted(targets, key=lambda each: (each.first_s, *each.labels.items())):
        name, host = _name(target), target.labels.get("instance", "").rsplit(":", 1)[0]
        # An address alone proves nothing, since the next node may be given it.
        # Nor does a host name within one job, since cloned machines may share it.
        job, namesakes = target.labels.get("job"), by_hostname[_hostname(target) or name]
        others = [n for n in namesakes if all(t.labels.get("job") != job for t in n.targets)]
        twins = (
            n
            for n in (*by_host[host], *others)
            if any(_counters_agree(target, t) for t in n.targets)
        )
        for node in (*by_name[name], *twins):
            if not any(_differ(target, other) for other in node.targets):
                node.targets.append(target)
                break
        else:
            nodes.append(node := Node(name, [target]))
        for known in (by_name[name], by_host[host], namesakes):
            if node not in known:
                known.append(node)
    for name, known in by_name.items():
        _tell_apart([node for node in known if node.name == name])
    return nodes


def _hostname(target: Target) -> str:
    name = target.hostname
    return "" if name == target.labels.get("pod") or name.partition(".")[0] == "localhost" else name


def _name(target: Target) -> str:
    labels = target.labels
    names = (*map(labels.get, NODE_LABELS), _hostname(target), labels.get("instance"))
    return next(filter(None, names), "unnamed")


def _differ(one: Target, other: Target) -> bool:
    clusters = ({one.labels.get(name), other.labels.get(name)} for name in _CLUSTER_LABELS)
    return any(len(both - {None}) > 1 for both in clusters) or _counters_agree(one, other) is False


def _counters_agree(one: Target, other: Target) -> bool | None:
    """None: they were not scraped side by side. A handover shows at one time at the most."""
    if one.last_s < other.first_s or other.last_s < one.first_s:
        return None
    times_s, mine, theirs = np.intersect1d(one.idle[:, 0], other.idle[:, 0], True, True)
    if len(times_s) < 2:
        return None
    # One CPU's counter gains a second each second at the most.
    apart_s = np.abs(one.idle[mine, 1] - other.idle[theirs, 1])
    return bool(np.mean(apart_s <= 1.5 * max(one.interval_s, other.interval_s)) >= 0.5)


def _tell_apart(namesakes: Sequence[Node]) -> None:
    """By the one label that does so best."""
    if len(namesakes) < 2:
        return
    labels = [node.targets[0].labels for node in namesakes]
    names = [*_CLUSTER_LABELS, *sorted({name for each in labels for name in each})]
    best = max(names, key=lambda name: len({each.get(name) for each in labels}))
    for node, each in zip(namesakes, labels, strict=True):
        node.name += f" ({best}={each.get(best, '')})"
