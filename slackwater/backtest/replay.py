"""Run the agent's lending policies over a history, and score them against what came next."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from policies.api.actions import Lent
from policies.lending import formulas
from policies.lending.outlook import DAY_SLOTS, HORIZON_SLOTS, SLOT_S
from policies.lending.settings import OverSubscription

POLICIES = ("forecast", "ratio", "threshold")
WARM_UP_S, HORIZON_S = DAY_SLOTS * SLOT_S, HORIZON_SLOTS * SLOT_S
ROUNDING = 1e-9


class Score(NamedTuple):
    """Sums, so that the scores of several nodes can be added."""

    steps: int
    offered: float
    overruns: int

    @property
    def mean_offer_percent(self) -> float:
        return self.offered / self.steps

    @property
    def overrun_percent(self) -> float:
        return 100 * self.overruns / self.steps


def combined(scores: Iterable[Score]) -> Score:
    return Score(*map(sum, zip(*scores, strict=True)))


def policy_figures(scores: Mapping[str, Score]) -> dict[str, Any]:
    """As `--json` gives them."""
    return {
        "scoredSteps": scores["oracle"].steps if scores else 0,
        "policies": {
            name: {
                "meanOfferPercent": round(score.mean_offer_percent, 2),
                "overrunPercent": round(score.overrun_percent, 2),
            }
            for name, score in scores.items()
        },
    }


class Replay(NamedTuple):
    ceiling: int
    offers: Mapping[str, Sequence[float]]
    """By policy, one for each row."""
    scores: Mapping[str, Score]
    """By policy, and for "oracle". Empty if no step could be scored."""


def replay(
    times_s: Sequence[float],
    used: Sequence[float | None],
    resource: Lent,
    settings: OverSubscription,
    ceiling: int,
    top: int = 100,
) -> Replay:
    """`top` is the use at which an eviction feature would take an offer back."""
    variants = {name: settings.model_copy(update={"policy": name}) for name in POLICIES}
    offers: dict[str, list[float]] = {name: [] for name in POLICIES}
    past = formulas.begin(resource, 100, times_s[0])
    for time_s, percent in zip(times_s, used, strict=True):
        if percent is not None:
            past = formulas.observe(past, time_s, percent)
        for name, variant in variants.items():
            # Without a reading the agent withdraws its offer.
            offer = 0.0
            if percent is not None:
                offer = formulas.offer_percent(past, variant, ceiling=ceiling, top_percent=top)
            offers[name].append(math.floor(offer * 100 + ROUNDING) / 100)
    peaks = _peaks_ahead(times_s, used)
    oracle = [max(ceiling - peaks.get(row, ceiling), 0.0) for row in range(len(used))]
    scores = {
        name: _score(series, peaks, ceiling)
        for name, series in {**offers, "oracle": oracle}.items()
    }
    return Replay(ceiling, offers, scores if peaks else {})


def _peaks_ahead(times_s: Sequence[float], used: Sequence[float | None]) -> dict[int, float]:
    """The next hour's peak, for each row after the warm-up whose next hour is in the file."""
    peaks = {}
    ahead: deque[tuple[float, float]] = deque()  # Later in time, and higher, towards the right.
    for row in reversed(range(len(used))):
        time_s, percent = times_s[row], used[row]
        while ahead and ahead[-1][0] > time_s + HORIZON_S:
            ahead.pop()
        if percent is None:
            continue
        if ahead and times_s[0] + WARM_UP_S <= time_s <= times_s[-1] - HORIZON_S:
            peaks[row] = ahead[-1][1]
        while ahead and ahead[0][1] <= percent:
            ahead.popleft()
        ahead.appendleft((time_s, percent))
    return peaks


def _score(offers: Sequence[float], peaks: Mapping[int, float], ceiling: int) -> Score:
    """Online work that passes the ceiling while nothing is lent is no overrun."""
    overruns = sum(
        offers[row] > 0 and offers[row] + peak > ceiling + ROUNDING for row, peak in peaks.items()
    )
    return Score(len(peaks), sum(offers[row] for row in peaks), overruns)
