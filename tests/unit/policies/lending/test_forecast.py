"""The lending formulas, and the history behind the forecast."""

import random

import pytest

from policies.api.actions import History
from policies.lending import forecast, formulas
from policies.lending.forecast import KEPT_SLOTS
from policies.lending.outlook import DAY_SLOTS, SLOT_S, WEEK_SLOTS
from policies.lending.settings import OverSubscription
from slackwater.backtest.replay import replay

HOUR_S, DAY_S = 3600, 86_400
NOON_S = 12 * HOUR_S
# What a node that is steady at 25% lends: the ceiling of 80, less its use and the headroom.
STEADY = {"cpu": 53.75, "memory": 50}
both = pytest.mark.parametrize("resource", ["cpu", "memory"])


def after(percents, resource="cpu", step_s=SLOT_S):
    past = formulas.begin(resource, 8000, 0)
    for row, percent in enumerate(percents):
        past = formulas.observe(past, row * step_s, percent)
    return past


def offer(past, **settings):
    return formulas.offer_percent(past, OverSubscription(**settings), ceiling=80)


def replayed(use, days, resource="cpu", step_s=SLOT_S, **settings):
    times_s = range(0, days * DAY_S, step_s)
    return replay(times_s, [use(t) for t in times_s], resource, OverSubscription(**settings), 80)


