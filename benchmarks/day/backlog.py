"""The batch jobs, and which of them to submit next. No I/O."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

SIZES_MILLICORES = (125, 250, 500)
CPU_S_PER_MINUTE = (0.5, 3)  # A job's work, for each minute that the day lasts.
PROCESS_MIB = 64


@dataclass(frozen=True)
class Job:
    number: int
    kind: str
    steps: int
    pause_s: float
    """After each step. 0 for a steady job."""
    request_millicores: int
    limit_millicores: int
    attempt: int = 1

    @property
    def name(self) -> str:
        return f"job-{self.number}-{self.attempt}"

    @property
    def workers(self) -> int:
        """Enough to use the limit. One that pauses runs for half of the time."""
        return math.ceil(self.limit_millicores / (500 if self.pause_s else 1000))

    @property
    def memory_mib(self) -> int:
        return PROCESS_MIB * (self.workers + 1)


def jobs(step_cpu_s: Mapping[str, float], minutes: float, burst: float) -> Iterator[Job]:
    """Always the same endless sequence. Each six have every size, once steady and once pausing."""
    chance, numbers = random.Random(0), itertools.count(1)
    shapes = list(itertools.product(SIZES_MILLICORES, (False, True)))
    while True:
        for size, pauses in chance.sample(shapes, len(shapes)):
            kind = chance.choice(sorted(step_cpu_s))
            steps = math.ceil(minutes * chance.uniform(*CPU_S_PER_MINUTE) / step_cpu_s[kind])
            pause_s = step_cpu_s[kind] if pauses else 0
            yield Job(next(numbers), kind, steps, pause_s, size, round(size * burst))


class Backlog:
    def __init__(self, sequence: Iterator[Job], node_millicores: int) -> None:
        self._sequence, self._node_millicores = sequence, node_millicores
        self._waiting: dict[str, Job] = {}
        self._running: dict[str, Job] = {}
        self._again: list[Job] = []

    @property
    def running_millicores(self) -> int:
        return sum(job.request_millicores for job in self._running.values())

    def started(self, name: str) -> None:
        self._running[name] = self._waiting.pop(name)

    def ended(self, name: str, *, evicted: bool) -> None:
        job = self._running.pop(name)
        if evicted:
            self._again.append(replace(job, attempt=job.attempt + 1))

    def to_submit(self) -> Iterator[Job]:
        """Evicted jobs, and new ones for as long as too few wait."""
        while self._again or self._is_short():
            job = self._again.pop(0) if self._again else next(self._sequence)
            self._waiting[job.name] = job
            yield job

    def _is_short(self) -> bool:
        """Without a small job, large ones that never fit would leave room unused."""
        sizes = [job.request_millicores for job in self._waiting.values()]
        return sum(sizes) <= self._node_millicores or min(SIZES_MILLICORES) not in sizes
