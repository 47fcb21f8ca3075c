"""The API server's time, by which objects are stamped. Our own clock may be anywhere."""

import time

from kube.api import Api
from kube.client import Client
from kube.errors import ForbiddenError, NotFoundError
from kube.fields import timestamp
from kube.resources import SELF_REVIEWS


class ServerClock:
    """Good to a second. Before Kubernetes 1.28 it keeps this machine's time."""

    def __init__(self, client: Client) -> None:
        self._api = Api(client)
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def synchronise(self) -> None:
        """Any account may ask who it is. That stores nothing, and the answer is stamped."""
        before = self.now()
        try:
            review = self._api.create(SELF_REVIEWS, "", {})
        except (ForbiddenError, NotFoundError):
            return
        stamp = timestamp(review.child("metadata"), "creationTimestamp")
        # The stamp is cut to the second. A clock that could have made it is left alone.
        if stamp is not None and not before - 1 <= stamp <= self.now():
            self._offset += stamp + 0.5 - self.now()
