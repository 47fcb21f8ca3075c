"""Leader election through a Lease. Only intervals on our own clock count, so skew is harmless."""

import contextlib
import math
import time
from collections.abc import Callable

from kube.api import Api
from kube.client import Client
from kube.errors import ApiError, ConflictError
from kube.fields import Fields, micro_time
from kube.resources import LEASES, ObjectRef


class Election:
    """Call `step` every retry period. A leader that has lapsed never leads again, because
    another may have acted in between."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        identity: str,
        duration_s: float,
        deadline_s: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.holder = ""
        self._api = Api(client, timeout_s=deadline_s / 2)
        self._lease = ObjectRef(LEASES, namespace, name)
        self._identity = identity
        self._duration_s = math.ceil(duration_s)
        self._deadline_s = deadline_s
        self._clock = clock
        self._seen: tuple[str, float] = ("", 0)  # The last version, and when we first saw it.
        self._until: float | None = None

    @property
    def leading(self) -> bool:
        return self._until is not None and self._clock() < self._until

    @property
    def lost(self) -> bool:
        return self._until is not None and not self.leading

    def step(self) -> None:
        """Take or renew the Lease if we may. Raises ApiError."""
        started = self._clock()
        if self.lost:
            return
        lease = self._api.get(self._lease)
        if lease is not None and self._held_by_another(lease):
            if self._until is not None:
                self._until = -math.inf
            return
        with contextlib.suppress(ConflictError):  # Another candidate was quicker.
            self._write(lease, self._identity)
            if not self.lost:
                self.holder, self._until = self._identity, started + self._deadline_s

    def resign(self) -> None:
        """Let the next one take over at once. Call it only when no write of ours is under way."""
        if self.leading:
            self._until = -math.inf
            with contextlib.suppress(ApiError):
                lease = self._api.get(self._lease)
                if lease and lease.child("spec").text("holderIdentity") == self._identity:
                    self._write(lease, "")

    def _held_by_another(self, lease: Fields) -> bool:
        spec, version = lease.child("spec"), lease.child("metadata").text("resourceVersion")
        self.holder = spec.text("holderIdentity")
        if version != self._seen[0]:
            self._seen = (version, self._clock())
        duration_s = spec.integer("leaseDurationSeconds", default=self._duration_s)
        fresh = self._clock() - self._seen[1] < duration_s
        return self.holder not in ("", self._identity) and fresh

    def _write(self, lease: Fields | None, holder: str) -> None:
        now = micro_time()
        spec = dict(lease.child("spec").raw()) if lease else {}
        if holder and spec.get("holderIdentity") != holder:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {
            "holderIdentity": holder,
            "renewTime": now,
            "leaseDurationSeconds": self._duration_s,
        }
        if lease is None:
            metadata = {"name": self._lease.name}
            self._api.create(LEASES, self._lease.namespace, {"metadata": metadata, "spec": spec})
        else:
            self._api.update(self._lease, lease.raw() | {"spec": spec})
