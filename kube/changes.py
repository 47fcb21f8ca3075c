"""A watch that also tells which objects changed, for a reader that keeps indexes of its own."""

from collections.abc import Callable
from typing import Any, TypeVar

from kube.client import ApiError, Client
from kube.listing import LARGE_PAGE
from kube.watch import Watch, _Rejected

T = TypeVar("T")


class ChangeWatch(Watch[T]):
    """An `optional` collection, a custom resource, is empty for as long as it is not installed."""

    def __init__(
        self,
        client: Client,
        path: str,
        *,
        parse: Callable[[dict[str, Any]], T],
        on_change: Callable[[], None],
        optional: bool = False,
    ) -> None:
        super().__init__(client, path, parse=parse, on_change=on_change, page_size=LARGE_PAGE)
        self.listed = False
        self._optional = optional
        self._changed: set[str] = set()

    def changes(self) -> dict[str, T | None]:
        """Since the last call, by key. None is an object that has gone, or cannot be read."""
        with self._lock:
            keys, self._changed = self._changed, set()
            found = {key: (self._entries or {}).get(key) for key in keys}
        return {key: None if isinstance(each, _Rejected) else each for key, each in found.items()}

    def _list(self) -> None:
        before = dict(self._entries or {})
        try:
            super()._list()
        except ApiError as error:
            if not (self._optional and error.status == 404):
                raise
            with self._lock:
                self._entries, self._snapshot = {}, None
        after = self._entries or {}
        self._note(*(key for key in {*before, *after} if before.get(key) != after.get(key)))
        if not self.listed:
            self.listed = True
            self._notify()

    def _follow(self) -> None:
        if not self._version:  # Not installed.
            self._recovered()
            self._stopping.wait(self._timing.settled_s)
            return
        try:
            super()._follow()
        except ApiError as error:
            if not (self._optional and error.status == 404):
                raise
            self._version = ""

    def _store(self, key: str, entry: T | _Rejected) -> None:
        if (self._entries or {}).get(key) != entry:
            super()._store(key, entry)
            self._note(key)

    def _remove(self, key: str) -> None:
        super()._remove(key)
        self._note(key)

    def _note(self, *keys: str) -> None:
        if keys:
            with self._lock:
                self._changed.update(keys)
            self._notify()
