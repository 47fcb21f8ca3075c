from typing import Literal, Self

from pydantic import Field, model_validator

from policies.settings.base import Section

MAX_COOLDOWN_S = 2**63 - 2
CPU_HOLD_PERCENT = 80
LOW_GAP_PERCENT = 3  # Below where evictions end, or placement would resume with their first effect.


class Psi(Section):
    interval: int = Field(10, ge=10, le=30)
    """Seconds between checks."""
    avg10_threshold: float = Field(5.0, ge=5, le=100)
    """An online pod's `some avg10` above this counts as pressure."""
    resource: tuple[Literal["cpu", "memory", "io"], ...] = Field(("cpu", "memory"), min_length=1)


class CpuEvict(Section):
    threshold: int = Field(60, ge=1, le=99)
    """Node CPU use, in percent, from which offline work is evicted."""
    interval: int = Field(1, ge=1, le=3600)
    """Seconds between samples."""
    windows: int = Field(0, ge=0, le=3600)
    """Seconds over which use is averaged; 0 means two intervals."""
    cooldown: int = Field(20, ge=1, le=MAX_COOLDOWN_S)
    """Seconds to wait after an eviction."""

    @property
    def window_s(self) -> int:
        return self.windows or 2 * self.interval

    @model_validator(mode="after")
    def _whole_intervals(self) -> Self:
        if self.window_s > 3600 or self.window_s % self.interval:
            raise ValueError("windows must be a multiple of interval, and at most 3600")
        return self


class MemoryEvict(Section):
    threshold: int = Field(90, ge=1, le=99)
    """Node memory use, in percent, from which offline work is evicted."""
    interval: int = Field(1, ge=1, le=3600)
    """Seconds between samples."""
    cooldown: int = Field(4, ge=1, le=MAX_COOLDOWN_S)
    """Seconds to wait after an eviction."""


class Eviction(Section):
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

    def watermarks(self, resource: Literal["cpu", "memory"]) -> tuple[int, int]:
        """High and low."""
        if resource == "cpu":
            return self.cpu_high_watermark or CPU_HOLD_PERCENT, self.cpu_low_watermark
        return self.memory_high_watermark, self.memory_low_watermark

    def low_watermark(self, resource: Literal["cpu", "memory"], high: int) -> int:
        """The one that goes with this high watermark."""
        given = f"{resource}_low_watermark" in self.model_fields_set
        return max(min(self.watermarks(resource)[1], high - (0 if given else LOW_GAP_PERCENT)), 1)

    @model_validator(mode="after")
    def _watermarks_are_in_order(self) -> Self:
        """One that is not given makes way for those that are."""
        given, values = self.model_fields_set, vars(self)
        if "memory_high_watermark" not in given:
            high = min(self.memory_high_watermark, self.memory_critical_watermark)
            low = self.memory_low_watermark if "memory_low_watermark" in given else 0
            values["memory_high_watermark"] = max(high, low)
        for name in ("cpu", "memory"):
            high, low = self.watermarks(name)
            if f"{name}_low_watermark" not in given:
                values[f"{name}_low_watermark"] = self.low_watermark(name, high)
            elif low > high:
                raise ValueError(
                    f"{name}LowWatermark ({low}) must not exceed {name}HighWatermark ({high})"
                )
        return self
