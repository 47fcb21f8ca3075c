"""Each write to the API server. They block, so they run on worker threads, and raise ApiError."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from kube.client import ApiError, Client
from kube.fields import Fields
from kube.quantity import parse_quantity
from scheduler.core.cluster.qos_and_requests import RESTARTS
from scheduler.core.model.decision import Verdict, Victim
from scheduler.core.model.objects import Pod
from scheduler.core.model.times import moment
from scheduler.core.settings.schema import LeaderElection

_MERGE = "application/merge-patch+json"
_STRATEGIC = "application/strategic-merge-patch+json"


class Writes:
    def __init__(self, client: Client, timing: LeaderElection, leading: Callable[[], bool]) -> None:
        self._client = client
        self._leading = leading
        # A Lease fences nothing, so the server is told to give up before a successor can start.
        self._server_timeout_s = min((timing.lease_duration - timing.renew_deadline) * 0.8, 10)

    def bind(self, pod: Pod, node: str, restarts: int = 0) -> None:
        """Returns only if the pod is bound, and raises only if it is not or we lead no more."""
        metadata: dict[str, Any] = {"name": pod.name, "uid": pod.uid}
        if restarts:
            metadata["annotations"] = {RESTARTS: str(restarts)}
        body = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        try:
            self.send("POST", f"{pod_path(pod)}/binding", body)
        except ApiError as error:
            unknown = error.status is None or error.status >= 500
            if not ((unknown or error.status == 409) and self._is_bound(pod, wait=unknown)):
                raise

    def evict(self, victim: Victim, *, dry_run: bool = False) -> None:
        pod = victim.pod
        # With no grace at all the pod would vanish while its processes still held the room.
        options: dict[str, Any] = {
            "gracePeriodSeconds": max(math.ceil(victim.grace_s), 1),
            "preconditions": {"uid": pod.uid},
            "dryRun": ["All"] if dry_run else [],
        }
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": options,
        }
        try:
            self.send("POST", f"{pod_path(pod)}/eviction", body)
        except ApiError as error:
            if error.status != 404:
                raise

    def show(self, pod: Pod, verdict: Verdict, now: float) -> bool:
        """Set PodScheduled to False. Returns False if the pod waits no more."""
        reason, message = verdict.condition
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": reason,
            "message": message,
        }
        if not any(pod.shown):
            condition["lastTransitionTime"] = moment(now)
        status = {"conditions": [condition], "nominatedNodeName": verdict.nominated or None}

        def patch(version: str) -> None:
            # The version keeps this from landing on a pod that has been bound since.
            body = {"metadata": {"resourceVersion": version}, "status": status}
            self.send("PATCH", f"{pod_path(pod)}/status", body, _STRATEGIC)

        try:
            patch(pod.version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            fresh = self._read(pod)
            if fresh is None or fresh.child("spec").text("nodeName"):
                return False
            patch(fresh.child("metadata").text("resourceVersion"))
        return True

    def withdraw(self, node: str, amounts: Mapping[str, int | None]) -> None:
        """Lower the node's resources to these amounts; None removes one."""
        path = f"/api/v1/nodes/{quote(node, safe='')}"
        current = Fields(self._client.request("GET", path))
        status = {
            part: {
                name: None if amounts[name] is None else str(amounts[name])
                for name, text in current.child("status").child(part).texts().items()
                if name in amounts
                and ((most := amounts[name]) is None or parse_quantity(text) > most)
            }
            for part in ("capacity", "allocatable")
        }
        if any(status.values()):
            metadata = {"resourceVersion": current.child("metadata").text("resourceVersion")}
            self.send("PATCH", f"{path}/status", {"metadata": metadata, "status": status}, _MERGE)

    def send(
        self, method: str, path: str, body: Any, content_type: str = "application/json"
    ) -> dict[str, Any]:
        if not self._leading():
            raise ApiError("this scheduler is no longer the leader")
        return self._client.request(
            method,
            path,
            query={"timeout": f"{self._server_timeout_s * 1000:.0f}ms"},
            body=body,
            content_type=content_type,
            timeout_s=self._server_timeout_s + 2,
        )

    def _is_bound(self, pod: Pod, *, wait: bool) -> bool:
        """Until the server says, the pod keeps its room."""
        while self._leading():
            if wait:
                time.sleep(1)
            try:
                fresh = self._read(pod)
            except ApiError:
                wait = True
            else:
                return bool(fresh and fresh.child("spec").text("nodeName"))
        return False

    def _read(self, pod: Pod) -> Fields | None:
        """None if it has gone, or a namesake has taken its place."""
        try:
            fresh = Fields(self._client.request("GET", pod_path(pod)))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return fresh if fresh.child("metadata").text("uid") == pod.uid else None


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}"
