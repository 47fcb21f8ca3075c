"""What runs on the node, in one shape for pods, systemd units and plain cgroups."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from cgroupfs.kubelet import Qos

Number = TypeVar("Number", int, Fraction)

SYSTEM_CRITICAL = 2_000_000_000  # The priority of system-cluster-critical.


class Probe(NamedTuple):
    period_s: int
    timeout_s: int
    failures: int
    """So many in a row, and the kubelet kills the container."""


@dataclass(frozen=True, kw_only=True)
class Container:
    name: str
    role: Literal["init", "sidecar", "regular", "ephemeral"] = "regular"
    cgroup: str | None = None
    """None: not running, or the pod's status does not name it yet."""
    running: bool = False
    """So the pod's status says."""
    requests: Mapping[str, Fraction] = field(default_factory=dict)
    limits: Mapping[str, Fraction] = field(default_factory=dict)
    liveness: Probe | None = None
    starting: bool = False
    """It exists, and has a startup probe that has not passed yet."""
    probed_from: float | None = None
    """The end of its liveness probe's initial delay, in seconds since the epoch."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """Only workloads whose cgroup exists reach a policy."""

    kind: Literal["pod", "unit", "cgroup"] = "pod"
    namespace: str = ""
    name: str
    uid: str = ""
    owner: str = ""
    """A pod's Deployment, Job or the like."""
    offline: bool
    class_reason: str = ""
    cgroup: str
    descendants: tuple[str, ...] = ()
    """Every cgroup below, parents first: containers, the sandbox, and what they nest."""
    offline_parent: bool = False
    """Its parent cgroup exists to hold offline work, and may be marked as a whole."""
    is_agent: bool = False
    """This very agent runs in it."""
    qos: Qos | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    containers: tuple[Container, ...] = ()
    """A unit or plain cgroup is its own only container."""
    requests: Mapping[str, Fraction] = field(default_factory=dict)
    runtime_class: str = ""
    overhead: Mapping[str, Fraction] = field(default_factory=dict)
    sandbox: tuple[str, ...] = ()
    """Under Kata or gVisor: the cgroups of the one machine that runs all its containers."""
    host_network: bool = True
    addresses: tuple[str, ...] = ()
    priority: int = 0
    priority_class: str = ""
    static: bool = False
    terminating: bool = False
    grace_s: int = 30
    started_at: float | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def owner_name(self) -> str:
        """What the accounts call it. They name no single pod."""
        return (self.owner or "(no owner)") if self.kind == "pod" else self.name

    @property
    def parent(self) -> str:
        return parent_of(self.cgroup)

    @property
    def subtree(self) -> tuple[str, ...]:
        return (self.cgroup, *self.descendants)

    @cached_property
    def container_groups(self) -> tuple[str, ...]:
        """A pod's children, named in its status or not, the sandbox too; or a unit itself."""
        if self.kind != "pod":
            return (self.cgroup,)
        return tuple(g for g in self.descendants if parent_of(g) == self.cgroup)

    @property
    def work_groups(self) -> tuple[str, ...]:
        """Where its containers run. Until a pod's status names one, the runtime is still at it."""
        return self.sandbox or tuple(each.cgroup for each in self.containers if each.cgroup)

    @property
    def is_running(self) -> bool:
        return not self.terminating and any(each.running for each in self.containers)

    def levels(self, container: str) -> tuple[str, ...]:
        """A container's cgroup, and the one below it in which crun runs it with the same limits."""
        leaf = f"{container}/container"
        return (container, leaf) if leaf in self.descendants else (container,)

    def within(self, group: str) -> tuple[str, ...]:
        """One of its cgroups, and those below that."""
        return (group, *(g for g in self.descendants if g.startswith(f"{group}/")))


def parent_of(group: str) -> str:
    return group.rpartition("/")[0]


def ancestors(group: str) -> Iterator[str]:
    """Nearest first, without the root."""
    while group := parent_of(group):
        yield group


def pod_total(
    containers: Iterable[Container], amount: Callable[[Container], Number]
) -> Number | int:
    """As Kubernetes sums: an init container runs beside the sidecars before it, then makes way."""
    running: Number | int = 0
    peak = running
    for container in containers:
        peak = max(peak, running + amount(container))
        if container.role != "init":
            running += amount(container)
    return peak


def of_class(workloads: Iterable[Workload], *classes: Qos) -> list[Workload]:
    return [workload for workload in workloads if workload.qos in classes]


def requested_shares(workloads: Iterable[Workload]) -> int:
    return int(sum(workload.requests.get("cpu", 0) for workload in workloads) * 1024)


def is_spared(workload: Workload) -> bool:
    """From being narrowed, paused or evicted."""
    return (
        not workload.offline
        or workload.static
        or workload.namespace == "kube-system"
        or workload.priority >= SYSTEM_CRITICAL
        or workload.priority_class in ("system-cluster-critical", "system-node-critical")
    )
