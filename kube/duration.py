"""Durations as Kubernetes and Slurm spell them: 90s, 1h30m, 14d or 1-12:00:00."""

import re

_MAX_LENGTH = 64
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|min|[smhd])\s*"
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


def parse_duration(text: str) -> float:
    """In seconds. Raises ValueError, also for a number with no unit."""
    spelled = text.strip().lower()
    if len(spelled) <= _MAX_LENGTH:
        if clock := _CLOCK.fullmatch(spelled):
            parts = zip(clock.groups("0"), "dhms", strict=True)
            return sum(int(number) * _UNITS_S[unit] for number, unit in parts)
        if re.fullmatch(f"(?:{_PART})+", spelled):
            return sum(float(n) * _UNITS_S[unit] for n, unit in re.findall(_PART, spelled))
    raise ValueError(f"{text[:80]!r} is not a duration such as 90s, 10m or 1h30m")
