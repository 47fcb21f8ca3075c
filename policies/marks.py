"""The levels of use from which offline work is evicted."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from policies.actions import Lent
from policies.classify import quote
from policies.settings.eviction import CpuEvict, Eviction, MemoryEvict

_PREFIXES = ("volcano.sh/evicting-", "volcano.sh/oversubscription-evicting-")  # Newer, older.
# Evicting down to just under a threshold would have the next wobble evict again.
RELIEF_MARGIN_PERCENT = 2


class Marks(NamedTuple):
    high: int
    low: int
    evicts: bool
    """Otherwise the high one only stops placement."""
    faults: tuple[str, ...] = ()


def watermarks(resource: Lent, settings: Eviction, annotations: Mapping[str, str]) -> Marks:
    """Each of the node's annotations replaces its own setting, and no other."""
    high = settings.watermarks(resource)[0]
    given, faults = _annotated(resource, annotations)
    if given.get("low", 0) > (top := given.get("high", high)):
        faults.append(
            f"the node's {resource} watermark annotations are ignored: "
            f"low ({given['low']}) is above high ({top})"
        )
        given = {}
    high = given.get("high", high)
    low = given.get("low", settings.low_watermark(resource, high))
    # Busy online work is no reason to evict batch work that does it no harm, unless asked for.
    evicts = resource == "memory" or "high" in given or settings.cpu_high_watermark is not None
    return Marks(high, low, evicts, tuple(faults))


def _annotated(resource: Lent, annotations: Mapping[str, str]) -> tuple[dict[str, int], list[str]]:
    given, faults = {}, []
    for side in ("high", "low"):
        keys = (f"{prefix}{resource}-{side}-watermark" for prefix in _PREFIXES)
        if key := next((key for key in keys if key in annotations), None):
            text = annotations[key].strip()
            least = 1 if side == "high" else 0
            if text.isascii() and text.isdigit() and len(text) <= 3 and least <= int(text) <= 100:
                given[side] = int(text)
            else:
                faults.append(
                    f"the node's annotation {key}={quote(text)} is ignored: "
                    f"it must be a whole percent from {least} to 100"
                )
    return given, faults


def lending_ceiling(
    resource: Lent, ceiling: int, features: Mapping[str, object], annotations: Mapping[str, str]
) -> int:
    """What is lent above an eviction threshold would only be taken back."""
    return min([ceiling, *_thresholds(resource, features, annotations)])


def lending_top(
    resource: Lent, features: Mapping[str, object], annotations: Mapping[str, str]
) -> int:
    """The level that evictions bring use down to. No policy's offer fills the node beyond it."""
    thresholds = _thresholds(resource, features, annotations)
    return max(min((each - RELIEF_MARGIN_PERCENT for each in thresholds), default=100), 0)


def _thresholds(
    resource: Lent, features: Mapping[str, object], annotations: Mapping[str, str]
) -> Iterator[int]:
    """Those that batch work's own use counts towards, which the CPU watermark is not."""
    for settings in features.values():
        if isinstance(settings, Eviction) and resource == "memory":
            yield watermarks(resource, settings, annotations).high
        elif isinstance(settings, CpuEvict if resource == "cpu" else MemoryEvict):
            assert isinstance(settings, CpuEvict | MemoryEvict)
            yield settings.threshold
