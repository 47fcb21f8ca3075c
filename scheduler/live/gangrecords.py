"""The pods of each gang that is being bound, written down beside the scheduler's state.

That tells the next leader a gang that was left half bound from one that has merely grown, or lost
a pod.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterable

from basics.errors import RunError
from kube.client import ApiError, Client
from scheduler import state
from scheduler.live.writes import Writes

VERSION = 1
_PREFIX = "gang."


class GangRecords:
    def __init__(self, client: Client, namespace: str, writes: Writes) -> None:
        self._client = client
        self._maps = state.maps_path(namespace)
        self._writes = writes

    def load(self) -> tuple[dict[str, set[str]], dict[str, str]]:
        """The pods by gang, and a fault for each record that cannot be read."""
        try:
            stored = self._client.request("GET", f"{self._maps}/{state.NAME}").get("data") or {}
        except ApiError as error:
            if error.status != 404:
                raise RunError(str(error)) from error
            return {}, {}
        found, faults = {}, {}
        for name in (name for name in stored if name.startswith(_PREFIX)):
            with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
                record = json.loads(stored[name])
                if record["version"] == VERSION:
                    found[str(record["gang"])] = set(record["pods"])
                    continue
            faults[name] = f"ConfigMap {state.NAME}: {name} cannot be read; remove that key"
        return found, faults

    def store(self, gang: str, pods: Iterable[str]) -> None:
        self._put(gang, json.dumps({"version": VERSION, "gang": gang, "pods": sorted(pods)}))

    def remove(self, gang: str) -> None:
        self._put(gang, None)

    def _put(self, gang: str, text: str | None) -> None:
        name = _PREFIX + hashlib.sha256(gang.encode()).hexdigest()[:16]
        body = {"metadata": {"name": state.NAME}, "data": {name: text}}
        try:
            path = f"{self._maps}/{state.NAME}"
            self._writes.send("PATCH", path, body, "application/merge-patch+json")
        except ApiError as error:
            if error.status != 404:
                raise
            if text:
                self._writes.send("POST", self._maps, body)
