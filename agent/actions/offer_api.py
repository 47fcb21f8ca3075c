"""The offer in the API server: keys in the Node's status, and a Lease that vouches for them."""

import contextlib
import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from agent.actions.api_access import CALL_TIMEOUT_S, is_resource_name
from kube import offer_lease
from kube.api import Api
from kube.errors import NotFoundError
from kube.fields import Json, micro_time
from kube.pods import Pod, parse_pod
from kube.resources import LEASES, NODES, PODS, ObjectRef

if TYPE_CHECKING:
    from kube.client import Client

LEASE_S = 60


class Terms(NamedTuple):
    """What the Lease tells the scheduler, by resource name."""

    offered: Mapping[str, int]
    held: tuple[str, ...]


class Quality(NamedTuple):
    """What else it tells. This goes with the next renewal, and is never the reason for one."""

    heat: Mapping[str, int]
    outlook: Mapping[str, Mapping[int, int]]
    evictions: int


def lease_name(node: str) -> str:
    name = offer_lease.PREFIX + node
    if len(name) <= 253:
        return name
    return f"{name[:236].rstrip('.-')}-{hashlib.sha256(node.encode()).hexdigest()[:16]}"


def requested(pods: Iterable[Pod], names: Iterable[str]) -> dict[str, int]:
    """What unfinished pods request, each rounded up as the kubelet does, with a cgroup or not."""
    totals: Counter[str] = Counter(dict.fromkeys(names, 0))
    for pod in pods:
        if pod.phase not in ("Succeeded", "Failed"):
            for name in totals.keys() & pod.requests.keys():
                totals[name] += math.ceil(pod.requests[name])
    return dict(totals)


class OfferApi:
    """Every method blocks, and raises ApiError."""

    def __init__(self, client: "Client", node: str, namespace: str) -> None:
        self._api, self._node = Api(client, timeout_s=CALL_TIMEOUT_S), node
        self._lease = ObjectRef(LEASES, namespace, lease_name(node))

    def publish(self, amounts: Mapping[str, int | None]) -> None:
        """Both maps: the kubelet copies capacity only later, and never removes a native name."""
        values = {name: None if n is None else str(n) for name, n in amounts.items()}
        status = {"capacity": values, "allocatable": values}
        self._api.patch(ObjectRef(NODES, "", self._node), {"status": status}, "status")

    def renew(
        self, terms: Terms, quality: Quality, health: Json, node_uid: str, names: Iterable[str]
    ) -> None:
        now = micro_time()
        offered = ",".join(f"{name}={amount}" for name, amount in sorted(terms.offered.items()))
        metadata: Json = {
            "name": self._lease.name,
            "labels": {offer_lease.LABEL: "true"},
            "annotations": {
                offer_lease.RESOURCES: ",".join(names),
                offer_lease.AMOUNTS: offered,
                offer_lease.HELD: ",".join(terms.held),
                offer_lease.QUALITY: json.dumps(quality._asdict() | {"renewTime": now}),
                offer_lease.HEALTH: json.dumps(health | {"renewTime": now}),
            },
        }
        if node_uid:  # So that it goes with the Node.
            owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": node_uid}
            metadata["ownerReferences"] = [owner]
        spec = {
            "holderIdentity": self._node,
            "leaseDurationSeconds": LEASE_S,
            "renewTime": now,
        }
        self._api.patch_or_create(self._lease, {"metadata": metadata, "spec": spec})

    def expire(self) -> None:
        """Without a Lease the keys that must stay would pass for another reporter's live offer."""
        with contextlib.suppress(NotFoundError):
            self._api.patch(self._lease, {"spec": {"leaseDurationSeconds": 1}})

    def release(self) -> None:
        self._api.delete(self._lease)

    def leased_names(self) -> list[str]:
        lease = self._api.get(self._lease)
        text = lease.child("metadata", "annotations").text(offer_lease.RESOURCES) if lease else ""
        return list(filter(is_resource_name, text.split(",")))

    def bound_pods(self) -> list[Pod]:
        pods = self._api.list(PODS, timeout_s=10, fieldSelector=f"spec.nodeName={self._node}")
        return [parse_pod(pod.raw()) for pod in pods]
