"""Made-up weeks of use with the habits that public traces lack: bursts and office hours."""

import random
from collections.abc import Callable, Iterator

HOUR_S, DAY_S = 3600, 86_400
TIMES_S = range(0, 28 * DAY_S, 300)
BASE_PERCENT, BURST_S, NOON_S = 25.0, 600, 12 * HOUR_S


def patterns() -> Iterator[tuple[str, list[float]]]:
    """Each has a figure for each of TIMES_S."""
    draw, days = random.Random(1), range(28)
    daily = dict.fromkeys(days, float(NOON_S))
    drifting = {day: NOON_S + draw.uniform(-300, 300) for day in days}
    scattered = {day: draw.uniform(0, DAY_S - BURST_S) for day in days}
    uses: dict[str, Callable[[int], float]] = {
        "daily burst": _bursts(daily),
        "daily burst, jitter and noise": lambda t: _bursts(drifting)(t) + draw.gauss(0, 2),
        "weekday burst": _bursts({day: NOON_S for day in days if day % 7 < 5}),
        "weekly burst": _bursts({day: NOON_S for day in days if day % 7 == 3}),
        "one burst": _bursts({2: NOON_S}),
        "office hours": _office_hours,
        "daily burst at a random time": _bursts(scattered),
    }
    for name, use in uses.items():
        yield name, [min(use(time_s), 100) for time_s in TIMES_S]


def _bursts(starts_s: dict[int, float]) -> Callable[[int], float]:
    def use(time_s: int) -> float:
        day, clock_s = divmod(time_s, DAY_S)
        return 100 if day in starts_s and 0 <= clock_s - starts_s[day] < BURST_S else BASE_PERCENT

    return use


def _office_hours(time_s: int) -> float:
    day, clock_s = divmod(time_s, DAY_S)
    return 60 if day % 7 < 5 and 9 * HOUR_S <= clock_s < 17 * HOUR_S else BASE_PERCENT
