"""The likely peak of the next hour, from the last hour and the same hour of past days and weeks."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

SLOT_S = 300
HORIZON_SLOTS = 12
DAY_SLOTS = 288
WEEK_SLOTS = 7 * DAY_SLOTS
DAYS, WEEKS = 7, 3
"""How many of each are consulted."""

# Both were fitted on the tuning half of benchmarks/lending.py, where anything from 0.4 to 0.8 does
# about as well. They are below 1 because a spike passes, and a day only resembles the others.
PEAK_WEIGHT = 0.6
RISE_WEIGHT = 0.6
BURST_PERCENT = 8
"""A past rise that ends this far above the estimate is expected in full. Less may be noise."""
JITTER_SLOTS = 2
"""A scheduled job may start this much earlier or later than it did before."""

Peaks = tuple[float | None, ...]


class Outlook(NamedTuple):
    """What the slots before one slot say of the hour after it, in percent of the node."""

    base_percent: float | None = None
    """The last hour's median, which a short spike does not move. None: not measured."""
    hour_peak_percent: float = 0.0
    usual_rise_percent: float = 0.0
    """How far the coming hour's peak lay above the base on the median past day."""
    burst_rise_percent: float = 0.0
    """The highest such rise that there is reason to expect again."""

    def peak_percent(self, level_percent: float) -> float:
        base = level_percent if self.base_percent is None else self.base_percent
        spike = max(self.hour_peak_percent, level_percent) - base
        rise = PEAK_WEIGHT * spike + RISE_WEIGHT * self.usual_rise_percent
        is_burst = self.burst_rise_percent > rise + BURST_PERCENT
        return base + (self.burst_rise_percent if is_burst else rise)


def look_ahead(peaks: Peaks, at: int) -> Outlook:
    """Reads nothing from the index `at` onwards."""
    days = [_rise(peaks, at - ago * DAY_SLOTS) for ago in range(1, DAYS + 1)]
    weeks = [_rise(peaks, at - ago * WEEK_SLOTS) for ago in range(1, WEEKS + 1)]
    daily, weekly = ([rise for rise in rises if rise is not None] for rises in (days, weeks))
    hour = measured(peaks, at - HORIZON_SLOTS, at)
    return Outlook(
        median(hour) if hour else None,
        max(hour, default=0.0),
        median(daily) if daily else 0.0,
        max(_recurring(daily), _recurring(weekly)),
    )


def measured(peaks: Peaks, start: int, end: int) -> list[float]:
    return [peak for peak in peaks[max(start, 0) : max(end, 0)] if peak is not None]


def _rise(peaks: Peaks, at: int) -> float | None:
    """From that day's own base, so that it carries over to a busier or a quieter day."""
    ahead = measured(peaks, at + 1 - JITTER_SLOTS, at + 1 + HORIZON_SLOTS + JITTER_SLOTS)
    if not ahead:
        return None
    before = measured(peaks, at - HORIZON_SLOTS, at)
    return max(ahead) - (median(before) if before else min(ahead))


def _recurring(rises: Sequence[float]) -> float:
    """What came the last time, or twice: a one-off is awaited once, and a habit may skip a turn.

    The latest rise is first.
    """
    if len(rises) < 2:
        return rises[0] if rises else 0.0
    return max(rises[0], sorted(rises)[-2])
