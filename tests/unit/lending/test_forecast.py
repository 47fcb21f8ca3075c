"""The lending formulas, and the history behind the forecast."""

import random

import pytest

from policies import forecast, lending
from policies.forecast import KEPT_SLOTS, SLOT_S
from policies.settings.lending import OverSubscription


def after(percents, resource="cpu", step_s=SLOT_S):
    past = lending.begin(resource, 8000, 0)
    for row, percent in enumerate(percents):
        past = lending.observe(past, row * step_s, percent)
    return past


def offer(past, **settings):
    return lending.offer_percent(past, OverSubscription(**settings), ceiling=80)


@pytest.mark.parametrize(
    ("idle", "mean"), [([10, 20], 16.66), ([10, 20, 40], 30), ([99] + [40] * 9 + [60], 50.01)]
)
def test_ratio_weights_the_last_ten_samples_as_volcano_does(idle, mean):
    past = after([100 - share for share in idle])
    assert offer(past, policy="ratio", ratio=100) == pytest.approx(mean, abs=0.01)


def test_caution_fades_over_the_first_day_and_is_greater_for_memory():
    slots = (1, 13 + 144, 13 + 288)
    assert [offer(after([20] * n)) for n in slots] == [40, 50, 59]
    assert [offer(after([20] * n, "memory")) for n in slots] == [30, 45, 55]


def test_margin_is_the_rise_that_only_the_stated_share_of_hours_exceeded():
    past = after([20] * 200 + [50] + [20] * 200)  # 12 of 388 hours, or 3%, rose by 30.
    assert (offer(past, risk=1.0), offer(past, risk=5.0)) == (29, 59)


def test_short_cpu_spike_counts_by_its_minute_and_for_five_minutes():
    spike = [10] * 6 + [70]
    assert offer(after(spike + [10] * 20, step_s=10)) == 60 - 20
    assert offer(after(spike + [10] * 40, step_s=10)) == 60 - 10


def test_history_is_bounded_and_resumes_as_if_never_stopped():
    draw = random.Random(1)
    running = forecast.resume(None, 8000, 0)
    for slot in range(KEPT_SLOTS + 300):
        if draw.random() < 0.9:
            running = forecast.record(running, slot * SLOT_S, draw.uniform(0, 100))
    assert len(running.history.peaks) == KEPT_SLOTS
    assert forecast.resume(running.history, 8000, slot * SLOT_S) == running


def test_history_survives_a_clock_set_back_but_not_a_resize_or_a_week_away():
    history = after([20] * 400).forecast.history
    assert forecast.record(forecast.resume(history, 8000, 0), 0, 20).maturity == 1
    assert forecast.resume(history, 16000, 400 * SLOT_S).maturity == 0
    assert forecast.record(forecast.resume(history, 8000, 2e9), 2e9, 20).maturity == 0
