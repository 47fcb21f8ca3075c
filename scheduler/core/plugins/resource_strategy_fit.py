"""How much a pod likes each node. The scores are added, and none of them bars a node."""

import numpy as np

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.node_table import Scores
from scheduler.core.model.amounts import PODS
from scheduler.core.model.objects import Pod, Strategy
from scheduler.core.plugins.filters import in_any, untolerated
from scheduler.core.plugins.nodegroup import node_groups
from scheduler.core.settings.schema import FIT, Arguments, Rule

# kube-scheduler weighs these two and three times as much as fit, which here spans 1000.
PREFERRED_AFFINITY = 2000
SOFT_TAINT = 3000


def wildcard_prefix(pattern: str) -> str | None:
    """None unless the pattern is a prefix and then one `*`."""
    prefix = pattern[:-1]
    if not prefix or "*" in prefix or not pattern.endswith("*"):
        return None
    # No name has two slashes, so `vendor/gpu/*` can only mean the family `vendor/gpu...`.
    return prefix.removesuffix("/") if prefix.count("/") > 1 else prefix


class Scorer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        settings = cluster.settings
        plugin = settings.plugin(FIT)
        arguments = plugin.arguments if plugin else _DEFAULTS
        weight = arguments.resource_strategy_fit_weight
        self._weight = 10 if weight < 0 else weight
        self._rules = arguments.resources or dict.fromkeys(settings.cpus + settings.memories, _EVEN)
        self._sra = arguments.sra
        self._strategies: dict[str, Strategy | None] = {}
        self._avoidance: Scores | None = None

    def total(self, pod: Pod) -> Scores:
        scores = self.fit(pod)
        for part in self.others(pod).values():
            scores += part
        return scores

    def strategy(self, resource: str) -> Strategy | None:
        """The rule with its name, or else the one with the longest matching prefix."""
        if resource not in self._strategies:
            prefixed = [
                (len(prefix), pattern)
                for pattern in self._rules
                if (prefix := wildcard_prefix(pattern)) and resource.startswith(prefix)
            ]
            rule = self._rules.get(resource) or (prefixed and self._rules[max(prefixed)[1]])
            self._strategies[resource] = (
                Strategy(rule.type == "MostAllocated", max(rule.weight, 1)) if rule else None
            )
        return self._strategies[resource]

    def fit(self, pod: Pod) -> Scores:
        table = self._cluster.table
        lookup = self.strategy if pod.strategies is None else dict(pod.strategies).get
        scores, fits, weights = np.zeros(len(table.nodes)), table.everywhere, 0
        for resource, amount in sorted(pod.requests.items()):
            if resource != PODS and (strategy := lookup(resource)):
                allocatable, left = table.allocatable(resource), table.free(resource) - amount
                absent = allocatable == 0
                idle = left / np.maximum(allocatable, 1)
                part = 1 - idle if strategy.packs else idle
                part[absent] = 0
                scores += strategy.weight * part
                fits = fits & ((left >= 0) | absent)
                weights += strategy.weight
        scores *= fits
        scores *= 100 * self._weight / (weights or 1)
        return scores

    def others(self, pod: Pod) -> dict[str, Scores]:
        table, rules, found = self._cluster.table, pod.node_rules, {}
        sra = self._sra
        if sra.enable and sra.weight and pod.requests.keys().isdisjoint(sra.resources):
            found["sra"] = self._avoid_scarce()
            for resource in pod.requests:
                found["sra"] = found["sra"] * (table.allocatable(resource) > 0)
        if groups := node_groups(self._cluster, pod.queue):
            found["nodegroup"] = groups[1]
        if total := sum(weight for weight, _ in rules.preferred):
            liked = np.sum([w * in_any(table, (term,)) for w, term in rules.preferred], axis=0)
            found["affinity"] = PREFERRED_AFFINITY * liked / total
        if soft := [nodes for _, nodes in untolerated(table, rules, "PreferNoSchedule")]:
            found["taints"] = -SOFT_TAINT * np.sum(soft, axis=0, dtype=float)
        return found

    def _avoid_scarce(self) -> Scores:
        if self._avoidance is None:
            table, sra = self._cluster.table, self._sra
            given = {name: sra.resource_weight.get(name, 1) for name in sra.resources}
            weights = {name: 1 if weight < 0 else weight for name, weight in given.items()}
            lacking = np.zeros(len(table.nodes))
            for name, weight in weights.items():
                lacking += weight * (table.allocatable(name) == 0)
            self._avoidance = 100 * sra.weight * lacking / (sum(weights.values()) or 1)
        return self._avoidance


_DEFAULTS = Arguments()
_EVEN = Rule()
