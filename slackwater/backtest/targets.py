"""A first, coarse look at the period: which exporters there were, and how they were scraped."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from policies.api.actions import Lent
from policies.lending.outlook import SLOT_S
from slackwater.backtest import queries
from slackwater.backtest.arrays import Array
from slackwater.prometheus.access import Period
from slackwater.prometheus.client import Prometheus, Series
from slackwater.prometheus.progress import with_progress
from slackwater.prometheus.promql import Selector

USUAL_INTERVAL_S = 60
_LOOKS, _LOOKS_A_PAGE = 240, 24
_UNAME_LABELS = ("domainname", "machine", "nodename", "release", "sysname", "version")

Key = frozenset[tuple[str, str]]


@dataclass(eq=False)
class Target:
    """One set of labels. A node has several if they change, or if it is scraped twice."""

    labels: Mapping[str, str]
    first_s: float = math.inf
    last_s: float = -math.inf
    """It has no samples outside of these."""
    sizes: dict[Lent, set[float]] = field(default_factory=lambda: {"cpu": set(), "memory": set()})
    """The least and the most that were seen, in CPUs and bytes."""
    intervals_s: Counter[int] = field(default_factory=Counter)
    idle: Array = field(default_factory=lambda: np.empty((0, 2)))
    """Times, and the first CPU's idle counter at each. It tells one machine from another."""
    has_iowait: bool = False
    hostname: str = ""

    @property
    def key(self) -> Key:
        return frozenset(self.labels.items())

    @property
    def interval_s(self) -> int:
        """The longest that lasted. One that is rarely seen was an outage."""
        seen = sorted(self.intervals_s.elements())
        return seen[(len(seen) - 1) * 9 // 10] if seen else USUAL_INTERVAL_S

    def steady_size(self, resource: Lent) -> float | None:
        return min(self.sizes[resource]) if len(self.sizes[resource]) == 1 else None


def as_array(series: Series) -> Array:
    """A row for each sample: its time and its value."""
    flat = np.fromiter(chain.from_iterable(series.samples), np.float64, 2 * len(series.samples))
    return flat.reshape(-1, 2)


def find_targets(server: Prometheus, selector: Selector, period: Period) -> list[Target]:
    step_s = SLOT_S * math.ceil(max(period.seconds / _LOOKS, 3600) / SLOT_S)
    times_s = range(period.end_s, period.start_s, -step_s)[::-1]
    questions: dict[str, Callable[[Target, Array], None]] = {
        queries.first_counter(selector, "idle", step_s): _note_idle,
        queries.first_counter(selector, "iowait", step_s): _note_iowait,
        queries.scrape_interval(selector, step_s): _note_intervals,
        queries.cpu_count(selector): lambda target, seen: _note_size(target, "cpu", seen),
        queries.memory_size(selector, step_s): lambda t, seen: _note_size(t, "memory", seen),
    }
    targets: dict[Key, Target] = {}
    hostnames: dict[Key, str] = {}
    pages = [times_s[at : at + _LOOKS_A_PAGE] for at in range(0, len(times_s), _LOOKS_A_PAGE)]
    for page in with_progress(pages, "Finding nodes"):
        for query, note in questions.items():
            for series in server.over(query, page[0], page[-1], step_s):
                if series.samples:
                    target = targets.setdefault(series.key, Target(dict(sorted(series.key))))
                    target.first_s = min(target.first_s, series.samples[0][0] - step_s)
                    target.last_s = max(target.last_s, series.samples[-1][0] + step_s)
                    note(target, as_array(series))
        for series in server.over(queries.uname(selector, step_s), page[0], page[-1], step_s):
            name = series.labels.get("exported_nodename") or series.labels.get("nodename", "")
            hostnames[_without_uname(series.key)] = name
    for key, target in targets.items():
        target.hostname = hostnames.get(_without_uname(key), "")
    return list(targets.values())


def _note_idle(target: Target, seen: Array) -> None:
    target.idle = np.concatenate([target.idle, seen])


def _note_iowait(target: Target, _: Array) -> None:
    target.has_iowait = True


def _note_intervals(target: Target, seen: Array) -> None:
    target.intervals_s.update(max(round(each), 1) for each in seen[:, 1].tolist())


def _note_size(target: Target, resource: Lent, seen: Array) -> None:
    sizes = [*target.sizes[resource], *seen[:, 1].tolist()]
    target.sizes[resource] = {min(sizes), max(sizes)}


def _without_uname(labels: Iterable[tuple[str, str]]) -> Key:
    """Where the target has such a label too, as Helm's `release`, the metric's is `exported_`."""
    return frozenset(x for x in labels if x[0].removeprefix("exported_") not in _UNAME_LABELS)
