"""Values sorted into collections by key. No key is kept for an empty one."""

from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """Keys and values keep the order in which they came."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def drop(groups: dict[K, dict[str, V]], key: K, member: str) -> None:
    del groups[key][member]
    if not groups[key]:
        del groups[key]
