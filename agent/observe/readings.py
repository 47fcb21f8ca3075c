"""One pass's readings, shared by the policies and the writer."""

from collections.abc import Mapping
from typing import Any, Protocol, cast

import structlog

from agent.kernel.node import Node
from agent.observe.knob_cache import KnobCache
from cgroupfs.knobs import Knob, Target
from cgroupfs.spelling import Value
from policies.api.view import Reading, Sensor

log = structlog.get_logger()


class Journalled(Protocol):
    identity: str
    original: Value

    def is_ours(self, value: Value) -> bool: ...


class PassReadings:
    def __init__(
        self, node: Node, entries: Mapping[Target, Journalled], cache: KnobCache | None = None
    ) -> None:
        self.knobs = cache or KnobCache(node)
        """Its answers raise failures, which `value` hides."""
        self._node, self._entries = node, entries
        self._measured: dict[tuple[Sensor[Any], str], object] = {}
        self.knobs.begin_pass()
        node.begin_pass()

    def has(self, target: Target) -> bool:
        return self.knobs.has(target)

    def supports(self, knob: Knob) -> bool:
        return self._node.supports(knob)

    def value(self, target: Target) -> Value | None:
        try:
            return self.knobs.read(target)
        except (OSError, ValueError):
            return None

    def original(self, target: Target) -> Value | None:
        current, entry = self.value(target), self._entries.get(target)
        if current is None or entry is None or not entry.is_ours(current):
            return current
        return entry.original if self.knobs.identity(target) == entry.identity else current

    def measure(self, sensor: Sensor[Reading], place: str = "") -> Reading | None:
        key = (sensor, place)
        if key not in self._measured:
            try:
                self._measured[key] = self._node.measure(sensor, place)
            except (OSError, ValueError, LookupError) as error:
                log.debug("reading_failed", sensor=sensor.name, place=place, error=repr(error))
                self._measured[key] = None
        return cast("Reading | None", self._measured[key])
