"""What an agent says of its node on its offer's Lease. No decision depends on it."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from kube import offer_lease
from kube.fields import BadField, Fields, timestamp
from scheduler.core.model.amounts import CPU, LARGEST, MEMORY

WAITS = (CPU, MEMORY, "io")
_LONGEST = 4096


class Health(NamedTuple):
    """None, or a missing key, stands for what the agent does not tell."""

    state: str
    reason: str
    used: Mapping[str, float]  # By offline work, in millicores and bytes.
    wait: Mapping[str, float]  # The percent of the time that the worst-off online workload waits.
    paused: int | None
    weak: tuple[str, ...] | None
    failed: tuple[str, ...] | None


UNKNOWN = Health("", "", {}, {}, None, None, None)


def parse_health(lease: Fields) -> Health:
    """Unknown if it is absent, or older than the last renewal. Raises BadField."""
    annotations = lease.child("metadata", "annotations")
    if not (text := annotations.text(offer_lease.HEALTH)):
        return UNKNOWN
    if len(text) > _LONGEST:
        raise BadField(f"{offer_lease.HEALTH}: longer than the limit of {_LONGEST} characters")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadField(f"{offer_lease.HEALTH}: not JSON") from error
    told = Fields(value, offer_lease.HEALTH)
    if timestamp(told, "renewTime") != timestamp(lease.child("spec"), "renewTime"):
        return UNKNOWN
    return Health(
        told.text("state"),
        told.text("reason"),
        _figures(told.child("used"), (CPU, MEMORY)),
        _figures(told.child("wait"), WAITS),
        told.count("paused") if told.has("paused") else None,
        told.strings("weak") if told.has("weak") else None,
        told.strings("failed") if told.has("failed") else None,
    )


def _figures(given: Fields, keys: tuple[str, ...]) -> dict[str, float]:
    found = {key: given.raw()[key] for key in keys if given.has(key)}
    for key, value in found.items():
        if type(value) not in (int, float) or not 0 <= value <= LARGEST:
            raise given.bad(key, f"{value!r:.40} is not a number from 0")
    return found
