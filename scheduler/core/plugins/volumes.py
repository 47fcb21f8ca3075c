"""Persistent volumes. We place pods whose claims are bound, and bind no claim ourselves."""

from collections import Counter
from collections.abc import Iterator

from kube.selectors import matches
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.node_table import Mask
from scheduler.core.model.objects import AttachLimits, Cause, Claim, Node, Pod, Volume
from scheduler.core.plugins.filters import Bar, in_any

CLAIM, VOLUME, LIMITS = "PersistentVolumeClaim", "PersistentVolume", "CSINode"
ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def unusable_claim(cluster: Cluster, pod: Pod) -> Cause | None:
    for name in pod.claims:
        claim = cluster.objects[CLAIM].get(f"{pod.namespace}/{name}")
        remedy = "create the claim"
        if not isinstance(claim, Claim):
            fault = "does not exist"
        elif claim.deleting:
            fault = "is being deleted"
        elif name in pod.ephemeral_claims and claim.owner != pod.uid:
            fault, remedy = "was not made for this pod", "delete the claim, or rename the volume"
        elif not claim.volume:
            fault = "is not bound, and this scheduler does not bind claims"
            remedy = "use a storage class with volumeBindingMode Immediate, or bind it beforehand"
        elif not isinstance(cluster.objects[VOLUME].get(claim.volume), Volume):
            fault, remedy = f"names volume {claim.volume}, which is missing", "restore the volume"
        else:
            continue
        return Cause("VolumeClaim", f"volume claim {name} {fault}", remedy)
    return None


def reach_bars(cluster: Cluster, pod: Pod) -> Iterator[Bar]:
    table = cluster.table
    for name in pod.claims:
        if volume := _volume(cluster, f"{pod.namespace}/{name}"):
            reached = in_any(table, volume.required)
            if volume.zones:
                reached = reached & _in_zones(cluster, volume)
            yield Bar(f"cannot reach the volume of claim {name}", ~reached)


def use_bars(cluster: Cluster, pod: Pod) -> Iterator[Bar]:
    table = cluster.table
    by_driver: dict[str, set[str]] = {}
    for name in pod.claims:
        key = f"{pod.namespace}/{name}"
        if volume := _volume(cluster, key):
            if cluster.objects[CLAIM][key].single_pod and key in cluster.claimed:
                yield Bar(f"ReadWriteOncePod claim {name} in use", table.everywhere)
            if volume.driver:
                by_driver.setdefault(volume.driver, set()).add(key)
    for driver, wanted in by_driver.items():
        others: Counter[str] = Counter()
        for key, nodes in cluster.claimed.items():
            if key not in wanted and (volume := _volume(cluster, key)) and volume.driver == driver:
                others.update(nodes.keys())
        full = (
            node
            for node, limits in cluster.objects[LIMITS].items()
            if isinstance(limits, AttachLimits)
            and driver in limits.by_driver
            and others[node] + len(wanted) > limits.by_driver[driver]
            and not all(node in cluster.claimed.get(key, ()) for key in wanted)
        )
        yield Bar(f"at the attach limit of {driver}", table.only(full))


def _volume(cluster: Cluster, claim_key: str) -> Volume | None:
    claim = cluster.objects[CLAIM].get(claim_key)
    volume = cluster.objects[VOLUME].get(claim.volume) if isinstance(claim, Claim) else None
    return volume if isinstance(volume, Volume) else None


def _in_zones(cluster: Cluster, volume: Volume) -> Mask:
    def reaches(node: Node) -> bool:
        labels = {current_label(key): value for key, value in node.labels.items()}
        # A node with no zone or region at all is in a cluster of one zone.
        return labels.keys().isdisjoint(ZONE_LABELS) or matches(volume.zones, labels)

    return cluster.table.memo(("zones", volume.zones), lambda: cluster.table.where(reaches))


def current_label(key: str) -> str:
    return key.replace("failure-domain.beta.kubernetes.io/", "topology.kubernetes.io/")
