"""What the scheduler knows of each kind of object. Times are seconds since the epoch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, cast, dataclass_transform

from kube.selectors import Requirement, Selector
from scheduler.core.model.amounts import Amounts

T = TypeVar("T")

BORROWS = "slackwater.io/borrows"
TASK = "volcano.sh/task-spec"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value)


class NodeTerm(NamedTuple):
    labels: Selector = ()
    fields: Selector = ()


class Peers(NamedTuple):
    """A set of pods. A `selector` of None matches no pod."""

    selector: Selector | None
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None
    with_terminating: bool = True
    with_nominated: bool = True  # Other schedulers' pods that are not bound yet.
    also: tuple["Peers", ...] = ()  # Its pods are in each of these sets too.


class PodTerm(NamedTuple):
    peers: Peers
    topology_key: str


class Spread(NamedTuple):
    peers: Peers
    topology_key: str
    max_skew: int
    min_domains: int = 1
    honour_affinity: bool = True
    honour_taints: bool = False


class Port(NamedTuple):
    number: int
    protocol: str = "TCP"
    address: str = ""  # Empty: every address.


class NodeRules(NamedTuple):
    """What a pod asks of a node itself, whatever runs there."""

    selector: tuple[Requirement, ...] = ()
    required: tuple[NodeTerm, ...] | None = None
    preferred: tuple[tuple[int, NodeTerm], ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class PeerRules(NamedTuple):
    """What a pod asks of the pods around it."""

    ports: tuple[Port, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()


class Strategy(NamedTuple):
    packs: bool  # MostAllocated, as opposed to LeastAllocated.
    weight: int


class Cause(NamedTuple):
    """Why a pod waits. `reason` is one word from the manual's list."""

    reason: str
    message: str
    remedy: str = ""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def _value(cls: type[T]) -> type[T]:
    """Frozen for the type checker only: a frozen dataclass is several times slower to make."""
    return dataclass(slots=True)(cls)


_NO_NODE_RULES, _NO_PEER_RULES = NodeRules(), PeerRules()


@_value
class Pod:
    """Pods that are alike share their maps, so never change one in place."""

    namespace: str
    name: str
    uid: str
    declared: Amounts  # The effective request.
    scheduler: str = "slackwater"
    node: str = ""
    phase: str = "Pending"
    created: float = 0
    started: float | None = None
    gone_by: float | None = None  # Set once it is being deleted.
    time_limit_s: float | None = None
    grace_s: int = 30
    priority: int = 0  # Of its PriorityClass.
    may_preempt: bool = True
    preemptable: bool | None = None  # None unless it says.
    owner: str = ""  # The UID of its controller.
    owner_kind: str = ""
    owner_name: str = ""
    service_account: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # Only those on scheduling.
    queue: str = ""
    group: str = ""  # Pods that share this are one job: counted once, and preempted together.
    node_rules: NodeRules = _NO_NODE_RULES
    peer_rules: PeerRules = _NO_PEER_RULES
    claims: tuple[str, ...] = ()
    ephemeral_claims: tuple[str, ...] = ()  # Those of `claims` that the pod must own.
    nominated: str = ""
    borrows: str = ""  # The `lender` for which its room is reserved.
    shown: tuple[str, str] = ("", "")  # Reason and message of its PodScheduled condition.
    admission_error: str = ""  # Why the kubelet would not admit it.
    problem: Cause | None = None
    version: str = field(default="", compare=False)  # Its resourceVersion, or an older one.

    # `apply_settings` fills in the rest from the settings.
    ours: bool = False
    requests: Amounts = field(default_factory=dict)  # Rounded, and with its pod slot.
    user: str = ""
    qos: str = ""
    qos_origin: str = ""
    driver: bool = False
    nice: int = 0
    strategies: tuple[tuple[str, Strategy], ...] | None = None  # In place of the config's.
    notes: tuple[str, ...] = ()  # Mistakes that do not stop it.
    refusal: Cause | None = None

    key: str = field(init=False, compare=False, repr=False)
    _identity: tuple[object, ...] | None = field(init=False, compare=False, repr=False)
    _size: tuple[tuple[str, int], ...] | None = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        this: Any = self
        this.key = f"{self.namespace}/{self.name}"
        this._identity = this._size = None

    @property
    def job(self) -> str:
        return self.group or self.key

    @property
    def lender(self) -> str:
        """What its borrowers call it. A later pod of the same name has no claim on them."""
        return f"{self.key}:{self.uid}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def task(self) -> str:
        return self.annotations.get(TASK, self.labels.get(TASK, ""))

    @property
    def standing(self) -> tuple[object, ...]:
        """Equal for pods that may preempt the same pods."""
        return self.queue, self.qos, self.priority, self.may_preempt

    @property
    def identity(self) -> tuple[object, ...]:
        """All that other pods' selectors see of it."""
        this: Any = self
        if self._identity is None:
            this._identity = _shared((self.namespace, *sorted(self.labels.items())))
        return self._identity or ()

    @property
    def size(self) -> tuple[tuple[str, int], ...]:
        """Its requests in the order of their names, and fit to be a key."""
        this: Any = self
        if self._size is None:
            this._size = _shared(tuple(sorted(self.requests.items())))
        return self._size or ()


_NAMES = [each.name for each in fields(Pod) if each.init]
_FIELDS, _VALUES = frozenset(_NAMES), attrgetter(*_NAMES)


def changed(pod: Pod, **changes: object) -> Pod:
    """A pod is copied at every step of its life, and `dataclasses.replace` is slow on one."""
    if not changes.keys() <= _FIELDS:
        raise TypeError(f"a pod has no field {min(changes.keys() - _FIELDS)}")
    copy: Any = Pod(*_VALUES(pod))
    for name, value in changes.items():
        setattr(copy, name, value)
    if "name" in changes or "namespace" in changes:
        copy.__post_init__()
    else:
        copy.key = pod.key
    return cast(Pod, copy)


class Replica(NamedTuple):
    """All in which a pod differs from another of its workload. Both have a node, or neither."""

    name: str
    uid: str
    node: str
    created: float
    started: float | None


def replicated(pod: Pod, replicas: Iterable[Replica]) -> list[Pod]:
    values, copies = list(_VALUES(pod)), []
    name, uid, node, created, started = map(_NAMES.index, Replica._fields)
    for values[name], values[uid], values[node], values[created], values[started] in replicas:
        copies.append(Pod(*values))
    return copies


def _shared(parts: tuple[object, ...]) -> tuple[object, ...]:
    """An equal tuple that is in use already, if there is one."""
    return _first_seen(parts) if len(parts) <= 32 else parts


@lru_cache(maxsize=1024)
def _first_seen(parts: tuple[object, ...]) -> tuple[object, ...]:
    return parts


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Amounts
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()  # A cordon counts as its taint.


@dataclass(frozen=True)
class Namespace:
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Quota:
    namespace: str
    name: str
    hard: Mapping[str, int]
    class_scope: Selector = ()  # The PriorityClasses that it is about, if it singles any out.
    bars: bool = False  # It allows none of something.


@dataclass(frozen=True)
class Budget:
    namespace: str
    selector: Selector | None
    allowed: int


@dataclass(frozen=True)
class Broken:
    """An object that could not be read."""

    why: str
