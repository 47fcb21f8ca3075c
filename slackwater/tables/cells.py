"""Percentages and times, however a spreadsheet or a person spelled them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser

from policies.api.classify import quote

_DECIMAL = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"(\d{1,3}([,.' ])\d{3}(?:\2\d{3})+)(?!\2)([.,]\d+)?", re.ASCII)
_COMPACT = re.compile(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d([0-5]\d)?", re.ASCII)
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[-./] ?(\d{1,2})[-./] ?(\d{4}|\d\d)(?!\d)", re.ASCII)
_GMT_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")  # dateutil would turn its sign round.
_LAST_S = 253_402_300_799  # The end of the year 9999.
_SPREADSHEET_EPOCH_DAYS = 25_569  # From 1899-12-30 to 1970-01-01.
MAX_CELL = 80


class BadCell(ValueError):  # noqa: N818
    """`index` is the cell's place in its column."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def tidy(text: str) -> str:
    """Without odd spaces and digits, or the marks by which a spreadsheet keeps a cell as text."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return text.strip().removeprefix("=").strip("\"'").strip()


def percent(text: str, *, fraction: bool = False) -> float | None:
    """None: not measured. No percentage has thousands, so a comma is always the decimal mark.

    With `fraction`, a figure without a % sign is a share of 1.
    """
    if not text:
        return None
    number = text.removesuffix("%").strip()
    if not _DECIMAL.fullmatch(number):
        raise ValueError(f"{quote(text)} is not a number")
    value = float(number.replace(",", "."))
    if fraction and not text.endswith("%"):
        if not 0 <= value <= 1:
            raise ValueError(f"{quote(text)} is not a fraction between 0 and 1")
        return round(100 * value, 10)  # 0.07 would be 7.000000000000001.
    if not 0 <= value <= 100:
        raise ValueError(f"{quote(text)} is not between 0 and 100 percent of the node")
    return value


def times(texts: Sequence[str], date_order: str | None) -> list[float]:
    """Seconds since the epoch. The whole column decides what one cell leaves open."""
    numbers = _each(_number, texts)
    scale, shift = _unit([number for number in numbers if number is not None])
    day_first = _is_day_first(texts, date_order)

    def seconds(text: str) -> float:
        number = _number(text)
        value = _date(text, day_first) if number is None else (number - shift) * scale
        if not 0 <= value <= _LAST_S:
            raise ValueError(f"{quote(text)} is not a time between 1970 and 9999")
        return round(value, 0 if shift else 3)

    return [value for value in _each(seconds, texts) if value is not None]


def _each(read: Callable[[str], float | None], texts: Sequence[str]) -> list[float | None]:
    values = []
    for index, text in enumerate(texts):
        try:
            values.append(read(text))
        except ValueError as error:
            raise BadCell(index, str(error)) from error
    return values


def _number(text: str) -> float | None:
    if len(text) > MAX_CELL:
        raise ValueError(f"{quote(text)} is longer than {MAX_CELL} characters")
    if grouped := _GROUPED.fullmatch(text):
        text = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    found = _DECIMAL.fullmatch(text)
    if found is None or _COMPACT.fullmatch(text):
        return None
    return float(text.replace(",", "."))


def _unit(numbers: Sequence[float]) -> tuple[float, float]:
    """Seconds to the unit, and the epoch in that unit."""
    middle = sorted(numbers)[len(numbers) // 2] if numbers else 0
    if all(30_000 < n < 80_000 for n in numbers) and any(n % 1 for n in numbers):
        return 86_400, _SPREADSHEET_EPOCH_DAYS
    return next((10.0**-digits for digits in (9, 6, 3) if middle >= 10 ** (8 + digits)), 1), 0


def _is_day_first(texts: Sequence[str], date_order: str | None) -> bool:
    if date_order:
        return date_order == "dmy"
    dates = [(i, found) for i, text in enumerate(texts) if (found := _DAY_AND_MONTH.match(text))]
    if any(int(found[2]) > 12 for _, found in dates):
        return False
    # Before a two-digit year, a first number above 12 may be a year as well.
    if any(int(found[1]) > 12 and len(found[3]) == 4 for _, found in dates):
        return True
    for index, found in dates:
        if int(found[1]) != int(found[2]):
            raise BadCell(
                index,
                f"{quote(texts[index])} may have the day or the month first; "
                "give --date-order dmy or --date-order mdy",
            )
    return False


def _date(text: str, day_first: bool) -> float:
    try:
        moment = datetime.fromisoformat("" if text.isdigit() else text)
    except ValueError:
        moment = _spelled_date(text, day_first)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _spelled_date(text: str, day_first: bool) -> datetime:
    numeric = _DAY_AND_MONTH.match(text)
    try:
        # dateutil fills in what is missing, which shows when it is given two things to fill from.
        moment, other = (
            parser.parse(
                _GMT_OFFSET.sub("", text),
                default=default,
                dayfirst=day_first and bool(numeric),
                tzinfos=_zone,
            )
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (parser.ParserError, ArithmeticError) as error:
        raise ValueError(
            f"{quote(text)} is not a time such as 1704067200 or 2024-01-01T00:00:00Z"
        ) from error
    if moment != other:
        raise ValueError(f"{quote(text)} lacks its year, month or day")
    if numeric and moment.day != int(numeric[1 if day_first else 2]):
        raise ValueError(f"{quote(text)} does not have the {'day' if day_first else 'month'} first")
    return moment


def _zone(name: str | None, offset_s: int | None) -> tzinfo:
    if offset_s is None and name is not None:
        raise ValueError(f"the zone {quote(name)} has several meanings; write it as in +01:00")
    return timezone(timedelta(seconds=offset_s or 0))
