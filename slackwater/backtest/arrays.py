"""Figures over time as arrays, in which NaN is unknown."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[np.float64]


def unknown(length: int) -> Array:
    return np.full(length, np.nan)


def windows(values: NDArray[Any], start: int, stop: int, fill: float = np.nan) -> NDArray[Any]:
    """Row `i` is `values[i + start : i + stop]`, with `fill` beyond either end."""
    before, after = max(-start, 0), max(stop, 0)
    padded = np.full(before + len(values) + after, fill, values.dtype)
    padded[before : before + len(values)] = values
    return sliding_window_view(padded, stop - start)[start + before :][: len(values)]


def window_max(values: Array, start: int, stop: int) -> Array:
    """The highest known figure in each of `windows`, at a cost that grows with log(width)."""
    rows, width = len(values), stop - start
    highest: Array = windows(np.append(values, unknown(width)), start, start + 1)[:, 0]
    covered = 1
    while covered < width:
        more = min(covered, width - covered)
        highest, covered = np.fmax(highest[:-more], highest[more:]), covered + more
    return highest[:rows]


def row_median(rows: Array) -> Array:
    """Of the known figures. `np.nanmedian` takes several times as long, and warns."""
    ordered, count = np.sort(rows), (~np.isnan(rows)).sum(axis=1)
    each = np.arange(len(rows))
    middle: Array = (ordered[each, (count - 1) // 2] + ordered[each, count // 2]) / 2
    return middle


def row_mean(rows: Array) -> Array:
    return share(np.nansum(rows, axis=1), (~np.isnan(rows)).sum(axis=1))


def share(part: Array, whole: NDArray[Any]) -> Array:
    """Unknown where the whole is 0."""
    found: Array = np.divide(part, whole, out=unknown(len(part)), where=whole > 0)
    return found
