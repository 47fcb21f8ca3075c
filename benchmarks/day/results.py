"""What an arm measured, and the figures that follow from it. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from slackwater.demo.results import percentile

Arm = Literal["alone", "ordinary", "slackwater"]
ARMS: dict[Arm, str] = {
    "alone": "No batch work",
    "ordinary": "Ordinary pods, no agent",
    "slackwater": "Slackwater",
}
STALL_WINDOW_S = 10
WINDOWS = 48  # Half an hour of the day each.


class Counters(NamedTuple):
    busy_ticks: int
    all_ticks: int
    online_us: int
    batch_us: int
    run_ns: int
    wait_ns: int
    some_us: int
    full_us: int


@dataclass(frozen=True)
class Sample:
    at_s: float
    """From the start of the day."""
    counters: Counters
    offer_millicores: int | None = None
    requested_millicores: int = 0
    """By the jobs that run."""


@dataclass(frozen=True)
class Ending:
    name: str
    at_s: float
    cpu_s: float
    evicted: bool
    message: str = ""


@dataclass(frozen=True)
class Figures:
    """CPU use is in percent of the node, wait of the servers' CPU time, stalls of wall time."""

    from_s: float
    to_s: float
    node_percent: float
    online_percent: float
    batch_percent: float
    rest_percent: float
    p50_ms: float | None
    """None, like p99: no request was due."""
    p99_ms: float | None
    wait_percent: float | None
    """None: the servers did not run."""
    some_percent: float
    full_percent: float


@dataclass(frozen=True)
class Run:
    arm: Arm
    cpus: int
    samples: Sequence[Sample]
    """About one a second, from the start of the day to its end."""
    latencies_s: Sequence[Sequence[float]]
    """By the second in which the request was due."""
    endings: Sequence[Ending]

    @property
    def evictions(self) -> list[Ending]:
        return [each for each in self.endings if each.evicted]

    @property
    def finished(self) -> int:
        return len(self.endings) - len(self.evictions)

    @property
    def lost_s(self) -> float:
        return sum(each.cpu_s for each in self.evictions)

    @property
    def lost_percent(self) -> float:
        """Of all batch CPU time, that of the jobs which still run included."""
        batch_us = self.samples[-1].counters.batch_us - self.samples[0].counters.batch_us
        return 100e6 * self.lost_s / batch_us if self.lost_s else 0

    def whole(self) -> Figures:
        return self._between(self.samples[0], self.samples[-1])

    def windows(self) -> list[Figures]:
        last = len(self.samples) - 1
        edges = sorted({round(last * number / WINDOWS) for number in range(WINDOWS + 1)})
        return [self._between(*pair) for pair in pairwise(self.samples[n] for n in edges)]

    def worst_stalls(self) -> tuple[float, float]:
        """`some` and `full`, each in its worst ten seconds, or in all of a shorter day."""
        span = min(STALL_WINDOW_S, len(self.samples) - 1)
        pairs = zip(self.samples, self.samples[span:], strict=False)
        some, full = zip(*(_stalls(*pair) for pair in pairs), strict=True)
        return max(some), max(full)

    def _between(self, first: Sample, last: Sample) -> Figures:
        gained = Counters(*(b - a for a, b in zip(first.counters, last.counters, strict=True)))
        capacity_us = 1e6 * (last.at_s - first.at_s) * self.cpus
        node = 100 * gained.busy_ticks / gained.all_ticks
        online, batch = 100 * gained.online_us / capacity_us, 100 * gained.batch_us / capacity_us
        seconds = self.latencies_s[round(first.at_s) : round(last.at_s)]
        latencies_ms = sorted(1000 * each for second in seconds for each in second)
        some, full = _stalls(first, last)
        return Figures(
            from_s=first.at_s,
            to_s=last.at_s,
            node_percent=node,
            online_percent=online,
            batch_percent=batch,
            rest_percent=node - online - batch,
            p50_ms=percentile(latencies_ms, 50) if latencies_ms else None,
            p99_ms=percentile(latencies_ms, 99) if latencies_ms else None,
            wait_percent=100 * gained.wait_ns / gained.run_ns if gained.run_ns else None,
            some_percent=some,
            full_percent=full,
        )


def _stalls(first: Sample, last: Sample) -> tuple[float, float]:
    before, after, wall_us = first.counters, last.counters, 1e6 * (last.at_s - first.at_s)
    return (
        100 * (after.some_us - before.some_us) / wall_us,
        100 * (after.full_us - before.full_us) / wall_us,
    )
