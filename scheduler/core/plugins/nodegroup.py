"""Which nodes a queue may use, and likes, by their `volcano.sh/nodegroup-name`."""

import numpy as np

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.node_table import Mask, Scores
from scheduler.core.settings.schema import NODEGROUP, Affinity

LABEL = "volcano.sh/nodegroup-name"


def node_groups(cluster: Cluster, queue: str) -> tuple[Mask, Scores] | None:
    """The nodes allowed and their scores. None: with no plugin and no affinity, all are alike."""
    plugin, affinity = cluster.settings.plugin(NODEGROUP), cluster.tree.affinity(queue)
    if plugin is None and affinity in (None, Affinity()):
        return None
    strict = plugin is not None and plugin.arguments.strict
    ordered = plugin is not None and plugin.arguments.enable_preferred_order
    table, rules = cluster.table, affinity or Affinity()

    def judge() -> tuple[Mask, Scores]:
        groups = [node.labels.get(LABEL) for node in table.nodes]
        scores = {each: _score(each, rules, strict=strict, ordered=ordered) for each in {*groups}}
        allowed = np.array([scores[group] is not None for group in groups], np.bool_)
        return allowed, np.array([scores[group] or 0 for group in groups], np.float64)

    return table.memo(("nodegroups", rules), judge)


def _score(group: str | None, affinity: Affinity, *, strict: bool, ordered: bool) -> float | None:
    """None refuses the node."""
    wanted, shunned = affinity.node_group_affinity, affinity.node_group_anti_affinity
    if group is None:
        listed = wanted.required or wanted.preferred or shunned.required or shunned.preferred
        return None if listed or strict else 0
    if group in shunned.preferred:
        return -1
    if group in shunned.required or group not in wanted.required + wanted.preferred:
        return None
    score = 100.0 if group in wanted.required else 0.0
    if group in wanted.preferred:
        count = len(wanted.preferred)
        score += 50 * (count - wanted.preferred.index(group)) / count if ordered else 50
    return score
