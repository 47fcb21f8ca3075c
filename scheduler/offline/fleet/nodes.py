"""Each node: what it lends, what that is used for, and how its online work fares."""

from collections.abc import Iterable
from typing import Any

from kube.fields import BadField, Fields, Json, object_key
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.amounts import CPU, MEMORY
from scheduler.core.model.offers import Offer
from scheduler.core.model.times import moment
from scheduler.objects.health import UNKNOWN, WAITS, Health, parse_health

_MARKS = {
    "node.kubernetes.io/unschedulable": "cordoned",
    "node.kubernetes.io/not-ready": "not-ready",
    "node.kubernetes.io/unreachable": "unreachable",
}
_NO_LEASE = "it has no offer Lease: no agent runs there, or the agent lends nothing"


def nodes(cluster: Cluster, leases: Iterable[Any], now: float) -> tuple[list[Json], list[str]]:
    """With a warning for each Lease whose health cannot be read."""
    told, warnings = _told(cluster, leases, now)
    batch, table = cluster.settings.batch_resources, cluster.table
    names = {CPU: batch.cpu, MEMORY: batch.memory}
    offered = {label: table.allocatable[name].tolist() for label, name in names.items()}
    rows = []
    for row, node in enumerate(table.nodes):
        offer, health = told.get(node.name, (None, UNKNOWN))
        expired, requested = bool(offer and offer.expires <= now), cluster.used.get(node.name, {})
        amounts = {
            label: (0 if expired else offered[label][row]) if name in node.allocatable else None
            for label, name in names.items()
        }
        state, reason = _state(offer, health, now, lends=any(amounts.values()))
        pods = cluster.on_node.get(node.name, {}).values()
        rows.append(
            {
                "name": node.name,
                "state": state,
                "reason": reason,
                "conditions": sorted({_MARKS[t.key] for t in node.taints if t.key in _MARKS}),
                "offered": amounts,
                "requested": {label: requested.get(name, 0) for label, name in names.items()},
                "used": {label: health.used.get(label) for label in names},
                "batchPods": sum(
                    batch.cpu in p.requests or batch.memory in p.requests for p in pods
                ),
                "waitPercent": {resource: health.wait.get(resource) for resource in WAITS},
                "paused": health.paused,
                "weak": health.weak,
                "failed": health.failed,
            }
        )
    return rows, warnings


def _told(
    cluster: Cluster, leases: Iterable[Any], now: float
) -> tuple[dict[str, tuple[Offer, Health]], list[str]]:
    """By node. Of two Leases the one that ends first counts, as it does for placement."""
    told, warnings = dict[str, tuple[Offer, Health]](), []
    for raw in leases:
        offer = cluster.offers.get(key := object_key(raw) or "")
        if not offer or (offer.node in told and told[offer.node][0].expires <= offer.expires):
            continue
        try:
            health = parse_health(Fields(raw)) if offer.expires > now else UNKNOWN
        except BadField as error:
            health = UNKNOWN
            warnings.append(f"Lease {key}: its node's health is unknown: {error}")
        told[offer.node] = offer, health
    return told, warnings


def _state(offer: Offer | None, health: Health, now: float, *, lends: bool) -> tuple[str, str]:
    if offer is None:
        return "unknown", _NO_LEASE
    if offer.expires <= now:
        return "expired", f"the agent's Lease ran out at {moment(offer.expires)}"
    if health.state:
        return health.state, health.reason
    if offer.held:
        return "held", f"the agent has stopped placement for {', '.join(offer.held)}"
    return "offering" if lends else "unknown", "its agent does not tell its health"
