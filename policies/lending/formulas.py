"""The three lending policies, in percent of the node. The agent and `backtest` both run these."""

from collections.abc import Mapping
from typing import NamedTuple

from policies.api.actions import History, Lent
from policies.api.settings import RELIEF_MARGIN_PERCENT, Threshold
from policies.lending import forecast
from policies.lending.forecast import Forecast
from policies.lending.outlook import SLOT_S
from policies.lending.settings import OverSubscription

RATIO_SAMPLES = 10
# A short CPU spike costs batch work a moment; only a lasting one should cost it its room.
SMOOTHING_S: dict[Lent, int] = {"cpu": 60, "memory": 1}


class Caution(NamedTuple):
    risk_factor: float
    headroom_percent: float
    """Errors come in runs, and the next may pass all that went before."""
    cold_percent: float
    """The headroom without any history. It shrinks to the usual as the first day's comes in."""
    surprise_percent: float
    """The most that the last day's worst error adds to the margin, however rare its like."""


# Too little CPU slows batch work down, but too little memory kills it. docs/forecast.md says how
# the figures were chosen.
CAUTION: dict[Lent, Caution] = {
    "cpu": Caution(risk_factor=1, headroom_percent=1.25, cold_percent=10, surprise_percent=0),
    "memory": Caution(risk_factor=0.1, headroom_percent=5, cold_percent=30, surprise_percent=10),
}


class Sample(NamedTuple):
    time_s: float
    protected_percent: float
    """Online work and the system."""
    offline_percent: float
    """Offline work that no batch request covers."""
    smoothed_protected_percent: float
    smoothed_offline_percent: float

    @property
    def used_percent(self) -> float:
        return self.protected_percent + self.offline_percent


class Past(NamedTuple):
    """What is known of one resource's non-batch use."""

    resource: Lent
    samples: tuple[Sample, ...]
    forecast: Forecast

    @property
    def level_percent(self) -> float:
        """The peak of the last slot's length, which is what past outlooks started from."""
        now_s = self.samples[-1].time_s
        return max(s.smoothed_protected_percent for s in self.samples if now_s - s.time_s < SLOT_S)


def begin(resource: Lent, size: int, time_s: float, stored: History | None = None) -> Past:
    return Past(resource, (), forecast.resume(stored, size, time_s))


def observe(
    past: Past, time_s: float, protected_percent: float, offline_percent: float = 0.0
) -> Past:
    """Offline use yields to online work, so it says nothing about the room that must be kept."""
    near = [s for s in past.samples if time_s - s.time_s < SMOOTHING_S[past.resource]]
    protected = (sum(s.protected_percent for s in near) + protected_percent) / (len(near) + 1)
    offline = (sum(s.offline_percent for s in near) + offline_percent) / (len(near) + 1)
    sample = Sample(time_s, protected_percent, offline_percent, protected, offline)
    recent = sum(time_s - s.time_s < SLOT_S for s in past.samples)
    samples = (*past.samples[-max(recent, RATIO_SAMPLES) :], sample)
    return Past(past.resource, samples, forecast.record(past.forecast, time_s, protected))


def margin_percent(past: Past, settings: OverSubscription) -> float:
    """How far above its level protected use may be within the hour. Never under the headroom."""
    caution, known, level = CAUTION[past.resource], past.forecast, past.level_percent
    error = known.error_percent(settings.risk * caution.risk_factor)
    error += min(max(known.day_error_percent - error, 0.0), caution.surprise_percent)
    rise = max(known.outlook.peak_percent(level) + error - level, 0.0)
    cold = (caution.cold_percent - caution.headroom_percent) * (1 - known.maturity)
    return rise + caution.headroom_percent + cold


def offer_percent(
    past: Past,
    settings: OverSubscription,
    *,
    ceiling: float,
    allocatable_percent: float = 100,
    top_percent: float = 100,
) -> float:
    """`top_percent` is the use at which an eviction feature would take the offer back."""
    offline = past.samples[-1].smoothed_offline_percent
    present = past.samples[-1].smoothed_protected_percent + offline
    if settings.policy == "forecast":
        spare = ceiling - past.level_percent - margin_percent(past, settings) - offline
    elif settings.policy == "ratio":
        idle = [max(allocatable_percent - s.used_percent, 0) for s in past.samples[-RATIO_SAMPLES:]]
        mean = sum(share * 2.0**age for age, share in enumerate(idle)) / (2.0 ** len(idle) - 1)
        spare = mean * settings.ratio / 100
    else:
        threshold = settings.cpu_threshold if past.resource == "cpu" else settings.memory_threshold
        spare = threshold - present
    return max(min(spare, top_percent - present, allocatable_percent), 0.0)


def bounds(
    resource: Lent, ceiling: int, features: Mapping[str, object], annotations: Mapping[str, str]
) -> tuple[int, int]:
    """The ceiling, and the top: what is lent above these, evictions would only take back."""
    sections = (each for each in features.values() if isinstance(each, Threshold))
    thresholds = [n for each in sections if (n := each.evicts_at(resource, annotations))]
    top = min((each - RELIEF_MARGIN_PERCENT for each in thresholds), default=100)
    return min([ceiling, *thresholds]), max(top, 0)
