"""Keeps the pods of a gang close. It scores by the gang, and so the gang's placer calls it."""

from collections.abc import Iterable

import numpy as np

from scheduler.core.cluster.topology import Domain, Topology
from scheduler.core.model.columns import Scores
from scheduler.core.plugins.api import Plugin
from scheduler.core.settings.values import Count, Section


class Arguments(Section):
    weight: Count = 1


class NetworkTopologyAware(Plugin):
    configured_as = ("network-topology-aware", Arguments)


class Nearness:
    """Each node's score for being close to the pods of a gang that are placed so far."""

    def __init__(self, topology: Topology, rows: Iterable[int], weight: int) -> None:
        self.scores: Scores = np.zeros(len(topology.holding))
        self._topology = topology
        self._weight = weight
        self._entered: set[Domain] = set()
        for row in rows:
            self.add(row)

    def add(self, row: int) -> None:
        for domain in self._topology.holding[row]:
            if domain not in self._entered:
                self._entered.add(domain)
                score = self._weight * self._topology.closeness(domain)
                self.scores[domain.rows] = np.maximum(self.scores[domain.rows], score)
