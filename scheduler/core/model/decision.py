"""What one cycle returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from scheduler.core.model.amounts import Amounts
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.model.storage import Choice
from scheduler.core.model.texts import legible
from scheduler.core.model.times import moment

Assignments = tuple[tuple[Pod, str], ...]  # Pods, each with its node.


class Binding(NamedTuple):
    """The pods of one group."""

    assignments: Assignments
    restarts: Mapping[str, int]  # By key, for pods that replace preempted ones.
    # By key: whether its job cannot go on without it. The node's agent evicts the others first.
    essential: Mapping[str, bool] = MappingProxyType({})
    volumes: Mapping[str, Choice] = MappingProxyType({})  # By claim, for those not bound yet.


class Victim(NamedTuple):
    pod: Pod
    mode: str  # "requeue" or "cancel".
    grace_s: float
    why: str


class Preemption(NamedTuple):
    """Once the victims have gone, the group will fit in these assignments."""

    assignments: Assignments
    victims: tuple[Victim, ...]


class Verdict(NamedTuple):
    cause: Cause
    no_room: bool = False  # Another node would help, which is what autoscalers want to know.
    start: float | None = None
    nominated: str = ""

    @property
    def condition(self) -> tuple[str, str]:
        """The reason and message for PodScheduled."""
        reason, message, remedy = self.cause
        start = "" if self.start is None else f"; expected start {moment(self.start)}"
        text = f"{reason}: {message}{start}" + (f". Remedy: {remedy}" if remedy else "")
        return "Unschedulable" if self.no_room else reason, legible(text)


class Term(NamedTuple):
    name: str
    weight: float
    factor: float


class NodeVerdict(NamedTuple):
    node: str
    rejected_by: tuple[str, ...]  # Other than by amounts.
    short: Mapping[str, int]
    score: float


class Bounds(NamedTuple):
    guarantee: Amounts  # Never lent.
    share: Amounts  # What is used beyond this is borrowed, and can be reclaimed.
    ceiling: Amounts  # Only the resources that have one.


class QueueState(NamedTuple):
    name: str
    bounds: Bounds
    used: Amounts
    dominant_share: float


class DomainRoom(NamedTuple):
    """A HyperNode that a gang may use."""

    name: str
    tier: int
    nodes: int
    pods: int  # At most this many of the gang's waiting pods fit in it.
    drained: int  # And this many if our other pods left.


@dataclass(frozen=True)
class Detail:
    """How things stood at one pod's turn."""

    terms: list[Term]
    place_in_line: int | None
    nodes: tuple[NodeVerdict, ...] = ()
    queues: tuple[QueueState, ...] = ()  # Its own first, then its ancestors.
    causes: tuple[Cause, ...] = ()  # Every limit that it is over.
    not_before: float | None = None  # Its start if nobody were ahead of it.
    rooms: tuple[DomainRoom, ...] = ()


@dataclass
class Decision:
    bindings: list[Binding] = field(default_factory=list)
    preemptions: list[Preemption] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # For each pod that still waits.
    detail: Detail | None = None
    rationed: bool = False  # Some had to wait for their lot, so time alone may change the outcome.
    # The free room that is kept for each user. It may leave out what nobody else could have used.
    reserved: Mapping[str, Amounts] = field(default_factory=dict)
    reserved_nodes: tuple[str, ...] = ()  # Where that is.
    # Only from a survey, and as things stood before the first turn.
    queues: tuple[QueueState, ...] = ()
    fair_share: Mapping[str, float] = field(default_factory=dict)  # Each user's factor.
    priorities: Mapping[str, int] = field(default_factory=dict)  # For each pod that waited.

    @property
    def nodes(self) -> dict[str, str]:
        """The node of each pod to bind, by key."""
        return {pod.key: node for binding in self.bindings for pod, node in binding.assignments}
