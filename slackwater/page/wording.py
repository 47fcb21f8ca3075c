"""Figures as a reader would say them. An unknown one says so."""

from collections.abc import Collection
from datetime import UTC, datetime

UNKNOWN = "unknown"
_NAMED = 5


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if abs(value) >= 99.5:
        return f"{value:,.0f}"
    return f"{round(value, 4):.3g}"


def percent(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.0f}%" if value >= 9.95 or not value else f"{value:.{1 + (value < 0.095)}f}%"


def money(value: float | None, currency: str) -> str:
    if value is None:
        return UNKNOWN
    amount = f"{value:,.0f}" if abs(value) >= 100 else f"{value:,.2f}"
    return f"{amount} {currency}" if currency[-1:].isalpha() else f"{currency}{amount}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, size_s, least in (("days", 86_400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= least * size_s:
            return f"{number(round(seconds / size_s, 1))} {unit}"
    return f"{number(round(seconds, 1))} s"


def moment(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%d %H:%M")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Collection[str]) -> str:
    """The first few, and how many more there are."""
    first = ", ".join(list(names)[:_NAMED])
    return f"{first} and {len(names) - _NAMED:,} more" if len(names) > _NAMED else first
