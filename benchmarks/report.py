"""Time `slackwater report` on a week of a made-up fleet, in a real Prometheus.

Two nodes are generated, and the rest are their clones. The agent on one of them restarts.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from agent.accounts import catalogue
from benchmarks import harness, stored_history
from benchmarks.cloned_blocks import Labels, clone_series
from tests.support.fleet import DAY_S, HOUR_S, UNTIL, USUAL, Life, joined, loss, scheduler, waits
from tests.support.prometheus import backfill

WEEK_S, RESTART_S = 7 * DAY_S, 50 * HOUR_S
NAMESPACES, SERVICES = 10, 5


class Shape(NamedTuple):
    nodes: int
    interval_s: int


SHAPES = (Shape(100, 60), Shape(1000, 60), Shape(100, 15))


def lives(interval_s: int) -> list[Life]:
    rates: dict[tuple[Any, ...], float] = {}
    for namespace in (f"team-{n}" for n in range(NAMESPACES)):
        rates[catalogue.ONLINE, namespace] = 3
        rates |= {(catalogue.WAITED, namespace, each): 0.01 for each in ("cpu", "memory", "io")}
    for n in range(SERVICES):
        rates |= waits(f"team-{n}", "web", "nightly", 0.2)
    life = partial(Life, "fleet", rates=rates, scrape_s=interval_s)
    return [
        life("0", WEEK_S, events=loss(DAY_S, "evicted", 600)),
        life("1", WEEK_S, RESTART_S + interval_s),
        life("1", RESTART_S, events=loss(DAY_S, "evicted", 600)),
    ]


def generate(shape: Shape, directory: Path) -> None:
    def clones(labels: Labels) -> Iterator[Labels]:
        if labels["job"] == "scheduler":
            yield labels
            return
        for node in range(int(labels["instance"]), shape.nodes, 2):
            yield {**labels, **{k: f"node-{node:04}" for k in ("instance", "node") if k in labels}}

    backfill(directory, [*joined(lives(shape.interval_s)), *scheduler("fleet", WEEK_S)])
    clone_series(directory, clones)


def measure(shape: Shape) -> Sequence[str]:
    history = stored_history.cached("report", shape, partial(generate, shape))
    summary, costs = stored_history.timed(history, "report", "--since=7d", UNTIL)
    accounted_s = shape.nodes * WEEK_S - shape.nodes // 2 * shape.interval_s
    used_h = USUAL[catalogue.CPU_USED, "etl"] * accounted_s / HOUR_S
    found = summary["coreHours"]["used"], summary["losses"]["evicted"]["count"]
    if not math.isclose(found[0], used_h) or found[1] != shape.nodes:
        sys.exit(f"benchmark failed: {found}, not {(used_h, shape.nodes)}")
    series = sum(1 for _ in lives(DAY_S)[0].series())
    samples = shape.nodes * series * WEEK_S // shape.interval_s
    return f"{shape.nodes:,}", f"{shape.interval_s} s", f"{samples / 1e6:,.0f} million", *costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fleet",
        nargs=2,
        type=harness.positive(int),
        metavar=("NODES", "INTERVAL_S"),
        help="measure this fleet instead; the interval must divide an hour",
    )
    args = parser.parse_args()
    rows = [measure(shape) for shape in ([Shape(*args.fleet)] if args.fleet else SHAPES)]
    headings = ("Nodes", "Scraped every", "Samples", *stored_history.COSTS)
    print(harness.markdown_table(headings, rows))


if __name__ == "__main__":
    harness.run(main)
