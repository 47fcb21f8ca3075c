"""Slurm's multifactor priority."""

from collections.abc import Mapping

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.amounts import CPU, Amounts
from scheduler.core.model.decision import Term
from scheduler.core.model.group import Group
from scheduler.core.order.fair_tree import fair_share
from scheduler.core.plugins.nodegroup import node_groups

HIGHEST = 2**32 - 1


def total(terms: list[Term]) -> int:
    """Truncated once, after the sum. The margin keeps 0.29 * 100 from becoming 28."""
    return min(max(int(sum(term.weight * term.factor for term in terms) + 1e-9), 1), HIGHEST)


class Priorities:
    def __init__(self, cluster: Cluster, usage: Mapping[str, float]) -> None:
        self._cluster = cluster
        self._settings = settings = cluster.settings
        self._top_qos = max(qos.priority for qos in settings.qos_by_name.values()) or 1
        self._top_queue = max(queue.priority for queue in cluster.tree.specs.values()) or 1
        self._top_user = max((user.priority for user in settings.users), default=0) or 1
        self._totals: dict[tuple[str, str], float] = {}
        present = {user for _, user in cluster.by_user} | {p.user for p in cluster.waiting.values()}
        self._fair_share = fair_share(settings, usage, present)

    def terms(self, group: Group, waited_s: float) -> list[Term]:
        """Those with a weight."""
        settings, pod = self._settings, group.first
        weights, user = settings.priority.weights, settings.user_by_name.get(pod.user)
        queue = self._cluster.tree.specs.get(pod.queue)
        terms: list[tuple[str, float, float]] = [
            ("age", weights.age, min(max(waited_s, 0) / settings.priority.max_age, 1)),
            ("fair share", weights.fair_share, self._fair_share.get(pod.user, 0)),
            ("queue", weights.queue, queue.priority / self._top_queue if queue else 0),
            ("QOS", weights.qos, settings.qos_by_name[pod.qos].priority / self._top_qos),
            ("user", weights.user, user.priority / self._top_user if user else 0),
            ("nice", -pod.nice, 1),
        ]
        if weights.job_size or weights.resources:
            asked = group.whole.requests
            terms.insert(2, ("job size", weights.job_size, self._size(group, asked)))
            for resource, weight in weights.resources.items():
                whole = self._total(pod.queue if queue else "", resource)
                part = min(asked.get(resource, 0) / whole, 1) if whole else 0
                terms.append((resource, weight, part))
        return [Term(name, weight, factor) for name, weight, factor in terms if weight]

    def _total(self, queue: str, resource: str) -> float:
        """On the nodes that the queue may use."""
        if (queue, resource) not in self._totals:
            column = self._cluster.table.allocatable[resource]
            groups = node_groups(self._cluster, queue) if queue else None
            chosen = column[groups[0]] if groups else column
            self._totals[queue, resource] = float(chosen.sum(dtype=float))
        return self._totals[queue, resource]

    def _size(self, group: Group, asked: Amounts) -> float:
        """Each pod counts as one node. Memory plays no part."""
        priority = self._settings.priority
        nodes = len(group.pods) / (len(self._cluster.nodes) or 1)
        cpus = sum(asked.get(name, 0) for name in self._settings.cpus) / (self._total("", CPU) or 1)
        if priority.size_relative_to_time:
            limit_s = group.first.time_limit_s
            size = max(cpus, nodes) / (limit_s / 60) if limit_s else 0
        else:
            size = (nodes + cpus) / 2
        return 1 - min(size, 1) if priority.favor_small else min(size, 1)
