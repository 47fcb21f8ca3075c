"""What is asked of the API server before a gang's first bind. It blocks, so workers call it."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kube.client import ApiError, Client
from scheduler.core.cluster.gang_membership import Source
from scheduler.core.model.objects import Pod
from scheduler.core.placement.placer import Seats
from scheduler.live.writes import pod_path
from scheduler.objects.kinds import BY_NAME, object_path

_REHEARSERS = 8


class StaleError(Exception):
    """The decision rests on an object that has changed since."""


class GangChecks:
    def __init__(self, client: Client) -> None:
        self.absent: set[str] = set()  # Owners that are known to be gone, by UID.
        self._client = client
        self._rehearsers = ThreadPoolExecutor(_REHEARSERS, "rehearse")

    def verify(self, source: Source, cached: Any, pod: Pod) -> None:
        """New pods can be seen before the change that raised their gang's minimum."""
        kind = BY_NAME[source[0]]
        try:
            fresh = kind.read(self._client.request("GET", object_path(*source)))
        except ApiError as error:
            if error.status != 404:
                raise
            fresh = None
        if getattr(fresh, "spec", fresh) != getattr(cached, "spec", cached):
            raise StaleError(f"{source[0]} {source[1]} has changed")
        if pod.owner and getattr(fresh, "uid", "") != pod.owner:
            if len(self.absent) > 10_000:
                self.absent.clear()
            self.absent.add(pod.owner)

    def refusals(self, seats: Seats) -> dict[str, str]:
        """Why binds would be refused, by pod."""
        return dict(filter(None, self._rehearsers.map(lambda seat: self._rehearse(*seat), seats)))

    def _rehearse(self, pod: Pod, node: str) -> tuple[str, str] | None:
        """A dry run finds most refusals while there is still nothing to undo."""
        body = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"name": node}}
        try:
            path = f"{pod_path(pod)}/binding"
            self._client.request("POST", path, query={"dryRun": "All"}, body=body)
        except ApiError as error:
            return pod.key, f"the bind to {node} failed: {error}"
        return None
