"""What counters gained, exactly.

PromQL's `increase` extrapolates to the edges of its window, so three evictions may come out as
3.4. Between two resets a counter only rises, so its lowest and its last sample say all there is to
know. Only those are fetched, and a stretch that holds a reset is split until it is short enough to
fetch whole.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from slackwater.prometheus.client import Prometheus, Series
from slackwater.prometheus.promql import Selector

PIECE_S, WHOLE_S, SPLIT = 6 * 3600, 900, 24

Key = frozenset[tuple[str, str]]


class Rise(NamedTuple):
    """Of one series."""

    first: float
    last: float
    gained: float
    resets: int

    @classmethod
    def of(cls, values: Iterable[float]) -> "Rise":
        values = list(values)
        steps = [(a, b) for a, b in pairwise(values) if a != b]
        gained = sum(b - a if a < b else b for a, b in steps)
        return cls(values[0], values[-1], gained, sum(b < a for a, b in steps))

    def then(self, later: "Rise") -> "Rise":
        """Across whatever gap lies between the two."""
        join = Rise.of((self.last, later.first))
        gained, resets = (self.gained + join.gained + later.gained), self.resets + join.resets
        return Rise(self.first, later.last, gained, resets + later.resets)


def extend(rises: dict[Key, Rise], later: dict[Key, Rise]) -> None:
    for key, rise in later.items():
        rises[key] = rises[key].then(rise) if key in rises else rise


def read_rises(
    server: Prometheus, metric: str, selector: Selector, start_s: float, end_s: float
) -> dict[Key, Rise]:
    """From each series' first sample in this time to its last. Every series has a `node`."""
    pieces = math.ceil((end_s - start_s) / PIECE_S)
    return _in_pieces(server, metric, selector, start_s, end_s, pieces)


def _in_pieces(
    server: Prometheus, metric: str, selector: Selector, start_s: float, end_s: float, pieces: int
) -> dict[Key, Rise]:
    step_ms = math.ceil(1000 * (end_s - start_s) / pieces)
    step_s, window = step_ms / 1000, f"{selector.of(metric)}[{step_ms}ms]"

    def by_piece(query: str) -> dict[int, dict[Key, float]]:
        found = defaultdict[int, dict[Key, float]](dict)
        for series in server.over(query, start_s + step_s, start_s + pieces * step_s, step_s):
            key = series.key
            for time_s, value in series.samples:
                found[round((time_s - start_s) / step_s) - 1][key] = value
        return found

    lowest, last = by_piece(f"min_over_time({window})"), by_piece(f"last_over_time({window})")
    broken, rises = by_piece(f"resets({window}) > 0"), dict[Key, Rise]()
    for piece in range(pieces):
        found = {
            key: Rise.of((lowest[piece].get(key, value), value))
            for key, value in last[piece].items()
        }
        if broken[piece]:
            nodes = selector.among("node", {dict(key).get("node", "") for key in broken[piece]})
            from_s = start_s + piece * step_s
            if step_s > WHOLE_S:
                found |= _in_pieces(server, metric, nodes, from_s, from_s + step_s, SPLIT)
            else:
                found |= whole(server.at(f"{nodes.of(metric)}[{step_ms}ms]", from_s + step_s))
        extend(rises, found)
    return rises


def whole(answer: Iterable[Series]) -> dict[Key, Rise]:
    return {each.key: Rise.of(v for _, v in each.samples) for each in answer if each.samples}
