"""Counters whose labels come from the cluster, in a bounded number of series."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from agent.accounts.catalogue import ACCOUNTS, KINDS, OTHER, Account

# A series that has stood still for the first may give up its place. After the second it goes.
YIELDS_S, LAPSES_S = 600, 86_400
FRESH_S = 600  # What has gone unscraped for longer must not pass for the rise of one interval.
ZEROS = 2  # Prometheus often runs as a pair, and each must see one.

Labels = tuple[str, ...]
Rates = Mapping[tuple[Account, Labels], float]


@dataclass(slots=True)
class _Series:
    born_s: float
    total: float = 0.0
    grew_s: float = 0.0
    shown: float = 0.0
    scrapes: int = 0


class Entry(NamedTuple):
    account: str
    labels: Labels
    amount: float


class Book:
    def __init__(self) -> None:
        self._series: dict[Account, dict[Labels, _Series]] = {each: {} for each in ACCOUNTS}
        self._rates: dict[str, Rates] = {}
        self._now_s = self._shown_s = 0.0
        self._closed = False

    def begin(self, now_s: float) -> None:
        """Each account always has a series, so that a metric that is lost cannot pass for 0."""
        self._now_s = self._shown_s = now_s
        for account in ACCOUNTS:
            labels = tuple(KINDS.get(label, OTHER) for label in account.labels)
            self._series[account][labels] = _Series(now_s)

    def advance(self, now_s: float) -> None:
        """Book the time since the last call at the rates that have been set."""
        span_s = max(now_s - self._now_s, 0)
        self._now_s += span_s
        for rates in self._rates.values():
            for (account, labels), rate in rates.items():
                self.add(account, labels, rate * span_s)

    def set_rates(self, subject: str, rates: Rates) -> None:
        """Amounts a second, from the last `advance` on. They replace that subject's old ones."""
        self._rates[subject] = rates

    def add(self, account: Account, labels: Labels, amount: float) -> None:
        if amount > 0:
            series = self._series[account].get(labels) or self._open(account, labels)
            series.total += amount
            series.grew_s = self._now_s

    def show(self, account: Account) -> dict[Labels, float]:
        """For a scrape. A new sparse series shows 0 at first, or `increase` would miss it."""
        all_series, old_s = self._series[account], self._now_s - LAPSES_S
        for labels in [each for each in _named(all_series) if all_series[each].grew_s < old_s]:
            del all_series[labels]
        shown, self._shown_s = dict[Labels, float](), self._now_s
        for labels, series in all_series.items():
            series.scrapes += 1
            is_new = series.scrapes <= ZEROS and self._now_s - series.born_s <= FRESH_S
            if not ((is_new and account.sparse) or self._closed):
                series.shown = series.total
            shown[labels] = series.shown
        return shown

    def close(self) -> list[Entry]:
        """What no scrape has seen, or now will. Nothing, if the accounts are not being scraped."""
        self._closed = True
        if self._now_s - self._shown_s > FRESH_S:
            return []
        return [
            Entry(account.name, labels, series.total - series.shown)
            for account, all_series in self._series.items()
            for labels, series in all_series.items()
            if series.total != series.shown
        ]

    def _open(self, account: Account, labels: Labels) -> _Series:
        all_series = self._series[account]
        named = _named(all_series)
        if len(named) >= account.limit and labels[0] != OTHER:
            stillest = min(named, key=lambda each: all_series[each].grew_s)
            if self._now_s - all_series[stillest].grew_s >= YIELDS_S:
                del all_series[stillest]
            else:
                pairs = zip(account.labels[1:], labels[1:], strict=True)
                labels = (OTHER, *(v if label in KINDS else v and OTHER for label, v in pairs))
        return all_series.setdefault(labels, _Series(self._now_s))


def _named(series: Iterable[Labels]) -> list[Labels]:
    return [labels for labels in series if labels and labels[0] != OTHER]
