"""The objects of one kind, by key."""

from typing import TypeVar

T = TypeVar("T")


class Store(dict[str, T]):
    def __init__(self, holds: type[T]) -> None:
        self._holds = holds

    def put(self, key: str, value: object) -> None:
        """Anything that is not of its kind, such as None, removes the object."""
        if isinstance(value, self._holds):
            self[key] = value
        else:
            self.pop(key, None)
