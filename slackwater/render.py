"""Plain text for people, shared by `doctor` and `status`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any


def show(lines: Iterable[str]) -> None:
    """A pod's name or annotation cannot move the cursor or start a line."""
    for line in lines:
        print("".join(char if char.isprintable() else repr(char)[1:-1] for char in line).rstrip())


def section(title: str, lines: Iterable[str]) -> list[str]:
    body = [f"  {line}" for line in lines]
    return ["", title, *body] if body else []


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))


def features(items: Iterable[Mapping[str, Any]]) -> Iterator[str]:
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
