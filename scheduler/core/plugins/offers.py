"""Lent resources are spent only while the node's agent stands by its offer."""

from collections.abc import Hashable, Iterator
from functools import cached_property

from scheduler.core.model.grouping import grouped
from scheduler.core.model.objects import Pod
from scheduler.core.plugins.api import Filter, Rejection

_EXPIRED, _HELD = "the agent's Lease has expired", "the agent has stopped batch placement"


class Offers(Filter):
    def reads(self, pod: Pod) -> Hashable:
        return frozenset(pod.requests) if self._closed else None

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        for (resource, why), nodes in self._closed.items():
            if resource in pod.requests:
                yield Rejection(why, self.table.only(nodes))

    @cached_property
    def _closed(self) -> dict[tuple[str, str], list[str]]:
        return grouped(
            ((resource, _EXPIRED if offer.expires <= self.now else _HELD), offer.node)
            for offer in self.cluster.offers.values()
            for resource in (offer.resources if offer.expires <= self.now else offer.held)
        )
