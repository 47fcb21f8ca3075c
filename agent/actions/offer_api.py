"""The offer in the API server: keys in the Node's status, and a Lease that vouches for them."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from agent.actions.api_access import CALL_TIMEOUT_S, is_resource_name
from kube.errors import ApiError
from kube.pods import Pod, parse_pod

if TYPE_CHECKING:
    from kube.client import Client

LEASE_S = 60
LEASE_LABEL, LEASE_RESOURCES = "slackwater.io/offer", "slackwater.io/resources"
LEASE_OFFERED, LEASE_HELD = "slackwater.io/offered", "slackwater.io/held"


class Terms(NamedTuple):
    """What the Lease tells the scheduler, by resource name."""

    offered: Mapping[str, int]
    held: tuple[str, ...]


def lease_name(node: str) -> str:
    name = f"slackwater-offer-{node}"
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
        self._client, self._node = client, node
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{quote(namespace, safe='')}/leases"
        self._lease = f"{self._leases}/{quote(lease_name(node), safe='')}"

    def publish(self, amounts: Mapping[str, int | None]) -> None:
        """Both maps: the kubelet copies capacity only later, and never removes a native name."""
        values = {name: None if n is None else str(n) for name, n in amounts.items()}
        status = {"capacity": values, "allocatable": values}
        path = f"/api/v1/nodes/{quote(self._node, safe='')}/status"
        self._call("PATCH", path, {"status": status})

    def renew(self, names: Iterable[str], terms: Terms, node_uid: str) -> None:
        offered = ",".join(f"{name}={amount}" for name, amount in sorted(terms.offered.items()))
        metadata: dict[str, Any] = {
            "name": lease_name(self._node),
            "labels": {LEASE_LABEL: "true"},
            "annotations": {
                LEASE_RESOURCES: ",".join(names),
                LEASE_OFFERED: offered,
                LEASE_HELD: ",".join(terms.held),
            },
        }
        if node_uid:  # So that it goes with the Node.
            owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": node_uid}
            metadata["ownerReferences"] = [owner]
        spec = {
            "holderIdentity": self._node,
            "leaseDurationSeconds": LEASE_S,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        lease = {"metadata": metadata, "spec": spec}
        if self._if_present("PATCH", self._lease, lease) is None:
            self._call("POST", self._leases, lease)

    def expire(self) -> None:
        """Without a Lease the keys that must stay would pass for another reporter's live offer."""
        self._if_present("PATCH", self._lease, {"spec": {"leaseDurationSeconds": 1}})

    def release(self) -> None:
        self._if_present("DELETE", self._lease)

    def leased_names(self) -> list[str]:
        lease = self._if_present("GET", self._lease) or {}
        text = lease.get("metadata", {}).get("annotations", {}).get(LEASE_RESOURCES, "")
        return list(filter(is_resource_name, text.split(",")))

    def bound_pods(self) -> list[Pod]:
        query = {"fieldSelector": f"spec.nodeName={self._node}"}
        answer = self._client.request("GET", "/api/v1/pods", query=query)
        return [parse_pod(raw) for raw in answer.get("items") or ()]

    def _if_present(self, method: str, path: str, body: object = None) -> dict[str, Any] | None:
        try:
            return self._call(method, path, body)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    def _call(self, method: str, path: str, body: object) -> dict[str, Any]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self._client.request(
            method, path, body=body, content_type=kind, timeout_s=CALL_TIMEOUT_S
        )
