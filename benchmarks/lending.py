"""Score the lending policies on a set of usage files, as one-job and four-job nodes.

Every other file, in the order of their names, is the half that the forecast was tuned on.
Without files, made-up patterns are scored.
"""

import argparse
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from basics.errors import InputError
from benchmarks import harness, lending_patterns
from policies.api.actions import Lent
from policies.lending.settings import OverSubscription
from slackwater.backtest.replay import POLICIES, Replay, combined, replay
from slackwater.backtest.usage import Usage, read_usage

SETTINGS = OverSubscription()
NAMES = (*POLICIES, "oracle")
HEADINGS = ("jobs a node", "set", "nodes", *NAMES, "forecast's step")
SETS = {"tuning half": slice(0, None, 2), "other half": slice(1, None, 2), "all": slice(None)}


def read_jobs(source: Path) -> list[Usage]:
    if source.is_dir():
        return [read_usage(path, unit="percent") for path in sorted(source.rglob("*.csv"))]
    with tarfile.open(source) as archive, tempfile.TemporaryDirectory() as directory:
        for member in archive:
            if member.name.endswith(".csv") and (content := archive.extractfile(member)):
                (Path(directory) / Path(member.name).name).write_bytes(content.read())
        return read_jobs(Path(directory))


def replay_node(jobs: Sequence[Usage], resource: Lent) -> Replay:
    """A node's use is the mean of its jobs', row by row."""
    rows = zip(*(job.percents[resource] for job in jobs), strict=False)
    used = [None if None in row else fmean(each or 0 for each in row) for row in rows]
    return replay(jobs[0].times_s[: len(used)], used, resource, SETTINGS, SETTINGS.ceiling)


def table(jobs: Sequence[Usage], resource: Lent, sets: Sequence[str]) -> Iterator[Sequence[str]]:
    yield HEADINGS

    @cache
    def node(members: range) -> Replay:
        return replay_node([jobs[index] for index in members], resource)

    for size in (1, 4):
        for title in sets:
            some = range(len(jobs))[SETS[title]]
            starts = range(0, len(some) - size + 1, size)
            nodes = [node(some[start : start + size]) for start in starts]
            if nodes := [each for each in nodes if each.scores]:
                step = fmean(map(mean_step, nodes))
                yield (str(size), title, str(len(nodes)), *score_cells(nodes), f"{step:.2f}")


def pattern_table(resource: Lent) -> Iterator[Sequence[str]]:
    yield ("pattern", *NAMES)
    for name, used in lending_patterns.patterns():
        node = replay(lending_patterns.TIMES_S, used, resource, SETTINGS, SETTINGS.ceiling)
        yield (name, *score_cells([node]))


def score_cells(nodes: Sequence[Replay]) -> Iterator[str]:
    for name in NAMES:
        score = combined(node.scores[name] for node in nodes)
        yield f"{score.mean_offer_percent:.1f}%, {score.overrun_percent:.2f}%"


def mean_step(node: Replay) -> float:
    """How far the forecast's offer moves from one row to the next, in points of the node."""
    return fmean(abs(after - before) for before, after in pairwise(node.offers["forecast"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="?", help="a directory or tar archive of usage files"
    )
    parser.add_argument("--resource", choices=("cpu", "memory"), default="cpu")
    parser.add_argument(
        "--tuning-half", action="store_true", help="score that half alone, as tuning must"
    )
    args = parser.parse_args()
    if args.data is None:
        headings, *rows = pattern_table(args.resource)
    else:
        try:
            jobs = read_jobs(args.data)
        except (InputError, OSError, tarfile.TarError) as error:
            parser.error(str(error))
        if not jobs:
            parser.error(f"{args.data} holds no .csv file")
        sets = ["tuning half"] if args.tuning_half else [*SETS]
        headings, *rows = table(jobs, args.resource, sets)
    print(f"{args.resource}: mean offer, overruns\n")
    print(harness.markdown_table(headings, rows))


if __name__ == "__main__":
    harness.run(main)
