"""Rubik's quotaTurbo arithmetic, in integers. Node use is in hundredths of a percent."""

from collections.abc import Sequence
from dataclasses import dataclass

PERCENT = 100
MICRO = 1_000_000
USAGE_SAMPLES = 59


@dataclass(frozen=True, kw_only=True, slots=True)
class Tick:
    """One container over one interval."""

    base_us: int
    period_us: int
    quota_us: int
    throttled_periods: int = 0
    throttled_us: int = 0
    samples: int = 0
    mean_microcores: int = 0
    """Its use from the oldest to the newest of those samples."""


@dataclass(frozen=True, kw_only=True)
class Load:
    use: int
    high: int
    alarm: int
    cpus: int
    calm: bool = True

    @property
    def may_rise(self) -> bool:
        return self.calm and self.alarm - self.use >= PERCENT


def next_quotas(load: Load, ticks: Sequence[Tick]) -> list[int]:
    lent = [(tick.quota_us - tick.base_us) * MICRO // tick.period_us for tick in ticks]
    waits = [_wait_microcores(tick) for tick in ticks]
    all_lent, all_waits = sum(lent), sum(waits)
    # Each interval may hand out one percent of the node, in proportion to waiting.
    granted = min(all_waits, load.cpus * MICRO // 100) if load.may_rise else 0
    excess = max(load.use - load.alarm, 0) * load.cpus * MICRO // (100 * PERCENT)
    quotas = []
    for tick, its_lent, its_wait in zip(ticks, lent, waits, strict=True):
        quota = tick.quota_us
        if load.use >= load.high and not tick.throttled_periods:
            above = tick.quota_us - tick.base_us
            quota += -above * (load.use - load.high) // (10 * (load.alarm - load.high))
        if all_lent:
            quota += -its_lent * excess * tick.period_us // (all_lent * MICRO)
        if all_waits:
            quota += its_wait * granted * tick.period_us // (all_waits * MICRO)
        quotas.append(max(min(quota, _cap(tick)), tick.base_us))
    return quotas


def _wait_microcores(tick: Tick) -> int:
    if tick.throttled_periods <= 0 or tick.throttled_us <= 0:
        return 0
    return tick.throttled_us * MICRO // (tick.throttled_periods * tick.period_us)


def _cap(tick: Tick) -> int:
    """Twice the spec at most, and less as the long-run use nears the limit."""
    if tick.samples <= 1:
        return 2 * tick.base_us
    used_us = tick.mean_microcores * tick.period_us * (tick.samples - 1) // MICRO
    unused_us = tick.base_us * tick.samples - used_us
    return tick.base_us + min(max(unused_us // 6, 0), tick.base_us)
