"""The moments at which a cron schedule fires, in Unix seconds."""

import functools
import math
import re
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo

from cronsim import CronSim, CronSimError

from kube.duration import parse_duration

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MAX_LENGTH = 1000


@dataclass(frozen=True)
class Schedule:
    zone: tzinfo
    expression: str = ""
    every_s: int = 0  # Instead of an expression: this often, counted from `origin`.
    origin: int = 0

    def after(self, time: float) -> Iterator[int]:
        last = math.floor(time)
        while self.every_s:
            last += self.every_s - (last - self.origin) % self.every_s
            yield last
        for found in CronSim(self.expression, datetime.fromtimestamp(last, self.zone)):
            # Around a change of the clocks, the library may repeat a moment or go back.
            if (slot := int(found.timestamp())) > last:
                yield (last := slot)

    def latest(self, start: float, end: float) -> int | None:
        """The last slot after `start` and up to `end`, without walking through years of them."""
        found, low, high = None, start, end
        probe = low
        while True:
            slot = next(self.after(probe), None)
            if slot is not None and slot <= end:
                found = low = slot
            else:
                high = probe
            if high <= low:
                return found
            probe = low if high - low <= 60 else (low + high) // 2


def split_zone(text: str) -> tuple[str, str]:
    """The zone that a schedule names in a prefix such as TZ=Europe/Paris, if any, and the rest."""
    prefix = re.match(r"\s*(?:CRON_)?TZ=(\S+)", text)
    return (prefix[1], text[prefix.end() :]) if prefix else ("", text)


def parse_zone(name: str) -> tzinfo:
    """Raises ValueError."""
    known = _zones().get(name.strip().lower())
    if known is None:
        raise ValueError(f"{name[:80]!r} is not an IANA time zone such as UTC or Europe/Paris")
    return zoneinfo.ZoneInfo(known)


def parse_schedule(text: str, zone: tzinfo, origin: float) -> Schedule:
    """A zone in the text comes before `zone`. Raises ValueError."""
    inline, text = split_zone(text)
    zone = parse_zone(inline) if inline else zone
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"longer than {_MAX_LENGTH} characters")
    text = text.strip()
    if text.lower().startswith("@every"):
        every_s = int(parse_duration(text[len("@every") :].strip()))
        if every_s < 60:
            raise ValueError("jobs are named by the minute, so @every needs at least 1m")
        return Schedule(zone, every_s=every_s, origin=int(origin))
    fields = _DESCRIPTORS.get(text.lower(), text).replace("?", "*").split()
    if len(fields) != 5:
        others = ", ".join(_DESCRIPTORS)
        raise ValueError(f"{text[:80]!r} is neither five cron fields nor {others} or @every")
    # Kubernetes counts a day field with a step as restricted, and ends its weeks at 6. The library
    # follows Debian's cron, which does neither.
    for position, whole in ((2, "1-31"), (4, "0-6")):
        fields[position] = re.sub(r"^\*/1$", "*", fields[position]).replace("*/", f"{whole}/")
    fields[4] = re.sub(r"(^|,)(\w+)/", r"\1\2-6/", fields[4])
    schedule = Schedule(zone, " ".join(fields))
    try:
        next(schedule.after(origin))
    except CronSimError as error:
        raise ValueError(f"{text[:80]!r}: {str(error).lower()}") from None
    except StopIteration:
        raise ValueError(f"{text[:80]!r} never comes") from None
    return schedule


@functools.cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}
