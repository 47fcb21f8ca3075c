"""Label selectors, as Kubernetes evaluates them."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from kube.fields import Fields

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()


Selector = tuple[Requirement, ...]  # All must hold, so an empty one matches everything.


def satisfies(labels: Mapping[str, str], key: str, operator: str, values: Collection[str]) -> bool:
    """One `matchExpressions` entry. An unknown operator matches nothing."""
    match operator:
        case "In":
            return key in labels and labels[key] in values
        case "NotIn":
            return key not in labels or labels[key] not in values
        case "Exists":
            return key in labels
        case "DoesNotExist":
            return key not in labels
        case "Gt" | "Lt":
            texts = [labels.get(key, ""), *values]
            if len(texts) == 2 and all(map(_INTEGER.fullmatch, texts)):
                found, bound = map(int, texts)
                return found > bound if operator == "Gt" else found < bound
    return False


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    """None, an absent selector, matches nothing."""
    return selector is not None and all(satisfies(labels, *each) for each in selector)


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def parse_requirements(parent: Fields, key: str) -> Selector:
    """A list such as `matchExpressions`. Raises BadField."""
    found = []
    for entry in parent.children(key):
        if (operator := entry.text("operator")) not in _OPERATORS:
            raise entry.bad("operator", f"{operator!r} is not one of {', '.join(_OPERATORS)}")
        found.append(Requirement(entry.text("key"), operator, entry.strings("values")))
    return tuple(found)


def parse_selector(parent: Fields, key: str) -> Selector | None:
    """A LabelSelector, or None if it is absent."""
    if not parent.has(key):
        return None
    selector = parent.child(key)
    exact = equal_to(selector.child("matchLabels").texts())
    return exact + parse_requirements(selector, "matchExpressions")
