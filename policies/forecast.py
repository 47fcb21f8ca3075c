"""How far non-batch use may rise within the next hour, judged by the rises of the past week."""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from policies.actions import History

SLOT_S = 300
HORIZON_SLOTS = 12
DAY_SLOTS = 288
KEPT_SLOTS = 7 * DAY_SLOTS

Peaks = tuple[float | None, ...]


class Forecast(NamedTuple):
    history: History
    rises: tuple[float, ...]
    """For each slot whose next hour is over, that hour's peak less its own. Sorted."""

    def rise_percent(self, risk_percent: float) -> float:
        """The rise that only this percent of past hours exceeded."""
        if not self.rises:
            return 0.0
        rank = math.ceil((len(self.rises) - 1) * (1 - risk_percent / 100))
        return max(self.rises[rank], 0.0)

    @property
    def known_s(self) -> int:
        """Seconds of measured history."""
        return SLOT_S * (len(self.history.peaks) - self.history.peaks.count(None))

    @property
    def maturity(self) -> float:
        """From 0 to 1, which is a day of known rises: the shortest cycle that a service has."""
        return min(len(self.rises) / DAY_SLOTS, 1.0)


def resume(stored: History | None, size: int, time_s: float) -> Forecast:
    """Shares of a node of another size say little about this one."""
    slot = int(time_s // SLOT_S)
    if stored is None or not stored.peaks or abs(stored.size - size) > size / 20:
        return Forecast(History(size, slot, (None,)), ())
    peaks = stored.peaks[-KEPT_SLOTS:]
    rises = (_rise(peaks, start) for start in range(len(peaks) - HORIZON_SLOTS - 1))
    history = History(size, min(stored.last_slot, slot), peaks)  # The clock may have gone back.
    return Forecast(history, tuple(sorted(rise for rise in rises if rise is not None)))


def record(forecast: Forecast, time_s: float, used_percent: float) -> Forecast:
    (size, last_slot, peaks), rises = forecast
    slot = max(int(time_s // SLOT_S), last_slot)
    if slot - last_slot >= KEPT_SLOTS:
        peaks, rises, last_slot = (None,), (), slot
    for _ in range(slot - last_slot):
        peaks, rises = _open_slot(peaks, rises)
    peak = max(peaks[-1] or 0.0, round(used_percent, 2))
    return Forecast(History(size, slot, (*peaks[:-1], peak)), rises)


def _open_slot(peaks: Peaks, rises: tuple[float, ...]) -> tuple[Peaks, tuple[float, ...]]:
    if len(peaks) > HORIZON_SLOTS:
        rise = _rise(peaks, len(peaks) - HORIZON_SLOTS - 1)
        if rise is not None:
            at = bisect_right(rises, rise)
            rises = (*rises[:at], rise, *rises[at:])
    if len(peaks) >= KEPT_SLOTS:
        rise = _rise(peaks, 0)
        if rise is not None:
            at = bisect_left(rises, rise)
            rises = rises[:at] + rises[at + 1 :]
        peaks = peaks[1:]
    return (*peaks, None), rises


def _rise(peaks: Peaks, start: int) -> float | None:
    level = peaks[start]
    if level is None:
        return None
    ahead = [peak for peak in peaks[start + 1 : start + 1 + HORIZON_SLOTS] if peak is not None]
    return max(ahead) - level if ahead else None
