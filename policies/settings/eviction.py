from typing import Literal, Self

from pydantic import Field, model_validator

from policies.settings.base import Section

MAX_COOLDOWN_S = 2**63 - 2
CPU_HOLD_PERCENT = 80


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
    cpu_low_watermark: int | None = Field(None, ge=1, le=100)
    """At or below this, batch placement resumes without waiting for `recovery`. Absent: 30."""
    memory_high_watermark: int = Field(85, ge=1, le=100)
    """Node memory use, in percent, that is pressure once it has lasted for `sustain`."""
    memory_low_watermark: int | None = Field(None, ge=1, le=100)
    """At or below this, batch placement resumes without waiting for `recovery`. Absent: 82."""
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

    def watermarks(self, resource: Literal["cpu", "memory"]) -> tuple[int, int | None]:
        """High, and low if it is given."""
        if resource == "cpu":
            return self.cpu_high_watermark or CPU_HOLD_PERCENT, self.cpu_low_watermark
        return self.memory_high_watermark, self.memory_low_watermark

    @model_validator(mode="after")
    def _low_is_not_above_high(self) -> Self:
        for name in ("cpu", "memory"):
            high, low = self.watermarks(name)
            if low is not None and low > high:
                raise ValueError(
                    f"{name}LowWatermark ({low}) must not exceed {name}HighWatermark ({high})"
                )
        return self
