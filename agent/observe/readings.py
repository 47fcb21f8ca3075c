"""One pass's readings, shared by the policies and the writer."""

from collections.abc import Mapping
from typing import Any, cast

import structlog

from agent.kernel.node import Node
from agent.observe.knob_cache import KnobCache
from agent.write.journal import Entry
from cgroupfs.knobs import Knob, Target
from cgroupfs.spelling import Value
from policies.api.view import Reading, Sensor

log = structlog.get_logger()


class PassReadings:
    def __init__(
        self, node: Node, entries: Mapping[Target, Entry], kept: KnobCache | None = None
    ) -> None:
        node.begin_pass()
        self._node = node
        self._entries = entries
        self._kept = kept
        self._known = kept.by_place if kept else {}
        self._answers: dict[tuple[str, Target], Any] = {}
        self._measured: dict[tuple[Sensor[Any], str], object] = {}

    def has(self, target: Target) -> bool:
        return bool(self._ask("has", target))

    def supports(self, knob: Knob) -> bool:
        return self._node.supports(knob)

    def identity(self, target: Target) -> str | None:
        identity: str | None = self._ask("identity", target)
        return identity

    def read(self, target: Target) -> Value | None:
        """As `value`, but a failure is raised."""
        value: Value | None = self._ask("read", target)
        return value

    def value(self, target: Target) -> Value | None:
        try:
            value: Value | None = self._ask("read", target)
        except (OSError, ValueError):
            return None
        return value

    def original(self, target: Target) -> Value | None:
        current, entry = self.value(target), self._entries.get(target)
        if current is None or entry is None or not entry.is_ours(current):
            return current
        return entry.original if self.identity(target) == entry.identity else current

    def measure(self, sensor: Sensor[Reading], place: str = "") -> Reading | None:
        key = (sensor, place)
        if key not in self._measured:
            try:
                self._measured[key] = self._node.measure(sensor, place)
            except (OSError, ValueError, LookupError) as error:
                log.debug("reading_failed", sensor=sensor.name, place=place, error=repr(error))
                self._measured[key] = None
        return cast("Reading | None", self._measured[key])

    def _ask(self, question: str, target: Target) -> Any:
        """Call the driver's method of that name, unless its answer is known."""
        key = (question, target)
        if (known := self._known.get(target.place)) and (fact := known.get(key)) is not None:
            return fact
        if key not in self._answers:
            facts = self._kept.facts(target) if self._kept else None
            try:
                answer = getattr(self._node.driver(target.knob.driver), question)(target)
            except (OSError, ValueError) as error:
                answer = error
            else:
                # A missing file can appear without a write, when its controller is turned on.
                if facts is not None and answer is not None and answer is not False:
                    facts[key] = answer
            self._answers[key] = answer
        answer = self._answers[key]
        if isinstance(answer, Exception):
            raise answer
        return answer
