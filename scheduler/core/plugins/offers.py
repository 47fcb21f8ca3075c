"""Lent resources are spent only while the node's agent stands by its offer."""

import math
from collections.abc import Hashable, Iterator, Sequence

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.columns import Mask
from scheduler.core.model.objects import Pod
from scheduler.core.model.offers import Offer
from scheduler.core.plugins.api import Filter, Rejection

_EXPIRED, _HELD = "the agent's Lease has expired", "the agent has stopped batch placement"


class Offers(Filter):
    def __init__(self, cluster: Cluster, now: float) -> None:
        super().__init__(cluster, now)
        self._closed: dict[str, tuple[Mask, Mask]] = {}  # By resource.

    def reads(self, pod: Pod) -> Hashable:
        return self._lent(pod) or None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        for resource in self._lent(pod):
            if resource not in self._closed:
                self._closed[resource] = closed(self.cluster, resource, self.now)
            expired, held = self._closed[resource]
            yield Rejection(_EXPIRED, expired)
            yield Rejection(_HELD, held)

    def _lent(self, pod: Pod) -> tuple[str, ...]:
        return tuple(name for name, _ in pod.size if name in self.cluster.offered.resources)


def closed(cluster: Cluster, resource: str, now: float) -> tuple[Mask, Mask]:
    """The nodes whose offer of it has expired, and those whose agent has stopped placement."""

    def expires(offers: Sequence[Offer]) -> float:
        return min((o.expires for o in offers if resource in o.resources), default=math.inf)

    def held_until(offers: Sequence[Offer]) -> float:
        return max((o.expires for o in offers if resource in o.held), default=-math.inf)

    column, table = cluster.offered.column, cluster.table
    expired = column(table, ("expires", resource), expires) <= now
    return expired, column(table, ("held", resource), held_until) > now
