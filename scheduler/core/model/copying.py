"""A pod is copied at every step of its life, and `dataclasses.replace` is slow on one."""

import dataclasses
from functools import cached_property

from scheduler.core.model.objects import Pod

_FIELDS = frozenset(field.name for field in dataclasses.fields(Pod))
_CACHED = [name for name, value in vars(Pod).items() if isinstance(value, cached_property)]


def changed(pod: Pod, **changes: object) -> Pod:
    if not changes.keys() <= _FIELDS:
        raise TypeError(f"a pod has no field {min(changes.keys() - _FIELDS)}")
    copy = object.__new__(Pod)
    values = vars(pod) | changes
    for name in _CACHED:
        values.pop(name, None)
    object.__setattr__(copy, "__dict__", values)
    return copy
