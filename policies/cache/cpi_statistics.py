"""Who suffers and who is to blame, from cycles per instruction (CPI), with Rubik's figures."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MIN_CORES = 0.25  # The CPI of work that barely runs says little.
SETTLED_SAMPLES = 60
VICTIM_SAMPLES = 3
BLAME_SCORE = 0.15


class Sample(NamedTuple):
    at_s: float
    """The same for all samples of one round."""
    cores: float | None
    cpi: float | None = None


@dataclass(frozen=True)
class Baseline:
    """A workload's usual CPI over its lifetime."""

    count: int = 0
    mean: float = 0.0
    deviation: float = 0.0

    @property
    def threshold(self) -> float:
        return self.mean + 2 * self.deviation

    def learn(self, samples: Iterable[Sample]) -> "Baseline":
        """Once settled it leaves outliers out, or lasting interference would become usual."""
        most = self.threshold if self.count >= SETTLED_SAMPLES else math.inf
        values = [
            cpi
            for _, cores, cpi in samples
            if cpi is not None and cpi <= most and (cores is None or cores >= MIN_CORES)
        ]
        if not values:
            return self
        count = self.count + len(values)
        mean = self.mean + math.fsum(value - self.mean for value in values) / count
        squares = self.count * (self.deviation**2 + (self.mean - mean) ** 2)
        squares += math.fsum((value - mean) ** 2 for value in values)
        return Baseline(count, mean, math.sqrt(squares / count))

    def is_victim(self, recent: Iterable[Sample]) -> bool:
        # Rounding in the mean must not make a perfectly steady workload its own outlier.
        limit = self.threshold * (1 + 1e-9)
        slow = sum((cores or 0) >= MIN_CORES and (cpi or 0) > limit for _, cores, cpi in recent)
        return self.count > SETTLED_SAMPLES and slow >= VICTIM_SAMPLES


def blame(suspect: Iterable[Sample], victim: Iterable[Sample], threshold: float) -> float:
    """From -1 to 1: how far the suspect's CPU use falls in the victim's slow rounds."""
    cpis = {at_s: cpi for at_s, _, cpi in victim if cpi}
    rounds = [(cores, cpis[at_s]) for at_s, cores, _ in suspect if cores and at_s in cpis]
    total = sum(cores for cores, _ in rounds)
    return sum(
        cores / total * (1 - threshold / cpi if cpi > threshold else cpi / threshold - 1)
        for cores, cpi in rounds
    )


def culprits(
    suspects: Mapping[str, Sequence[Sample]], victims: Mapping[str, tuple[Sequence[Sample], float]]
) -> dict[str, tuple[str, float | None]]:
    """Each culprit's victim and score. With no score to go by, the busiest suspect has None."""
    found: dict[str, tuple[str, float | None]] = {}
    for name, samples in suspects.items():
        scores = {victim: blame(samples, *evidence) for victim, evidence in victims.items()}
        worst = max(scores, key=scores.__getitem__, default=None)
        if worst is not None and scores[worst] > BLAME_SCORE:
            found[name] = (worst, scores[worst])
    if victims and not found:
        used = {name: sum(s.cores or 0 for s in samples) for name, samples in suspects.items()}
        if any(used.values()):
            found[max(used, key=used.__getitem__)] = (next(iter(victims)), None)
    return found
