"""Measured CPU use by pod."""

import contextlib
from pathlib import Path
from statistics import fmean

from basics.errors import InputError
from basics.textfile import read_text
from kube.quantity import parse_quantity
from slackwater.tables.sheet import LIMIT_BYTES, Sheet, decimal

_COLUMNS = {
    "name": "name|pod|podname",
    "namespace": "namespace",
    "cpu": "cpu|cpucores|cores",
    "container": "container",
}
_MOST_CORES = 4096


def read_usage(path: Path) -> dict[str, float]:
    """Mean millicores, by namespace/name, or by name where the file has no namespaces."""
    text = read_text(path, limit_bytes=LIMIT_BYTES)
    sheet = Sheet(text, str(path), _COLUMNS, ("name", "cpu"))
    if sheet.has("container"):
        raise InputError(f"{path}: it has a column of containers; give one figure for each pod")
    samples: dict[str, list[float]] = {}
    columns = (sheet.names("namespace"), sheet.names("name", needed=True), sheet.texts("cpu"))
    for row, (namespace, name, cpu) in enumerate(zip(*columns, strict=True)):
        if cpu:
            cores = _cores(cpu)
            if cores is None or not 0 <= cores <= _MOST_CORES:
                raise sheet.bad(row, "cpu", f"{cpu[:40]!r} is not cores, such as 1.5 or 250m")
            key = f"{namespace}/{name}" if namespace else name
            samples.setdefault(key, []).append(cores * 1000)
    return {key: fmean(values) for key, values in samples.items()}


def _cores(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(parse_quantity(text.replace(" m", "m")))
    return decimal(text)
