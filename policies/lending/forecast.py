"""A node's history of use, and how far the outlook drawn from it has fallen short."""

from bisect import insort
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from policies.api.actions import History
from policies.lending.outlook import (
    DAY_SLOTS,
    HORIZON_SLOTS,
    SLOT_S,
    WEEK_SLOTS,
    Outlook,
    Peaks,
    look_ahead,
    measured,
)

KEPT_SLOTS = 30 * DAY_SLOTS
"""A week of errors, and the three weeks that the oldest one's outlook read, with some to spare."""
EPISODE_SLOTS = 2 * HORIZON_SLOTS
"""Errors this close to each other are taken to have one cause."""


class Error(NamedTuple):
    percent: float
    """The peak of the hour after the slot, less the outlook's."""
    slot: int


class Forecast(NamedTuple):
    """All of it follows from `history`, so nothing else is stored."""

    history: History
    outlook: Outlook
    """For the last slot, which is still open."""
    errors: tuple[Error, ...]
    """For each slot of the past week whose next hour is over. Sorted."""

    def error_percent(self, risk_percent: float) -> float:
        """The error that only this percent of past hours exceeded, the worst episode aside.

        One surprise spoils every outlook of the hour before it. Counted, it alone would set the
        margin for days.
        """
        others = (
            error.percent
            for error in reversed(self.errors)
            if abs(error.slot - self.errors[-1].slot) > EPISODE_SLOTS
        )
        return next(islice(others, int(len(self.errors) * risk_percent / 100), None), 0.0)

    @property
    def day_error_percent(self) -> float:
        """The worst among the hours that ended within the last day."""
        first = self.history.last_slot - HORIZON_SLOTS - DAY_SLOTS
        return next((error.percent for error in reversed(self.errors) if error.slot >= first), 0.0)

    @property
    def known_s(self) -> int:
        """Seconds of measured history."""
        return SLOT_S * (len(self.history.peaks) - self.history.peaks.count(None))

    @property
    def maturity(self) -> float:
        """From 0 to 1, which is a day of known errors: the shortest cycle that a service has."""
        return min(len(self.errors) / DAY_SLOTS, 1.0)


def resume(stored: History | None, size: int, time_s: float) -> Forecast:
    """Shares of a node of another size say little about this one."""
    slot = int(time_s // SLOT_S)
    if stored is None or not stored.peaks or abs(stored.size - size) > size / 20:
        return Forecast(History(size, slot, (None,)), Outlook(), ())
    peaks = stored.peaks[-KEPT_SLOTS:]
    history = History(size, min(stored.last_slot, slot), peaks)  # The clock may have gone back.
    errors = _errors(history, _first_judged(history.last_slot), history.last_slot)
    return Forecast(history, look_ahead(peaks, len(peaks) - 1), tuple(sorted(errors)))


def record(forecast: Forecast, time_s: float, used_percent: float) -> Forecast:
    size, last_slot, peaks = forecast.history
    slot, peak = int(time_s // SLOT_S), round(used_percent, 2)
    if slot > last_slot:
        return _open_slot(forecast, slot, peak)
    if peaks[-1] is not None and peaks[-1] >= peak:
        return forecast
    return forecast._replace(history=History(size, last_slot, _joined(peaks[:-1], (peak,))))


def _open_slot(forecast: Forecast, slot: int, peak: float) -> Forecast:
    size, last_slot, peaks = forecast.history
    if slot - last_slot >= KEPT_SLOTS:
        return Forecast(History(size, slot, (peak,)), Outlook(), ())
    added = (None,) * (slot - last_slot - 1) + (peak,)
    history = History(size, slot, _joined(peaks, added))
    errors, first = list(forecast.errors), _first_judged(slot)
    if first > _first_judged(last_slot):
        errors = [error for error in errors if error.slot >= first]
    for error in _errors(history, max(last_slot - HORIZON_SLOTS, first), last_slot):
        insort(errors, error)
    return Forecast(history, look_ahead(history.peaks, len(history.peaks) - 1), tuple(errors))


def _joined(peaks: Peaks, added: Peaks) -> Peaks:
    return peaks[len(added) - KEPT_SLOTS :] + added


def _first_judged(slot: int) -> int:
    """A week back. It moves by the hour, because each move costs a pass over the errors."""
    return slot - slot % HORIZON_SLOTS - WEEK_SLOTS


def _errors(history: History, first: int, last: int) -> Iterator[Error]:
    """For the measured slots from `first` to `last` whose next hour is over."""
    peaks = history.peaks
    oldest = history.last_slot - len(peaks) + 1
    for slot in range(max(first, oldest), min(last + 1, history.last_slot - HORIZON_SLOTS)):
        at = slot - oldest
        level, ahead = peaks[at], measured(peaks, at + 1, at + 1 + HORIZON_SLOTS)
        if level is not None and ahead:
            yield Error(max(ahead) - look_ahead(peaks, at).peak_percent(level), slot)
