"""Read a usage file: a time, and the online share of the node's CPU and memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from basics.errors import InputError
from basics.textfile import read_text
from policies.api.actions import Lent
from slackwater.tables import cells
from slackwater.tables.sheet import Sheet

LIMIT_BYTES = 32 << 20
MAX_ROWS = 250_000
HEADER = "timestamp,cpu_percent,memory_percent"

_SHARE = r"(usage|used|use|util|utili[sz]ation)?(percent|percentage|pct)?"
_COLUMNS = {
    "timestamp": r"(timestamp|time|date|datetime|ts)(utc)?",
    "cpu_percent": f"cpu{_SHARE}",
    "memory_percent": f"(memory|mem){_SHARE}",
}

Series = list[float | None]


@dataclass(frozen=True)
class Usage:
    times_s: list[float]
    """Rising."""
    percents: Mapping[Lent, Series]
    """None: not measured."""


def read_usage(path: Path, date_order: str | None = None, unit: str | None = None) -> Usage:
    """`unit` is "percent" or "fraction", for cells without a % sign. None: the file must tell."""
    text = read_text(path, limit_bytes=LIMIT_BYTES)
    sheet = Sheet(text, str(path), _COLUMNS, _COLUMNS, max_rows=MAX_ROWS)
    cpu, memory = _percents(sheet, "cpu_percent", unit), _percents(sheet, "memory_percent", unit)
    try:
        times_s = cells.times(sheet.texts("timestamp", needed=True), date_order)
    except cells.BadCell as error:
        raise sheet.bad(error.index, "timestamp", str(error)) from error
    first: dict[float, int] = {}
    for row, time_s in enumerate(times_s):
        twin = first.setdefault(time_s, row)
        if (cpu[twin], memory[twin]) != (cpu[row], memory[row]):
            raise InputError(
                f"{path}: line {sheet.lines[row]}: line {sheet.lines[twin]} has the same time and "
                "other figures; export one node, with times to the second, in UTC or with their "
                "offset"
            )
    if all(percent is None for percent in cpu + memory):
        line = sheet.lines[0]
        raise InputError(f"{path}: line {line}: neither this row nor any other has a figure")
    if unit is None:
        _refuse_fractions(sheet, "cpu_percent", cpu)
        _refuse_fractions(sheet, "memory_percent", memory)
    order = [first[time_s] for time_s in sorted(first)]
    return Usage(
        sorted(first),
        {"cpu": [cpu[row] for row in order], "memory": [memory[row] for row in order]},
    )


def _percents(sheet: Sheet, column: str, unit: str | None) -> Series:
    found = []
    for row, text in enumerate(sheet.texts(column)):
        try:
            found.append(cells.percent(text, fraction=unit == "fraction"))
        except ValueError as error:
            raise sheet.bad(row, column, str(error)) from error
    return found


def _refuse_fractions(sheet: Sheet, column: str, percents: Series) -> None:
    """Fractions read as percent make any node look idle. A title's "percent" is no proof."""
    highest = max(percent or 0.0 for percent in percents)
    if 0 < highest <= 1 and not any(text.endswith("%") for text in sheet.texts(column)):
        raise InputError(
            f"{sheet.source}: {column} never exceeds 1, so {highest:g} may mean "
            f"{100 * highest:g}% or {highest:g}% of the node; give --unit fraction or --unit "
            "percent, or, if the columns differ, write % after the figures that are in percent"
        )
