from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from policies.api.actions import Lent
from policies.api.classify import quote
from policies.api.settings import Section, Threshold

MAX_COOLDOWN_S = 2**63 - 2
CPU_HOLD_PERCENT = 80
LOW_GAP_PERCENT = 3  # Below where evictions end, or placement would resume with their first effect.


_PREFIXES = ("volcano.sh/evicting-", "volcano.sh/oversubscription-evicting-")  # Newer, older.


class Watermarks(NamedTuple):
    high: int
    low: int
    evicts: bool
    """Otherwise the high one only stops placement."""
    faults: tuple[str, ...] = ()


class Psi(Section):
    interval: int = Field(10, ge=10, le=30)
    """Seconds between checks."""
    avg10_threshold: float = Field(5.0, ge=5, le=100)
    """An online pod's `some avg10` above this counts as pressure."""
    resource: tuple[Literal["cpu", "memory", "io"], ...] = Field(("cpu", "memory"), min_length=1)


class CpuEvict(Threshold):
    threshold: int = Field(60, ge=1, le=99)
    """Node CPU use, in percent, from which offline work is evicted."""
    interval: int = Field(1, ge=1, le=3600)
    """Seconds between samples."""
    windows: int = Field(0, ge=0, le=3600)
    """Seconds over which use is averaged; 0 means two intervals."""
    cooldown: int = Field(20, ge=1, le=MAX_COOLDOWN_S)
    """Seconds to wait after an eviction."""

    def evicts_at(self, resource: Lent, annotations: Mapping[str, str]) -> int | None:
        return self.threshold if resource == "cpu" else None

    @property
    def window_s(self) -> int:
        return self.windows or 2 * self.interval

    @model_validator(mode="after")
    def _whole_intervals(self) -> Self:
        if self.window_s > 3600 or self.window_s % self.interval:
            raise ValueError("windows must be a multiple of interval, and at most 3600")
        return self


class MemoryEvict(Threshold):
    threshold: int = Field(90, ge=1, le=99)
    """Node memory use, in percent, from which offline work is evicted."""
    interval: int = Field(1, ge=1, le=3600)
    """Seconds between samples."""
    cooldown: int = Field(4, ge=1, le=MAX_COOLDOWN_S)
    """Seconds to wait after an eviction."""

    def evicts_at(self, resource: Lent, annotations: Mapping[str, str]) -> int | None:
        return self.threshold if resource == "memory" else None


class Eviction(Threshold):
    """The settings of the feature `eviction`, and the rules that all evicting features share."""

    wait_threshold: float = Field(20.0, ge=1, le=100)
    """Percent of the time. An online workload that waits this much for one resource is harmed."""
    cpu_high_watermark: int | None = Field(None, ge=1, le=100)
    """CPU use by all but offline work, in percent, that evicts. Absent: 80 stops placement only."""
    cpu_low_watermark: int = Field(30, ge=1, le=100)
    """At or below this, batch placement resumes without waiting for `recovery`."""
    memory_high_watermark: int = Field(85, ge=1, le=100)
    """Node memory use, in percent, that is pressure once it has lasted for `sustain`."""
    memory_low_watermark: int = Field(82, ge=1, le=100)
    """At or below this, batch placement resumes without waiting for `recovery`."""
    memory_critical_watermark: int = Field(90, ge=1, le=100)
    """From here, or from the high watermark if that is higher, memory is pressure at once."""
    sustain: int = Field(60, ge=0, le=3600)
    """Seconds for which harm, starvation or use at a high watermark must last."""
    cooldown: int = Field(20, ge=1, le=86400)
    """Seconds that `eviction` and `psi` wait after an eviction by any feature."""
    max_per_minute: int = Field(10, ge=1, le=1000)
    """The most evictions in any minute, by all features together."""
    grace_period: int | None = Field(None, ge=1, le=86400)
    """The most seconds that a victim gets to end. Absent: its own grace period."""
    recovery: int = Field(60, ge=1, le=86400)
    """Seconds without pressure after which batch placement resumes."""

    def has_lasted(self, seconds: float) -> bool:
        return seconds >= self.sustain - 0.5  # Steps come a moment early or late.

    def evicts_at(self, resource: Lent, annotations: Mapping[str, str]) -> int | None:
        return self.watermarks(resource, annotations).high if resource == "memory" else None

    def watermarks(self, resource: Lent, annotations: Mapping[str, str]) -> Watermarks:
        """Each of the node's annotations replaces its own setting, and no other."""
        high = self._configured(resource)[0]
        given, faults = _annotated(resource, annotations)
        if given.get("low", 0) > (top := given.get("high", high)):
            faults.append(
                f"the node's {resource} watermark annotations are ignored: "
                f"low ({given['low']}) is above high ({top})"
            )
            given = {}
        high = given.get("high", high)
        # Busy online work is no reason to evict batch work that does it no harm, unless asked for.
        evicts = resource == "memory" or "high" in given or self.cpu_high_watermark is not None
        return Watermarks(high, given.get("low", self._low(resource, high)), evicts, tuple(faults))

    def _configured(self, resource: Lent) -> tuple[int, int]:
        if resource == "cpu":
            return self.cpu_high_watermark or CPU_HOLD_PERCENT, self.cpu_low_watermark
        return self.memory_high_watermark, self.memory_low_watermark

    def _low(self, resource: Lent, high: int) -> int:
        given = f"{resource}_low_watermark" in self.model_fields_set
        return max(min(self._configured(resource)[1], high - (0 if given else LOW_GAP_PERCENT)), 1)

    @model_validator(mode="after")
    def _watermarks_are_in_order(self) -> Self:
        """One that is not given makes way for those that are."""
        given, values = self.model_fields_set, vars(self)
        if "memory_high_watermark" not in given:
            high = min(self.memory_high_watermark, self.memory_critical_watermark)
            low = self.memory_low_watermark if "memory_low_watermark" in given else 0
            values["memory_high_watermark"] = max(high, low)
        for name in ("cpu", "memory"):
            high, low = self._configured(name)
            if f"{name}_low_watermark" not in given:
                values[f"{name}_low_watermark"] = self._low(name, high)
            elif low > high:
                raise ValueError(
                    f"{name}LowWatermark ({low}) must not exceed {name}HighWatermark ({high})"
                )
        return self


def _annotated(resource: Lent, annotations: Mapping[str, str]) -> tuple[dict[str, int], list[str]]:
    given, faults = {}, []
    for side in ("high", "low"):
        keys = (f"{prefix}{resource}-{side}-watermark" for prefix in _PREFIXES)
        if key := next((key for key in keys if key in annotations), None):
            text = annotations[key].strip()
            least = 1 if side == "high" else 0
            if text.isascii() and text.isdigit() and len(text) <= 3 and least <= int(text) <= 100:
                given[side] = int(text)
            else:
                faults.append(
                    f"the node's annotation {key}={quote(text)} is ignored: "
                    f"it must be a whole percent from {least} to 100"
                )
    return given, faults
