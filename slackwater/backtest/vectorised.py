"""`replay` for rows that are one slot apart, worked out for all rows at once.

A fleet has millions of rows, and the agent's code takes minutes over them. Each function here
restates the one of `policies.lending` that it names. A property test holds the two to the same
offers, row for row, so a change to a policy must be made here too.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from policies.api.actions import Lent
from policies.lending import outlook
from policies.lending.forecast import EPISODE_SLOTS
from policies.lending.formulas import CAUTION, RATIO_SAMPLES
from policies.lending.outlook import DAY_SLOTS, HORIZON_SLOTS, JITTER_SLOTS, WEEK_SLOTS
from policies.lending.settings import OverSubscription
from slackwater.backtest.arrays import Array, row_median, unknown, window_max, windows
from slackwater.backtest.replay import ROUNDING, Score


class ArrayReplay(NamedTuple):
    offers: Mapping[str, Array]
    scores: Mapping[str, Score]


def replay_slots(
    first_slot: int,
    used: Array,
    resource: Lent,
    settings: OverSubscription,
    ceiling: int,
    top: int = 100,
) -> ArrayReplay:
    """`used` is in percent, to two decimals as the agent's history is."""
    threshold = settings.cpu_threshold if resource == "cpu" else settings.memory_threshold
    spare = {
        "forecast": ceiling - used - _margin(first_slot, used, resource, settings.risk),
        "ratio": _mean_idle(used) * settings.ratio / 100,
        "threshold": threshold - used,
    }
    offers = {  # `fmax` makes the offer 0 where there is no reading.
        name: np.floor(np.fmax(np.minimum(each, top - used), 0) * 100 + ROUNDING) / 100
        for name, each in spare.items()
    }
    return ArrayReplay(offers, _scores(offers, used, ceiling))


def _scores(offers: Mapping[str, Array], used: Array, ceiling: int) -> dict[str, Score]:
    ahead = window_max(used, 1, 1 + HORIZON_SLOTS)
    scored = ~np.isnan(used + ahead)
    scored[:DAY_SLOTS] = scored[-HORIZON_SLOTS:] = False
    if not len(peaks := ahead[scored]):
        return {}
    series = {name: each[scored] for name, each in offers.items()}
    series["oracle"] = np.maximum(ceiling - peaks, 0)
    return {
        name: Score(
            len(peaks),
            float(each.sum()),
            int(((each > 0) & (each + peaks > ceiling + ROUNDING)).sum()),
        )
        for name, each in series.items()
    }


def _mean_idle(used: Array) -> Array:
    """The policy `ratio` in `formulas.offer_percent`. It counts samples, so it reads over gaps."""
    known, mean = ~np.isnan(used), unknown(len(used))
    weights = 2.0 ** np.arange(RATIO_SAMPLES)
    idle = windows(100 - used[known], 1 - RATIO_SAMPLES, 1)
    mean[known] = np.nansum(idle * weights, axis=1) / (~np.isnan(idle) * weights).sum(axis=1)
    return mean


def _margin(first_slot: int, used: Array, resource: Lent, risk_percent: float) -> Array:
    """`formulas.margin_percent`."""
    # Whole hours, with room in front for the rises that look ahead into the first rows.
    front = 2 * HORIZON_SLOTS + first_slot % HORIZON_SLOTS
    back = -(front + len(used)) % HORIZON_SLOTS
    peaks = np.concatenate([unknown(front), used, unknown(back)])
    caution, expected = CAUTION[resource], _expected_peaks(peaks)
    errors = window_max(peaks, 1, 1 + HORIZON_SLOTS) - expected
    error, judged = _error_percent(errors, risk_percent * caution.risk_factor)
    day_error = np.nan_to_num(window_max(errors, -HORIZON_SLOTS - DAY_SLOTS, -HORIZON_SLOTS))
    error += np.clip(day_error - error, 0, caution.surprise_percent)
    rise = np.maximum(expected + error - peaks, 0)
    maturity = np.minimum(judged / DAY_SLOTS, 1)
    cold = (caution.cold_percent - caution.headroom_percent) * (1 - maturity)
    margin: Array = rise + caution.headroom_percent + cold
    return margin[front : front + len(used)]


