"""The day that the online service follows: one of a usage history, or a built-in one."""

import math
import random
import tarfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from basics.errors import InputError
from benchmarks.lending import read_jobs
from slackwater.backtest.usage import Usage, read_usage

DAY_S = 86_400
STEP_S = 300
STEPS = DAY_S // STEP_S
LONGEST_GAP_STEPS = 12
LEAST_PERCENT = 0.5  # A service that got no requests could not be told from one that hangs.
RANKS = {"quietest": 0, "median": 0.5, "busiest": 1}


@dataclass(frozen=True)
class Day:
    source: str
    percents: tuple[float, ...]
    """Of the node's CPU, in equal steps."""

    def request_millicores(self, cpus: int) -> int:
        """The peak, rounded up to a tenth of a CPU."""
        return 100 * math.ceil(round(max(self.percents) * cpus / 10, 6))


def built_in() -> Day:
    """Quiet before dawn, busiest in the afternoon, and a little rough."""
    chance = random.Random(0)
    hours = (24 * step / STEPS for step in range(STEPS))
    curve = (35 - 20 * math.cos((hour - 4) * math.tau / 24) for hour in hours)
    return Day("the built-in daily curve", tuple(each * chance.uniform(0.9, 1.1) for each in curve))


def read_day(path: Path, job: str | None, number: int | None) -> Day:
    """By default the median job, and its second day if it has one. Raises InputError."""
    jobs = _read_named(path)
    name = pick_job(jobs, job or "median")
    usage, source = jobs[name], name
    if len(jobs) > 1:
        rank = "" if job and job not in RANKS else f", the {job or 'median'} by mean CPU"
        source = f"{name} (one of {len(jobs)} in {path.name}{rank})"
    if number is None:
        number = 2 if usage.times_s[-1] - usage.times_s[0] >= 2 * DAY_S - STEP_S else 1
    try:
        return Day(f"day {number} of {source}", cut_day(usage, number))
    except ValueError as error:
        raise InputError(f"{name}: {error}; choose another --day or --job") from error


def pick_job(jobs: dict[str, Usage], wanted: str) -> str:
    """By rank in mean CPU over the whole history, or by file name."""
    if wanted in RANKS:
        ranked = sorted(jobs, key=lambda name: (_mean_cpu(jobs[name]), name))
        return ranked[math.ceil(RANKS[wanted] * (len(ranked) - 1))]
    for name in jobs:
        if wanted in (name, name.removesuffix(".csv")):
            return name
    raise InputError(f"no job {wanted}: give {', '.join(RANKS)} or a name such as {min(jobs)}")


def cut_day(usage: Usage, number: int) -> tuple[float, ...]:
    """Five-minute means, with days counted from the first row. A short gap keeps the last one."""
    begins_s = usage.times_s[0] + (number - 1) * DAY_S
    steps: list[list[float]] = [[] for _ in range(STEPS)]
    for time_s, percent in zip(usage.times_s, usage.percents["cpu"], strict=True):
        if percent is not None and 0 <= time_s - begins_s < DAY_S:
            steps[int((time_s - begins_s) // STEP_S)].append(percent)
    last, gap, percents = next(filter(None, steps), None), 0, []
    if last is None:
        raise ValueError(f"day {number} has no CPU figure")
    for rows in steps:
        last, gap = (rows, 0) if rows else (last, gap + 1)
        if gap > LONGEST_GAP_STEPS:
            raise ValueError(f"day {number} has no CPU figure for over an hour")
        percents.append(max(fmean(last), LEAST_PERCENT))
    return tuple(percents)


def _mean_cpu(usage: Usage) -> float:
    return fmean([each for each in usage.percents["cpu"] if each is not None] or [0])


def _read_named(path: Path) -> dict[str, Usage]:
    try:
        if path.is_dir():
            names = [str(each.relative_to(path)) for each in sorted(path.rglob("*.csv"))]
        elif path.is_file() and tarfile.is_tarfile(path):
            with tarfile.open(path) as archive:
                files = {Path(member.name).name for member in archive if not member.isdir()}
            names = sorted(name for name in files if name.endswith(".csv"))
        else:
            return {path.name: read_usage(path)}
        if not names:
            raise InputError(f"{path} holds no .csv file")
        return dict(zip(names, read_jobs(path), strict=True))
    except (OSError, EOFError, tarfile.TarError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
