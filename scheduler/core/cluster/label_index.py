"""From a selector to the pods that it may match, and from a pod to the selectors that may match."""

from collections.abc import Collection, Hashable, Iterator
from typing import Generic, TypeVar

from kube.selectors import Requirement
from scheduler.core.model.objects import Peers, Pod

T = TypeVar("T", bound=Hashable)

_ANY, _NAMESPACE = " any", " namespace"  # No label has these, as a key or as a value.


class PodsByLabel:
    def __init__(self) -> None:
        # By key and value. Many a value is on one pod alone, and a set takes 216 bytes.
        self._pods: dict[str, dict[str, str | set[str]]] = {}

    def add(self, pod: Pod) -> None:
        for key, value in _pairs(pod):
            values = self._pods.setdefault(key, {})
            if isinstance(found := values.setdefault(value, pod.key), set):
                found.add(pod.key)
            elif found != pod.key:
                values[value] = {found, pod.key}

    def add_alike(self, pod: Pod, keys: Collection[str]) -> None:
        for key, value in _pairs(pod):
            if isinstance(found := self._pods[key][value], set):
                found.update(keys)
            else:
                self._pods[key][value] = {found, *keys}

    def remove(self, pod: Pod) -> None:
        for key, value in _pairs(pod):
            values = self._pods[key]
            if isinstance(found := values[value], set) and len(found) > 1:
                found.remove(pod.key)
            elif len(values) > 1:
                del values[value]
            else:
                del self._pods[key]

    def candidates(self, peers: Peers) -> Collection[str] | None:
        """The keys of its pods, among others. None if nothing narrows them down."""
        ways = [self._having(each) for each in _anchors(peers)]
        if peers.namespace_selector is None:
            ways.append(self._having(Requirement(_NAMESPACE, "In", tuple(peers.namespaces))))
        fewest = min(ways, key=lambda sets: sum(map(len, sets)), default=None)
        return None if fewest is None else set().union(*fewest)

    def _having(self, listed: Requirement) -> list[Collection[str]]:
        values = self._pods.get(listed.key, {})
        found = (values[value] for value in listed.values if value in values)
        return [each if isinstance(each, set) else (each,) for each in found]


class SelectorIndex(Generic[T]):
    """Items that each stand for a set of pods, filed under a label that all of its pods have."""

    def __init__(self) -> None:
        self._items: dict[str, dict[str, dict[str, set[T]]]] = {}  # By namespace, key and value.
        self._filed: dict[T, tuple[str, Requirement]] = {}

    def add(self, item: T, peers: Peers) -> None:
        scope = _ANY if is_broad(peers) else min(peers.namespaces, default=_NAMESPACE)
        keys = self._items.setdefault(scope, {})

        def crowd(anchor: Requirement) -> int:
            values = keys.get(anchor.key, {})
            return sum(len(values.get(value, ())) + 1 for value in anchor.values)

        present = (each.key for each in peers.selector or () if each.operator == "Exists")
        anchors = _anchors(peers) or [Requirement(key, "In", (_ANY,)) for key in present]
        anchor = min(anchors, key=crowd, default=Requirement(_ANY, "In", (_ANY,)))
        self._filed[item] = scope, anchor
        for value in anchor.values:
            keys.setdefault(anchor.key, {}).setdefault(value, set()).add(item)

    def remove(self, item: T) -> None:
        scope, anchor = self._filed.pop(item)
        keys = self._items[scope]
        values = keys[anchor.key]
        for value in set(anchor.values):
            values[value].remove(item)
            if not values[value]:
                del values[value]
        if not values:
            del keys[anchor.key]
        if not keys:
            del self._items[scope]

    def candidates(self, pod: Pod) -> Iterator[T]:
        """Those whose set holds the pod, among others, in no order."""
        for scope in (pod.namespace, _ANY):
            if keys := self._items.get(scope):
                for key, value in (*pod.labels.items(), (_ANY, "")):
                    if values := keys.get(key):
                        yield from {*values.get(value, ()), *values.get(_ANY, ())}


def is_broad(peers: Peers) -> bool:
    """Whether it looks at more than one namespace."""
    return peers.namespace_selector is not None or len(peers.namespaces) > 1


def _anchors(peers: Peers) -> list[Requirement]:
    return [each for each in peers.selector or () if each.operator == "In" and each.values]


def _pairs(pod: Pod) -> tuple[tuple[str, str], ...]:
    return (*pod.labels.items(), (_NAMESPACE, pod.namespace))
