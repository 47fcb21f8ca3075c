"""Which nodes a queue may use, and likes, by their `volcano.sh/nodegroup-name`."""

from collections.abc import Hashable, Iterator

import numpy as np

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.columns import Mask, Scores
from scheduler.core.model.objects import Pod
from scheduler.core.plugins.api import Filter, Rejection, Scorer
from scheduler.core.settings.queue_tree import QueueTree
from scheduler.core.settings.schema import Affinity, Settings
from scheduler.core.settings.values import Section

NAME, LABEL = "nodegroup", "volcano.sh/nodegroup-name"


class Arguments(Section):
    strict: bool = True
    enable_preferred_order: bool = False


class NodeGroup(Filter, Scorer):
    configured_as = (NAME, Arguments)

    def reads(self, pod: Pod) -> Hashable:
        return pod.queue

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if groups := node_groups(self.cluster, pod.queue):
            yield Rejection(f"outside the node groups of queue {pod.queue}", ~groups[0])

    def score(self, pod: Pod) -> Scores | float:
        return groups[1] if (groups := node_groups(self.cluster, pod.queue)) else 0

    @classmethod
    def warnings(cls, settings: Settings) -> Iterator[str]:
        arguments, tree = settings.arguments(Arguments), QueueTree(settings, {})
        for name in tree.leaves:
            affinity = _affinity(settings, tree, name)
            if arguments and arguments.strict and affinity is None:
                yield f"queues: {name} can run nowhere: it has no affinity, and nodegroup is strict"
            elif affinity and affinity.node_group_anti_affinity.required:
                wanted = affinity.node_group_affinity
                if not (wanted.required or wanted.preferred):
                    yield f"queues: {name} bars some node groups, but has affinity for none"


def node_groups(cluster: Cluster, queue: str) -> tuple[Mask, Scores] | None:
    """The nodes allowed and their scores. None: with no plugin and no affinity, all are alike."""
    settings, table = cluster.settings, cluster.table
    given, affinity = settings.arguments(Arguments), _affinity(settings, cluster.tree, queue)
    if given is None and (affinity is None or affinity == Affinity()):
        return None

    def judge() -> tuple[Mask, Scores]:
        groups = [node.labels.get(LABEL) for node in table.nodes]
        rules, arguments = affinity or Affinity(), given or Arguments(strict=False)
        scores = {each: _score(each, rules, arguments) for each in {*groups}}
        allowed = np.array([scores[group] is not None for group in groups], np.bool_)
        return allowed, np.array([scores[group] or 0 for group in groups], np.float64)

    return table.memo((NAME, affinity), judge)


def _affinity(settings: Settings, tree: QueueTree, queue: str) -> Affinity | None:
    """The whole of the nearest one; nothing is merged."""
    inherits = all(each.enable_hierarchy for each in settings.plugins if each.name == NAME)
    path = tree.paths[queue] if inherits else (queue,)
    return next((found for each in path if (found := tree.specs[each].affinity)), None)


def _score(group: str | None, affinity: Affinity, arguments: Arguments) -> float | None:
    """None refuses the node."""
    wanted, shunned = affinity.node_group_affinity, affinity.node_group_anti_affinity
    if group is None:
        listed = wanted.required or wanted.preferred or shunned.required or shunned.preferred
        return None if listed or arguments.strict else 0
    if group in shunned.preferred:
        return -1
    if group in shunned.required or group not in wanted.required + wanted.preferred:
        return None
    score = 100.0 if group in wanted.required else 0.0
    if group in wanted.preferred:
        count, ordered = len(wanted.preferred), arguments.enable_preferred_order
        score += 50 * (count - wanted.preferred.index(group)) / count if ordered else 50
    return score
