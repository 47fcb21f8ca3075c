"""Topology spread constraints with DoNotSchedule."""

from collections.abc import Hashable, Iterator

import numpy as np

from scheduler.core.model.objects import Pod
from scheduler.core.plugins.api import Filter, LiftedBy, Rejection, passing
from scheduler.core.plugins.node_affinity import NodeAffinity
from scheduler.core.plugins.taints import TaintToleration


class TopologySpread(Filter):
    lifted_by = LiftedBy.PODS_COMING_OR_LEAVING

    def reads(self, pod: Pod) -> Hashable:
        return (spread, pod.node_rules, pod.identity) if (spread := pod.peer_rules.spread) else None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        cluster, table, spreads = self.cluster, self.table, pod.peer_rules.spread
        labelled = np.all([table.domains(each.topology_key) > 0 for each in spreads], axis=0)
        for spread in spreads:
            eligible, domains = labelled, table.domains(spread.topology_key)
            if spread.honour_affinity:
                eligible = eligible & passing(table, NodeAffinity(cluster, self.now).filter(pod))
            if spread.honour_taints:
                eligible = eligible & passing(table, TaintToleration(cluster, self.now).filter(pod))
            counts = np.bincount(domains, cluster.peers(spread.peers) * eligible)
            present = np.flatnonzero(np.bincount(domains[eligible]))
            least = counts[present].min() if len(present) >= max(spread.min_domains, 1) else 0
            after = counts[domains] + cluster.is_among(pod, spread.peers)
            skewed = (domains == 0) | (after - least > spread.max_skew)
            yield Rejection(f"topology spread over {spread.topology_key}", skewed)
