"""The scheduler's settings. `checks` holds the rules that span several of them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from scheduler.core.model.amounts import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY
from scheduler.core.settings.discovery import Discovery
from scheduler.core.settings.values import (
    ByResource,
    Count,
    LowerName,
    LowerNames,
    Name,
    Names,
    Part,
    Percent,
    Portion,
    Quantities,
    Seconds,
    Section,
)

FIT, NODEGROUP, TOPOLOGY = "resource-strategy-fit", "nodegroup", "network-topology-aware"
ROOT, DEFAULT_QUEUE, NORMAL = "root", "default", "normal"
STRATEGIES = {"mostallocated": "MostAllocated", "leastallocated": "LeastAllocated"}
PLUGIN_ARGUMENTS = {
    FIT: {"resource_strategy_fit_weight", "resources", "sra"},
    NODEGROUP: {"strict", "enable_preferred_order"},
    TOPOLOGY: {"weight"},
}

Weight = Annotated[int, Field(ge=-(2**31), le=2**31)]


class Rule(Section):
    type: str = "LeastAllocated"
    weight: Weight = 1

    @model_validator(mode="before")
    @classmethod
    def _fold(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        folded = {str(key).strip().lower(): each for key, each in value.items()}
        if unknown := sorted(folded.keys() - {"type", "weight"}):
            raise ValueError(f"unknown key {unknown[0]!r}; a rule has type and weight")
        return folded

    @field_validator("type")
    @classmethod
    def _known(cls, name: str) -> str:
        if name.strip().lower() not in STRATEGIES:
            raise ValueError(f"unknown strategy {name!r}; use MostAllocated or LeastAllocated")
        return STRATEGIES[name.strip().lower()]


class Sra(Section):
    enable: bool = False
    resources: Names = ()
    weight: Count = 0
    resource_weight: Annotated[Mapping[str, Weight], ByResource] = {}


class Arguments(Section):
    resource_strategy_fit_weight: Weight = 10
    resources: Annotated[Mapping[str, Rule], ByResource] = {}
    sra: Sra = Sra()
    strict: bool = True
    enable_preferred_order: bool = False
    weight: Count = 1


class Plugin(Section):
    name: str
    enable_hierarchy: bool = False
    arguments: Arguments = Arguments()

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name.strip().lower() not in PLUGIN_ARGUMENTS:
            raise ValueError(f"unknown plugin {name!r}; there are {', '.join(PLUGIN_ARGUMENTS)}")
        return name.strip().lower()


class Groups(Section):
    required: Names = Field((), alias="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: Names = Field((), alias="preferredDuringSchedulingIgnoredDuringExecution")


class Affinity(Section):
    node_group_affinity: Groups = Groups()
    node_group_anti_affinity: Groups = Groups()


class Queue(Section):
    """From the config, or from a Queue object's spec."""

    name: Name
    parent: str = ROOT
    weight: Annotated[int, Field(ge=1, le=65535)] = 1
    guarantee: Part = Portion()
    deserved: Part = Portion()
    capability: Part = Portion()
    reclaimable: bool = True
    priority: Count = 0
    affinity: Affinity | None = None
    state: Literal["Open", "Closed"] = "Open"
    users: LowerNames | None = None
    maximum_request: Quantities = Field(default_factory=dict)
    minimum_user_limit_percent: Percent = 100
    user_limit_factor: Annotated[float, Field(gt=0, le=1e6)] | None = None
    driver_percent: Percent | None = None
    qos: Any = None

    @field_validator("parent")
    @classmethod
    def _or_root(cls, parent: str) -> str:
        return parent.strip() or ROOT

    @field_validator("user_limit_factor", mode="before")
    @classmethod
    def _lifted(cls, factor: Any) -> Any:
        return None if factor == -1 else factor  # YARN's spelling.

    @field_validator("qos")
    @classmethod
    def _no_qos(cls, _: Any) -> None:
        raise ValueError(
            "a queue's QOS would not become its pods' QOS; set defaultQos on the users, or the "
            "annotation slackwater.io/qos on the pods"
        )


class Qos(Section):
    name: LowerName
    priority: Count = 0
    preempt: LowerNames = ()
    preempt_mode: Literal["requeue", "cancel", "suspend", "cluster"] = "cluster"
    preempt_exempt_time: Seconds | None = None
    grace_time: Seconds | None = None
    max_jobs_per_user: Count | None = None
    max_submit_per_user: Count | None = None


class Account(Section):
    name: LowerName
    parent: LowerName = ROOT
    shares: Count = 1


