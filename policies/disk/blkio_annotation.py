"""Parse Rubik's annotation volcano.sh/blkio-limit."""

import json
import re
from functools import lru_cache
from typing import NamedTuple

from cgroupfs.blockio import MAX_IOPS, READ_BPS, READ_IOPS, WRITE_BPS, WRITE_IOPS
from cgroupfs.knobs import Knob
from cgroupfs.spelling import UNLIMITED

ANNOTATION = "volcano.sh/blkio-limit"
MAX_CHARACTERS = 16384
MAX_ITEMS = 64
LISTS = {
    "device_read_bps": READ_BPS,
    "device_write_bps": WRITE_BPS,
    "device_read_iops": READ_IOPS,
    "device_write_iops": WRITE_IOPS,
}


class Item(NamedTuple):
    knob: Knob
    device: str
    limit: int


class Parsed(NamedTuple):
    items: tuple[Item, ...] = ()
    faults: tuple[str, ...] = ()


@lru_cache(maxsize=256)
def parse(text: str) -> Parsed:
    """The items that make sense, and what is wrong with the rest."""
    try:
        lists = _lists(text)
    except ValueError as error:
        return Parsed(faults=(str(error),))
    items, faults = [], []
    for name, entries in lists.items():
        if name not in LISTS:
            faults.append(f"unknown key {name[:40]!r} (the keys are {', '.join(LISTS)})")
        elif isinstance(entries, list):
            for number, entry in enumerate(entries):
                try:
                    items.append(_item(LISTS[name], entry))
                except ValueError as error:
                    faults.append(f"{name}[{number}]: {error}")
        elif entries is not None:
            faults.append(f"{name} must be a list")
    return Parsed(tuple(items), tuple(faults))


def _lists(text: str) -> dict[str, object]:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"longer than the limit of {MAX_CHARACTERS} characters")
    try:
        lists = json.loads(text.lstrip("\ufeff"), object_pairs_hook=_folded, parse_int=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON at character {error.pos + 1}: {error.msg}") from error
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    if not isinstance(lists, dict):
        raise ValueError("must be a JSON object")
    if sum(len(each) for each in lists.values() if isinstance(each, list)) > MAX_ITEMS:
        raise ValueError(f"has more than the limit of {MAX_ITEMS} items")
    return lists


def _folded(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in found:
            raise ValueError(f"the key {name[:40]!r} is given twice")
        found[name] = value
    return found


def _item(knob: Knob, entry: object) -> Item:
    if not isinstance(entry, dict) or not isinstance(entry.get("device"), str):
        raise ValueError('expected {"device": "/dev/NAME", "value": "NUMBER"}')
    value = entry.get("value")
    if not isinstance(value, str) or not re.fullmatch(r"[0-9]{1,20}", value.strip()):
        shown = f", not {value[:40]!r}" if isinstance(value, str) else ""
        raise ValueError(f"value must be a whole number without a unit{shown}")
    highest = MAX_IOPS if knob in (READ_IOPS, WRITE_IOPS) else UNLIMITED
    limit = int(value) if 0 < int(value) < highest else UNLIMITED
    return Item(knob, entry["device"].strip(), limit)
