"""A batch job: `job.py KIND STEPS WORKERS PAUSE_S`. A step handles one of Python's own sources.

Run as a script with the standard library alone, so that little of its time goes into starting.
"""

import bz2
import lzma
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

KINDS: dict[str, Callable[[bytes], object]] = {
    "lzma": lambda source: lzma.compress(source, preset=1),
    "bz2": bz2.compress,
    "compile": lambda source: compile(source, "source", "exec"),
}


def read_sources() -> list[bytes]:
    """Of about one size, so that every step takes a few milliseconds."""
    paths = sorted(Path(os.__file__).parent.glob("*.py"))
    return [path.read_bytes() for path in paths if 12_000 < path.stat().st_size < 36_000]


def work(kind: str, sources: list[bytes], steps: range, pause_s: float) -> None:
    for step in steps:
        KINDS[kind](sources[step % len(sources)])
        if pause_s:
            time.sleep(pause_s)


def step_cpu_s(kind: str) -> float:
    """What a step takes when nothing is in the way: the best of several passes."""
    sources, passes_s = read_sources(), []
    for _ in range(3):
        began_s = time.process_time()
        work(kind, sources, range(len(sources)), 0)
        passes_s.append(time.process_time() - began_s)
    return min(passes_s) / len(sources)


def main(kind: str, steps: int, workers: int, pause_s: float) -> None:
    sources = read_sources()
    shares = [(kind, sources, range(first, steps, workers), pause_s) for first in range(workers)]
    # Not a pool, which would wait for ever for a worker that was killed.
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=work, args=share) for share in shares]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            sys.exit(f"a worker ended with status {process.exitcode}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
