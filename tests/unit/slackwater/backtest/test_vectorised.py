"""The fleet's replay gives what the agent's own policies give, row for row."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.lending.outlook import DAY_SLOTS, SLOT_S
from policies.lending.settings import OverSubscription
from slackwater.backtest.replay import replay
from slackwater.backtest.vectorised import replay_slots

PERCENT = st.integers(1, 100)
SETTINGS = st.builds(
    lambda **fields: OverSubscription().model_copy(update=fields),
    risk=st.sampled_from([0.1, 1.0, 20.0]) | st.floats(0.1, 20),
    ratio=PERCENT,
    cpu_threshold=PERCENT,
    memory_threshold=PERCENT,
)


def history(seed, slots):
    """Waves, habits, surprises and gaps. A coarse one is full of ties."""
    draw, at = np.random.default_rng(seed), np.arange(slots)
    used = draw.uniform(5, 40) + draw.choice([0, 10]) * np.sin(2 * np.pi * at / DAY_SLOTS)
    used += draw.normal(0, draw.choice([0, 0.5, 4]), slots)
    for every in (DAY_SLOTS, 7 * DAY_SLOTS):
        used += draw.choice([0, 9, 30]) * ((at + draw.integers(every)) % every < 3)
    used += draw.uniform(0, 50, slots) * (draw.random(slots) < draw.choice([0, 0.002, 0.03]))
    used = np.clip(used, 0, 100).round(draw.choice([0, 2]))
    used[draw.random(slots) < draw.choice([0, 0, 0.05, 0.9])] = math.nan
    for start in draw.integers(slots, size=draw.integers(3)):
        used[start : start + draw.choice([5, 13, 40, 400])] = math.nan
    return used


def check(first_slot, used, *arguments):
    times_s = [SLOT_S * (first_slot + row) for row in range(len(used))]
    wanted = replay(times_s, [None if math.isnan(x) else x for x in used.tolist()], *arguments)
    got = replay_slots(first_slot, used, *arguments)
    assert {name: offers.tolist() for name, offers in got.offers.items()} == wanted.offers
    assert got.scores == {name: pytest.approx(score) for name, score in wanted.scores.items()}


@settings(max_examples=30, deadline=None)
@given(
    st.integers(0, 10**7),
    st.builds(history, st.integers(0, 2**32), st.sampled_from([1, 2, 14, 301, 700, 2400])),
    st.sampled_from(["cpu", "memory"]),
    SETTINGS,
    st.integers(50, 100),
    st.just(100) | st.integers(0, 100),
)
def test_offers_and_scores_are_the_agents(first_slot, used, resource, lending, ceiling, top):
    check(first_slot, used, resource, lending, ceiling, top)


@pytest.mark.parametrize(("resource", "gap_days"), [("cpu", 0), ("memory", 8), ("cpu", 31)])
def test_so_they_are_beyond_the_history_that_the_agent_keeps(resource, gap_days):
    used = history(gap_days + 1, 35 * DAY_SLOTS)
    used[2 * DAY_SLOTS : (2 + gap_days) * DAY_SLOTS] = math.nan
    check(5_900_003, used, resource, OverSubscription(), 80)