def offer_at(result, day, hour):
    return result.offers["forecast"][int(day * DAY_S + hour * HOUR_S) // SLOT_S]


def share_of_oracle(result):
    return result.scores["forecast"].offered / result.scores["oracle"].offered


def bursts(days, start_s=lambda day: NOON_S, length_s=600):
    def use(time_s):
        day, clock_s = divmod(time_s, DAY_S)
        return 100 if day in days and 0 <= clock_s - start_s(day) < length_s else 25

    return use


@pytest.mark.parametrize(
    ("idle", "mean"), [([10, 20], 16.66), ([10, 20, 40], 30), ([99] + [40] * 9 + [60], 50.01)]
)
def test_ratio_weights_the_last_ten_samples_as_volcano_does(idle, mean):
    past = after([100 - share for share in idle])
    assert offer(past, policy="ratio", ratio=100) == pytest.approx(mean, abs=0.01)


@pytest.mark.parametrize("policy", ["forecast", "ratio", "threshold"])
def test_offline_use_narrows_the_offer_while_it_lasts_and_stays_out_of_the_history(policy):
    quiet = busy = formulas.begin("cpu", 8000, 0)
    for time_s in range(0, 600, 10):
        quiet, busy = formulas.observe(quiet, time_s, 20), formulas.observe(busy, time_s, 20, 30)
    assert (busy.level_percent, busy.samples[-1].used_percent) == (20, 50)
    assert busy.forecast == quiet.forecast
    narrowed = offer(quiet, policy=policy) - offer(busy, policy=policy)
    assert narrowed == pytest.approx(0.6 * 30 if policy == "ratio" else 30)
    for time_s in range(600, 700, 10):
        busy = formulas.observe(busy, time_s, 20)
    assert offer(busy, policy=policy) == pytest.approx(offer(quiet, policy=policy))


@pytest.mark.parametrize("policy", ["forecast", "ratio", "threshold"])
@pytest.mark.parametrize(("top", "lent"), [(42, 12), (25, 0)])
def test_no_policy_fills_the_node_beyond_the_top(policy, top, lent):
    past = formulas.observe(formulas.begin("memory", 8000, 0), 0, 20, 10)
    settings = OverSubscription(policy=policy)
    assert formulas.offer_percent(past, settings, ceiling=80, top_percent=top) == lent


def test_caution_fades_over_the_first_day_and_is_greater_for_memory():
    slots = (1, 13 + 144, 13 + 288)
    assert [offer(after([20] * n)) for n in slots] == [50, 54.375, 58.75]
    assert [offer(after([20] * n, "memory")) for n in slots] == [30, 42.5, 55]


def test_short_cpu_spike_counts_by_its_minute_and_fades_within_the_hour():
    spike = [10] * 6 + [70]
    offers = [offer(after(spike + [10] * rows, step_s=10)) for rows in (20, 100, 400)]
    assert offers == pytest.approx([70 - 20, 70 - 16, 70 - 10], abs=0.1)


@both
@pytest.mark.parametrize("step_s", [300, 60])
def test_nothing_is_lent_ahead_of_a_daily_burst_and_nearly_all_otherwise(resource, step_s):
    result = replayed(bursts(range(5)), 5, resource, step_s)
    assert result.scores["forecast"].overruns == 0
    assert share_of_oracle(result) >= 0.8
    last_day = result.offers["forecast"][-DAY_S // step_s :]
    assert set(last_day[(NOON_S - HOUR_S) // step_s : (NOON_S + 600) // step_s]) == {0}
    assert last_day[10 * HOUR_S // step_s] == last_day[14 * HOUR_S // step_s] == STEADY[resource]


@pytest.mark.parametrize(
    ("resource", "noise", "step_s"), [("cpu", 2, 300), ("cpu", 2, 60), ("memory", 0.5, 300)]
)
def test_daily_burst_is_awaited_through_noise_and_a_start_that_varies(resource, noise, step_s):
    draw = random.Random(3)
    starts_s = [NOON_S + draw.uniform(-300, 300) for _ in range(7)]
    use = bursts(range(7), starts_s.__getitem__)
    result = replayed(lambda t: min(use(t) + draw.gauss(0, noise), 100), 7, resource, step_s)
    assert result.scores["forecast"].overrun_percent <= 1
    assert share_of_oracle(result) >= 0.8
    offers = result.offers["forecast"]
    for day in range(1, 7):
        row = int(day * DAY_S + starts_s[day]) // step_s + 1
        assert set(offers[row - HOUR_S // step_s : row]) == {0}


@both
def test_weekly_burst_surprises_once_and_may_skip_a_week(resource):
    result = replayed(bursts({3, 10, 24}), 25, resource)
    assert result.scores["forecast"].overruns == 12  # The hour before the first.
    assert [offer_at(result, day, 11.5) for day in (10, 17, 24)] == [0, 0, 0]
    assert offer_at(result, 9, 11.5) == offer_at(result, 23, 11.5) == STEADY[resource]
    assert share_of_oracle(result) >= 0.85


@both
def test_office_hours_are_awaited_on_monday_and_lent_at_the_weekend(resource):
    def use(time_s):
        day, clock_s = divmod(time_s, DAY_S)
        return 60 if day % 7 < 5 and 9 * HOUR_S <= clock_s < 17 * HOUR_S else 25

    result = replayed(use, 15, resource)
    assert result.scores["forecast"].overruns == 0
    assert offer_at(result, 14, 8.5) == offer_at(result, 14, 12) == STEADY[resource] - 35
    assert offer_at(result, 12, 12) == offer_at(result, 13, 12) == STEADY[resource]
    assert share_of_oracle(result) >= 0.8


@pytest.mark.parametrize(("resource", "wary"), [("cpu", 0), ("memory", 10)])
@pytest.mark.parametrize("length_s", [600, 3 * HOUR_S])
def test_one_off_burst_costs_its_hour_the_next_day_and_memory_a_wary_day(resource, wary, length_s):
    result = replayed(bursts({2}, length_s=length_s), 6, resource)
    assert offer_at(result, 2, 18) == offer_at(result, 3, 6) == STEADY[resource] - wary
    assert offer_at(result, 3, 11.5) == 0
    assert set(result.offers["forecast"][4 * DAY_SLOTS :]) == {STEADY[resource]}


def test_bursts_at_no_fixed_time_are_covered_unless_the_risk_allows_them():
    # Each spoils an hour of its day, which is 4% of the steps.
    use = bursts(range(8), lambda day: (2 + day * 5 % 21) * HOUR_S)
    careful, bold = (replayed(lambda t: min(use(t), 55), 8, risk=risk) for risk in (1.0, 10.0))
    assert (offer_at(careful, 7, 23.5), offer_at(bold, 7, 23.5)) == (53.75 - 30, 53.75)


@pytest.mark.parametrize("risk", [2.0, 10.0])
def test_overruns_on_a_noisy_node_come_near_the_risk(risk):
    draw = random.Random(5)
    score = replayed(lambda _: draw.uniform(0, 8) ** 2 * draw.random(), 14, risk=risk).scores
    assert risk / 3 <= score["forecast"].overrun_percent <= risk * 1.25


def test_offer_holds_still_while_use_flickers():
    offers = replayed(lambda t: 20 + t // SLOT_S % 2 * 10, 3).offers["forecast"][2 * DAY_SLOTS :]
    assert max(offers) - min(offers) <= 2
    assert 44 <= min(offers) <= max(offers) <= 80 - 30


def test_history_is_bounded_and_resumes_as_if_never_stopped():
    draw = random.Random(1)
    running = forecast.resume(None, 8000, 0)
    for slot in range(KEPT_SLOTS + 300):
        if draw.random() < 0.9 and slot % 1000 < 950:
            running = forecast.record(running, slot * SLOT_S, draw.uniform(0, 100))
            if slot % 997 == 0:
                assert forecast.resume(running.history, 8000, slot * SLOT_S) == running
    assert len(running.history.peaks) == KEPT_SLOTS
    assert forecast.resume(running.history, 8000, slot * SLOT_S) == running


def test_stored_week_with_gaps_is_kept_whole_and_its_burst_is_awaited_at_once():
    use, last = bursts(range(8)), WEEK_SLOTS + 119
    slots = range(last - WEEK_SLOTS + 1, last + 1)
    peaks = tuple(None if 1800 <= slot < 1900 else use(slot * SLOT_S) for slot in slots)
    past = formulas.begin("cpu", 8000, last * SLOT_S, History(8000, last, peaks))
    assert (past.forecast.history.peaks, past.forecast.known_s) == (peaks, 1916 * SLOT_S)
    at_ten, before_noon = (7 * DAY_S + hour * HOUR_S for hour in (10, 11.5))
    assert offer(formulas.observe(past, at_ten, 25)) == STEADY["cpu"]
    assert offer(formulas.observe(past, before_noon, 25)) == 0


def test_history_survives_a_clock_set_back_but_not_a_resize_or_a_month_away():
    history = after([20] * 400).forecast.history
    assert forecast.record(forecast.resume(history, 8000, 0), 0, 20).maturity == 1
    assert forecast.resume(history, 16000, 400 * SLOT_S).known_s == 0
    assert forecast.record(forecast.resume(history, 8000, 2e9), 2e9, 20).known_s == SLOT_S


def test_after_a_week_away_the_history_is_kept_but_caution_returns():
    past = formulas.observe(after([20] * 400), 10 * DAY_S, 20)
    assert (past.forecast.known_s, offer(past)) == (401 * SLOT_S, 50)
