"""What the commands print: plain text for people, or JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len

from basics.printable import printable


def show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line).rstrip())


def show_report(report: Mapping[str, Any], lines: Iterable[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        show(lines)


def first_rows(
    rows: Sequence[Sequence[str]], shown: int, heading: Sequence[str] = ()
) -> Iterator[str]:
    """As columns, and how many more there are. With no rows there is no heading either."""
    yield from columns([heading, *rows[:shown]] if rows and heading else rows[:shown])
    if len(rows) > shown:
        yield f"and {len(rows) - shown} more; --json lists them"


def section(title: str, lines: Iterable[str]) -> list[str]:
    body = [f"  {line}" for line in lines]
    return ["", title, *body] if body else []


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """One line for each row, however narrow the terminal, so that `grep` finds all of it."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip_longest(*cells, fillvalue="")]
    return [
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=False)
        )
        for row in cells
    ]


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def features(items: Iterable[Mapping[str, Any]]) -> list[str]:
    rows = []
    for item in items:
        name = item["name"] if item.get("enabled", True) else f"{item['name']} (off)"
        rows.append((name, item["support"], item["reason"]))
        figures = " ".join(
            f"{key}={round(value, 3):.15g}" for key, value in item.get("figures", {}).items()
        )
        remedy = item["remedy"] and f"remedy: {item['remedy']}"
        rows += [("", "", text) for text in (remedy, item.get("summary"), figures) if text]
    return columns(rows)


def weak_pairings(items: Iterable[Mapping[str, Any]], *, only_present: bool) -> Iterator[str]:
    for pairing in (pairing for item in items for pairing in item["weakPairings"]):
        if pairing["present"] or not only_present:
            here = " (on this node now)" if pairing["present"] else ""
            yield f"online {pairing['online']} beside offline {pairing['offline']}{here}"
            yield f"  {pairing['reason']}"
            yield f"  remedy: {pairing['remedy']}"