def _expected_peaks(peaks: Array) -> Array:
    """`outlook.look_ahead` and `Outlook.peak_percent`."""
    median = row_median(windows(peaks, -HORIZON_SLOTS, 0))
    ahead = (1 - JITTER_SLOTS, 1 + HORIZON_SLOTS + JITTER_SLOTS)
    lowest = -window_max(-peaks, *ahead)
    rises = window_max(peaks, *ahead) - np.where(np.isnan(median), lowest, median)
    daily, weekly = (
        windows(rises, -count * slots, 0)[:, ::slots][:, ::-1].copy()
        for count, slots in ((outlook.DAYS, DAY_SLOTS), (outlook.WEEKS, WEEK_SLOTS))
    )
    base = np.where(np.isnan(median), peaks, median)
    spike = np.maximum(np.nan_to_num(window_max(peaks, -HORIZON_SLOTS, 0)), peaks) - base
    rise = outlook.PEAK_WEIGHT * spike + outlook.RISE_WEIGHT * np.nan_to_num(row_median(daily))
    burst = np.maximum(_recurring(daily), _recurring(weekly))
    expected: Array = base + np.where(burst > rise + outlook.BURST_PERCENT, burst, rise)
    return expected


def _recurring(rises: Array) -> Array:
    """`outlook._recurring`, for each row."""
    known, each = ~np.isnan(rises), np.arange(len(rises))
    latest = rises[each, known.argmax(axis=1)]
    second = np.sort(rises)[each, known.sum(axis=1) - 2]  # With under two, one of the NaNs.
    found: Array = np.nan_to_num(np.fmax(latest, second))
    return found


def _error_percent(errors: Array, risk_percent: float) -> tuple[Array, Array]:
    """`Forecast.error_percent`, and the number of errors that it drew on.

    The week that is judged moves by the hour. So the few errors that can matter are picked once
    for each hour, worst first, and each of its slots skips those that it cannot know yet.
    """
    known, slots = ~np.isnan(errors), np.arange(len(errors), dtype=np.int32)
    before = np.append(0, known.cumsum())
    first = slots - slots % HORIZON_SLOTS - WEEK_SLOTS
    judged = before[np.maximum(slots - HORIZON_SLOTS, 0)] - before[np.maximum(first, 0)]
    skipped = (judged * risk_percent / 100).astype(np.int16).reshape(-1, HORIZON_SLOTS, 1)

    # Of two equal errors the later is the worse. An unknown one gets a slot that is never over.
    never = len(errors)
    by_rank = np.append(np.argsort(errors, kind="stable")[::-1], never).astype(np.int32)
    ranks = np.empty_like(slots)
    ranks[by_rank[:-1]] = slots
    ranks[~known] = never
    enough = int(skipped.max()) + 1 + (2 * EPISODE_SLOTS + 1) + HORIZON_SLOTS
    weeks = windows(ranks, -WEEK_SLOTS, -1, fill=never)[::HORIZON_SLOTS]
    candidates = by_rank[np.sort(np.partition(weeks, enough)[:, :enough])][:, np.newaxis]

    over = candidates < (slots - HORIZON_SLOTS).reshape(-1, HORIZON_SLOTS, 1)
    worst = np.take_along_axis(candidates, over.argmax(axis=2)[..., np.newaxis], axis=2)
    others = over & (np.abs(candidates - worst) > EPISODE_SLOTS)
    reached = others.cumsum(axis=2, dtype=np.int16) > skipped
    chosen = np.take_along_axis(candidates[:, 0], reached.argmax(axis=2), axis=1)
    return np.where(reached[..., -1], errors.take(chosen, mode="clip"), 0.0).ravel(), judged
