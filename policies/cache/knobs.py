"""The knobs and the reading of resctrl."""

from dataclasses import dataclass

from cgroupfs.knobs import Knob
from policies.api.view import Sensor
from policies.readings.perf import Obstacle
from resctrl.schemata import Hardware, Schemata, render

PREFIX = "rubik_"  # Rubik's, so that its groups are adopted and dashboards keep working.

# A group goes before another is made, which may need its id, and is made before threads join it.
CACHE_GROUP = Knob(
    name="resctrl.group", driver="resctrl", lower_stage=-1, keeps_original=True, polled=False
)
"""The group that `key` names: its schemata lines joined by spaces, or ABSENT."""
ABSENT = "absent"

CACHE_MEMBERS = Knob(
    name="resctrl.tasks",
    driver="resctrl",
    raise_stage=1,
    lower_stage=-2,
    blocking=True,
    keeps_original=True,
    polled=False,  # Threads inherit their group, and inotify tells of a process that is moved in.
)
"""Where one cgroup's threads are: "/" (the default group), "/NAME", or several joined by AND."""
AND = " and /"
IN_DEFAULT_GROUP = "/"


@dataclass(frozen=True)
class Resctrl:
    hardware: Hardware
    groups: tuple[str, ...]
    """All that exist, whoever made them."""


RESCTRL: Sensor[Resctrl | Obstacle] = Sensor("mount")


def group_value(schemata: Schemata) -> str:
    return " ".join(render(schemata))


def members_value(groups: list[str]) -> str:
    return f"/{AND.join(groups)}"


def groups_in(value: object) -> list[str]:
    """The names in a value of CACHE_MEMBERS. The default group's is empty."""
    return value[1:].split(AND) if isinstance(value, str) else []
