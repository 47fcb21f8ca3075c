"""How things are measured: each `Sensor` by the one method that `reads` it.

The method takes the place (a cgroup, or "" for the node). If it raises OSError, ValueError or
LookupError, the reading is unknown. Its class is made once, from the `Node`, and may keep files
open. A `begin_pass` method, if it has one, is called before every pass.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from policies.api.view import Reading, Sensor

Owner = TypeVar("Owner")
Method = Callable[[Owner, str], Reading | None]

_METHODS: dict[Sensor[Any], Method[Any, Any]] = {}


def reads(
    sensor: Sensor[Reading],
) -> Callable[[Method[Owner, Reading]], Method[Owner, Reading]]:
    def register(method: Method[Owner, Reading]) -> Method[Owner, Reading]:
        _METHODS[sensor] = method
        return method

    return register


def read_by(kind: object) -> dict[Sensor[Any], Method[Any, Any]]:
    """The sensors of one class, and their methods."""
    return {sensor: method for sensor, method in _METHODS.items() if method in vars(kind).values()}