class User(Section):
    name: LowerName
    account: LowerName = ROOT
    shares: Count = 1
    priority: Count = 0
    allowed_qos: LowerNames | None = None
    default_qos: LowerName | None = None


class Weights(Section):
    age: Count = 1000
    fair_share: Count = 10000
    job_size: Count = 0
    queue: Count = 0
    qos: Count = 2000
    user: Count = 0
    resources: Annotated[Mapping[str, Count], ByResource] = {}


class Priority(Section):
    weights: Weights = Weights()
    max_age: Annotated[Seconds, Field(gt=0)] = 7 * 86400
    decay_half_life: Seconds = 7 * 86400
    favor_small: bool = False
    size_relative_to_time: bool = False
    billing: Annotated[Mapping[str, Annotated[float, Field(ge=0, le=1e9)]], ByResource] | None = (
        None
    )


class Preemption(Section):
    mode: Literal["requeue", "cancel", "suspend"] = "requeue"
    exempt_time: Seconds = 0
    requeue_delay: Seconds = 120
    reclaim: bool = True


class Backfill(Section):
    reservations: Annotated[int, Field(ge=0, le=500)] = 8
    window: Seconds = 86400


class Requests(Section):
    step: Quantities = Field(default_factory=dict)
    maximum: Quantities = Field(default_factory=dict)


class BatchResources(Section):
    cpu: Name = BATCH_CPU
    memory: Name = BATCH_MEMORY


class LeaderElection(Section):
    lease_duration: Annotated[Seconds, Field(ge=1)] = 15
    renew_deadline: Annotated[Seconds, Field(gt=0)] = 10
    retry_period: Annotated[Seconds, Field(gt=0)] = 2


class Settings(Section):
    scheduler_names: Annotated[Names, Field(min_length=1)] = ("slackwater",)
    job_controllers: bool = False
    offer_namespace: LowerName | None = None
    leader_election: LeaderElection = LeaderElection()
    batch_resources: BatchResources = BatchResources()
    spare_pod_slots_percent: Annotated[float, Field(ge=0, lt=100)] = 2
    plugins: tuple[Plugin, ...] = ()
    calculator: Literal["dominant", "memory"] = "dominant"
    queue_order: Literal["share", "priority"] = "share"
    queues: tuple[Queue, ...] = ()
    requests: Requests = Requests()
    driver_labels: Mapping[str, str] = {"spark-role": "driver", "ray.io/node-type": "head"}
    user_from: Literal["namespace", "serviceAccount"] = "namespace"
    qos: tuple[Qos, ...] = ()
    default_qos: LowerName | None = None
    allowed_qos: LowerNames | None = None
    accounts: tuple[Account, ...] = ()
    users: tuple[User, ...] = ()
    priority: Priority = Priority()
    preemption: Preemption = Preemption()
    backfill: Backfill = Backfill()
    gang_bind_timeout: Annotated[Seconds, Field(gt=0)] = 30
    network_topology_discovery: tuple[Discovery, ...] = ()

    def plugin(self, name: str) -> Plugin | None:
        return next((plugin for plugin in self.plugins if plugin.name == name), None)

    @cached_property
    def qos_by_name(self) -> dict[str, Qos]:
        return {NORMAL: Qos(name=NORMAL)} | {qos.name: qos for qos in self.qos}

    @cached_property
    def user_by_name(self) -> dict[str, User]:
        return {user.name: user for user in self.users}

    @cached_property
    def queue_by_name(self) -> dict[str, Queue]:
        return {queue.name: queue for queue in self.queues}

    @cached_property
    def cpus(self) -> tuple[str, str]:
        """Both are counted in millicores."""
        return CPU, self.batch_resources.cpu

    @cached_property
    def memories(self) -> tuple[str, str]:
        return MEMORY, self.batch_resources.memory

    def mode_of(self, qos: Qos) -> str:
        return self.preemption.mode if qos.preempt_mode == "cluster" else qos.preempt_mode

    def exempt_s(self, qos: str) -> float:
        own = self.qos_by_name[qos].preempt_exempt_time
        return self.preemption.exempt_time if own is None else own

    def maximum_request(self, queue: str) -> dict[str, tuple[int, str]]:
        """By resource, the bound and the setting that it comes from. The nearest one counts."""
        found: dict[str, tuple[int, str]] = {}
        while spec := self.queue_by_name.get(queue):
            setting = f"maximumRequest of queue {queue}"
            found = {r: (most, setting) for r, most in spec.maximum_request.items()} | found
            queue = "" if queue == ROOT else spec.parent
        return {r: (most, "requests.maximum") for r, most in self.requests.maximum.items()} | found
