"""The order in which waiting groups get their turn."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise

from scheduler.core.model.group import Group, Rank
from scheduler.core.queues.quota import Queues
from scheduler.core.settings.schema import ROOT


def turns(ranks: Mapping[Group, Rank], queues: Queues, *, by_share: bool) -> Iterator[Group]:
    """Lazy, because each placement changes which queue is served least."""

    def order(group: Group) -> tuple[int, int, float, str]:
        return -ranks[group][0], -ranks[group][1], group.first.created, group.first.key

    lines: dict[str, deque[Group]] = {}
    for group in sorted(ranks, key=order):
        # Pods have died for this one, so nobody else may take their room. Nor may anyone get
        # ahead of a gang that is partly bound, or two such gangs could block each other.
        if group.unfinished or any(pod.nominated for pod in group.pods):
            yield group
        else:
            lines.setdefault(group.first.queue if by_share else ROOT, deque()).append(group)
    yield from _least_served_first(lines, queues)


def _least_served_first(lines: dict[str, deque[Group]], queues: Queues) -> Iterator[Group]:
    tree = queues.tree
    branches: dict[str, set[str]] = {}  # Of each queue, the children in which someone waits.
    for path in (tree.paths[name] for name in lines):
        for child, parent in pairwise(path):
            branches.setdefault(parent, set()).add(child)
    standing: dict[str, tuple[int, float, str]] = {}
    while len(lines) > 1:
        name = ROOT
        while name not in lines:
            for child in branches[name] - standing.keys():
                standing[child] = (-tree.specs[child].priority, queues.load(child), child)
            name = min(branches[name], key=standing.__getitem__)
        yield lines[name].popleft()
        if not lines[name]:
            del lines[name]
        for child, parent in pairwise(tree.paths[name]):
            del standing[child]
            if child not in lines and not branches.get(child):
                branches[parent].discard(child)
    for line in lines.values():
        yield from line
