"""Times as they are reported."""

import math
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_S = 253402300799  # The end of the year 9999.


def known(time: float) -> float | None:
    return time if time < math.inf else None


def moment(seconds: float) -> str:
    shown = _EPOCH + timedelta(seconds=min(max(seconds, 0), _LAST_S))
    return shown.strftime("%Y-%m-%dT%H:%M:%SZ")
