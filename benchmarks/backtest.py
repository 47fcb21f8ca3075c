"""Time `slackwater backtest --prometheus` on ten days of a made-up fleet, in a real Prometheus.

A few nodes are generated, and the rest are their clones.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import harness, stored_history
from benchmarks.cloned_blocks import Labels, clone_series
from slackwater.backtest.arrays import Array
from tests.support.prometheus import backfill

DAY_S, DAYS = 86_400, 10
END_S = 1_772_323_200  # 2026-03-01.
BLOCK_HOURS = 18  # The longest that Prometheus makes with its default retention.
ORIGINAL_SAMPLES = 4_000_000
GIB = 1 << 30


class Shape(NamedTuple):
    nodes: int
    cpus: int
    interval_s: int


SHAPES = (Shape(1000, 4, 60), Shape(50, 32, 15))


def node_series(shape: Shape, seed: int, times_s: Array) -> Iterator[tuple[str, Labels, Array]]:
    """A daily wave, a nightly burst and noise, with counters in the kernel's hundredths."""
    draw, count = np.random.default_rng(seed), len(times_s)
    wave = np.sin(2 * np.pi * (times_s / DAY_S + draw.uniform(0, 0.2)))
    burst = (times_s + draw.uniform(0, DAY_S)) % DAY_S < 1200
    use = draw.uniform(0.15, 0.4) * (1 + 0.4 * wave) + 0.25 * burst
    for cpu in range(shape.cpus):
        iowait = draw.uniform(0, 0.02, count)
        idle = np.clip(1 - use - iowait + draw.normal(0, 0.04, count), 0, 0.98)
        for mode, shares in (("idle", idle), ("iowait", iowait)):
            counter = (1e5 + np.cumsum(shares * shape.interval_s)).round(2)
            yield "node_cpu_seconds_total", {"cpu": str(cpu), "mode": mode}, counter
    total = shape.cpus * 4 * GIB
    used = draw.uniform(0.3, 0.55) + 0.04 * wave + draw.normal(0, 0.003, count)
    yield "node_memory_MemAvailable_bytes", {}, total * (1 - used) // 4096 * 4096
    yield "node_memory_MemTotal_bytes", {}, np.full(count, total)
    yield "node_memory_Hugetlb_bytes", {}, np.zeros(count)
    yield "node_uname_info", {"sysname": "Linux"}, np.ones(count)


def generate(shape: Shape, directory: Path) -> None:
    times_s = np.arange(END_S - DAYS * DAY_S - 607, END_S, shape.interval_s, dtype=np.float64)
    originals = max(ORIGINAL_SAMPLES // (len(times_s) * (2 * shape.cpus + 4)), 1)
    series = [
        (metric, {**labels, "job": "node", "instance": str(seed)}, values)
        for seed in range(min(originals, shape.nodes))
        for metric, labels, values in node_series(shape, seed, times_s)
    ]
    blocks = times_s // (BLOCK_HOURS * 3600)
    for rows in (blocks == each for each in np.unique(blocks)):
        stamps = times_s[rows].astype(int).tolist()
        part = ((m, labels, zip(stamps, v[rows].tolist(), strict=True)) for m, labels, v in series)
        backfill(directory, part, BLOCK_HOURS)

    def clones(labels: Labels) -> Iterator[Labels]:
        for node in range(int(labels["instance"]), shape.nodes, originals):
            named = {"nodename": f"node-{node:04}"} if "sysname" in labels else {}
            yield {**labels, **named, "instance": f"10.0.{node // 250}.{node % 250 + 1}:9100"}

    clone_series(directory, clones)


def measure(shape: Shape) -> Sequence[str]:
    history = stored_history.cached("backtest", shape, partial(generate, shape))
    until = datetime.fromtimestamp(END_S, UTC).isoformat()
    summary, costs = stored_history.timed(history, "backtest", "--until", until)
    if summary["nodeCount"] != shape.nodes or summary["findings"]:
        sys.exit(f"benchmark failed: {summary['nodeCount']} nodes, {summary['findings']}")
    samples = shape.nodes * 2 * shape.cpus * DAYS * DAY_S // shape.interval_s
    fleet = f"{shape.nodes:,}", str(shape.cpus), f"{shape.interval_s} s"
    return *fleet, f"{samples / 1e6:,.0f} million", *costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fleet",
        nargs=3,
        type=harness.positive(int),
        metavar=("NODES", "CPUS", "INTERVAL_S"),
        help="measure this fleet instead",
    )
    args = parser.parse_args()
    shapes = [Shape(*args.fleet)] if args.fleet else SHAPES
    headings = ("Nodes", "CPUs each", "Scraped every", "CPU samples", *stored_history.COSTS)
    print(harness.markdown_table(headings, [measure(shape) for shape in shapes]))


if __name__ == "__main__":
    harness.run(main)
