"""Amounts by their labels, to be summed in whichever way a question needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from slackwater.prometheus.client import Series
from slackwater.prometheus.counters import Key


@dataclass
class Tally:
    """One without rows is of a metric that the server does not have. That is not zero."""

    rows: dict[Key, float] = field(default_factory=dict)

    def add(self, answer: Iterable[Series]) -> None:
        for series in (each for each in answer if each.samples):
            key = series.key
            self.rows[key] = self.rows.get(key, 0) + sum(value for _, value in series.samples)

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
        for key, amount in self.rows.items():
            has = dict(key)
            if all(has.get(label, "") == value for label, value in where.items()):
                sums[tuple(has.get(label, "") for label in labels)] += amount
        return dict(sorted(sums.items(), key=lambda item: (-item[1], item[0])))
