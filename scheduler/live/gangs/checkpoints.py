"""The pods of each gang that is being bound, written down beside the scheduler's state.

That tells the next leader a gang that was left half bound from one that has merely grown, or lost
a pod.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterable

from kube.api import FencedApi
from kube.errors import NotFoundError
from kube.fields import Json
from scheduler import state

VERSION = 1
_PREFIX = "gang."


class Checkpoints:
    def __init__(self, api: FencedApi, namespace: str) -> None:
        self._api = api
        self._map = state.config_map(namespace)

    def load(self) -> tuple[dict[str, set[str]], dict[str, str]]:
        """The pods by gang, and a fault for each record that cannot be read."""
        config_map = self._api.get(self._map)
        stored = config_map.child("data").texts() if config_map else {}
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
        text = json.dumps({"version": VERSION, "gang": gang, "pods": sorted(pods)})
        self._api.patch_or_create(self._map, _entry(gang, text))

    def remove(self, gang: str) -> None:
        with contextlib.suppress(NotFoundError):
            self._api.patch(self._map, _entry(gang, None))


def _entry(gang: str, text: str | None) -> Json:
    name = _PREFIX + hashlib.sha256(gang.encode()).hexdigest()[:16]
    return {"metadata": {"name": state.NAME}, "data": {name: text}}
