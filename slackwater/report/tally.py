"""Amounts by their labels, to be summed in whichever way a question needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from slackwater.prometheus.client import Series


@dataclass
class Tally:
    """One without rows is of a metric that the server does not have. That is not zero."""

    rows: list[tuple[Mapping[str, str], float]] = field(default_factory=list)

    def add(self, answer: Iterable[Series]) -> None:
        self.rows += ((each.labels, value) for each in answer for _, value in each.samples)

    def total(self, **where: str) -> float | None:
        return sum(self._amounts((), where).values()) if self.rows else None

    def by(self, label: str, **where: str) -> dict[str, float]:
        return {name: amount for (name,), amount in self._amounts((label,), where).items()}

    def by_all(self, *labels: str, **where: str) -> dict[tuple[str, ...], float]:
        return self._amounts(labels, where)

    def _amounts(
        self, labels: tuple[str, ...], where: Mapping[str, str]
    ) -> dict[tuple[str, ...], float]:
        """The largest first."""
        sums = defaultdict[tuple[str, ...], float](float)
        for has, amount in self.rows:
            if all(has.get(label, "") == value for label, value in where.items()):
                sums[tuple(has.get(label, "") for label in labels)] += amount
        return dict(sorted(sums.items(), key=lambda item: (-item[1], item[0])))
