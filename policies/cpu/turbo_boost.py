"""What quotaTurbo remembers of one container, and how it reads the next interval."""

from typing import NamedTuple

from cgroupfs.knobs import CPU_PERIOD_US, CPU_QUOTA_US, Target
from cgroupfs.spelling import UNLIMITED
from policies.api.view import NodeView
from policies.cpu.turbo_rules import USAGE_SAMPLES, Tick
from policies.readings.usage import CPU_USED_US, THROTTLING, Throttling


class Boost(NamedTuple):
    base_us: int
    period_us: int
    quota_us: int
    throttling: Throttling
    usage: tuple[tuple[float, int], ...]
    """Times and CPU microseconds, oldest first."""

    @property
    def is_raised(self) -> bool:
        return self.quota_us > self.base_us


def is_at_rest(view: NodeView, group: str, boost: Boost) -> bool:
    """Most containers are, most of the time, and this costs one read."""
    return not boost.is_raised and view.readings.measure(THROTTLING, group) == boost.throttling


def read(
    view: NodeView, group: str, old: Boost | None, cpus: int, interval_s: float
) -> Boost | None:
    """None: it has no limit worth raising. Raises LookupError if a reading is missing."""
    base_us = view.readings.original(Target(CPU_QUOTA_US, group))
    if base_us == UNLIMITED:
        return None
    period_us = view.readings.value(Target(CPU_PERIOD_US, group))
    throttling = view.readings.measure(THROTTLING, group)
    used_us = view.readings.measure(CPU_USED_US, group)
    if not (isinstance(base_us, int) and isinstance(period_us, int)):
        raise LookupError(group)
    if throttling is None or used_us is None or period_us <= 0:
        raise LookupError(group)
    if base_us >= cpus * period_us:
        return None
    if old is None or (old.base_us, old.period_us) != (base_us, period_us):  # New, or resized.
        return Boost(base_us, period_us, base_us, throttling, ((view.now_s, used_us),))
    oldest_s = view.now_s - (USAGE_SAMPLES - 0.5) * interval_s
    usage = (*(sample for sample in old.usage if sample[0] > oldest_s), (view.now_s, used_us))
    return Boost(base_us, period_us, old.quota_us, throttling, usage)


def tick(boost: Boost, old: Boost, interval_s: float) -> Tick:
    (first_s, first_us), (last_s, last_us) = boost.usage[0], boost.usage[-1]
    return Tick(
        base_us=boost.base_us,
        period_us=boost.period_us,
        quota_us=boost.quota_us,
        throttled_periods=boost.throttling.throttled_periods - old.throttling.throttled_periods,
        throttled_us=boost.throttling.throttled_us - old.throttling.throttled_us,
        samples=round((last_s - first_s) / interval_s) + 1,
        mean_microcores=int((last_us - first_us) / (last_s - first_s)) if last_s > first_s else 0,
    )
