"""The node as a policy sees it: frozen for one pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Generic, NamedTuple, Protocol, TypeVar

from cgroupfs.knobs import Knob, Target
from cgroupfs.spelling import Value
from policies.api.actions import Context, Resource
from policies.api.workload import Workload

Reading = TypeVar("Reading")


@dataclass(frozen=True, eq=False)
class Sensor(Generic[Reading]):
    """Something that can be measured. A method in `agent.kernel.sensors` `reads` it."""

    name: str


class Readings(Protocol):
    """Each file is read when first asked for, and once a pass. None is unknown, never zero."""

    def has(self, target: Target) -> bool: ...

    def supports(self, knob: Knob) -> bool:
        """Whether the node has this knob anywhere."""

    def value(self, target: Target) -> Value | None: ...

    def original(self, target: Target) -> Value | None:
        """The value that the knob would have without this agent."""

    def measure(self, sensor: Sensor[Reading], place: str = "") -> Reading | None: ...


@dataclass(frozen=True, kw_only=True)
class NodeObject:
    """What the API server says of this node."""

    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    capacity: Mapping[str, Fraction] = field(default_factory=dict)
    allocatable: Mapping[str, Fraction] = field(default_factory=dict)


class Wait(NamedTuple):
    """The share of the time that a workload has lately spent waiting for one resource."""

    percent: float
    own_percent: float
    """The further wait that its own limits caused."""


@dataclass(frozen=True)
class Harm:
    """What online work has felt since the measurement before."""

    measured_s: float | None = None
    waits: Mapping[str, Mapping[Resource, Wait]] = field(default_factory=dict)
    """By the workload's cgroup. What is absent is unknown."""

    def percent(self, workload: Workload, resource: Resource) -> float | None:
        wait = self.waits.get(workload.cgroup, {}).get(resource)
        return wait.percent if wait else None


@lru_cache(maxsize=2)  # Most passes have the workloads of the pass before.
def _of_class(workloads: tuple[Workload, ...], offline: bool) -> tuple[Workload, ...]:
    return tuple(workload for workload in workloads if workload.offline == offline)


@dataclass(frozen=True, kw_only=True)
class NodeView:
    now_s: float
    """Monotonic."""
    workloads: tuple[Workload, ...]
    readings: Readings
    node_name: str = ""
    node: NodeObject | None = None
    """None: there is no API server, or it has not told."""
    features: Mapping[str, object] = field(default_factory=dict)
    """The enabled features' settings, by name."""
    cgroup_versions: Mapping[str, int] = field(default_factory=dict)
    """By controller; one that is not mounted is absent."""
    context: Context = field(default_factory=Context)
    harm: Harm = Harm()

    @cached_property
    def offline(self) -> tuple[Workload, ...]:
        return _of_class(self.workloads, True)

    @cached_property
    def online(self) -> tuple[Workload, ...]:
        return _of_class(self.workloads, False)

    def next_step_s(self, interval_s: float) -> float:
        """On a common grid, so that loops share their wake-ups and their readings."""
        due_s = (self.now_s // interval_s + 1) * interval_s
        return due_s + interval_s if due_s - self.now_s < interval_s / 2 else due_s

    def annotated(self, key: str) -> list[Workload]:
        return [workload for workload in self.workloads if key in workload.annotations]

    def has(self, knob: Knob, place: str = "") -> bool:
        return self.readings.has(Target(knob, place))

    def supports(self, knob: Knob) -> bool:
        """A fresh look at a few workloads, since the node-wide answer is kept for a while."""
        some = (*self.offline[:4], *self.online[:4])
        return any(self.has(knob, w.cgroup) for w in some) or self.readings.supports(knob)
