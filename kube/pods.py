"""The few facts about a pod that we use, read from the API's JSON. No I/O."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

from kube.fields import BadField, Fields, object_key, timestamp
from kube.requests import container_requests, container_statuses, is_sidecar, pod_requests

Role = Literal["init", "sidecar", "regular", "ephemeral"]

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_DEFAULT_GRACE_S = 30
_LONGEST_OWNER = 63
_CRON_RUN = re.compile(r"-\d{8,10}$")  # A CronJob names each Job after its minute or second.
_PROBE_DEFAULTS = {"periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3}
_ROLES: dict[str, Role] = {
    "initContainers": "init",
    "containers": "regular",
    "ephemeralContainers": "ephemeral",
}


class BadPod(ValueError):  # noqa: N818
    """An object that cannot be read as a pod. The message names the pod and the field."""


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    role: Role
    runtime: str | None  # Such as "containerd". None, like `id`, until the container exists.
    id: str | None
    requests: Mapping[str, Fraction]  # A limit without a request counts as the request.
    limits: Mapping[str, Fraction]
    running: bool = False
    liveness: tuple[int, int, int] | None = None  # Its period, timeout and failure threshold.
    starting: bool = False  # It exists, and its startup probe has not passed.
    probed_from: float | None = None  # When its liveness probe begins, in seconds since the epoch.
    oom_killed: tuple[str, ...] = ()  # The IDs of this run and the last, if they ended so.


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node_name: str  # Empty until the pod is bound.
    phase: str  # Empty if the object has no status.
    qos_class: str | None
    annotations: Mapping[str, str]
    labels: Mapping[str, str]
    containers: tuple[Container, ...]  # Init containers and sidecars first, in starting order.
    requests: Mapping[str, Fraction]  # What the scheduler reserves for the whole pod.
    host_network: bool
    pod_ips: tuple[str, ...]
    priority: int
    priority_class: str
    terminating: bool
    grace_s: int
    started_at: float | None  # Seconds since the epoch.
    runtime_class: str = ""
    overhead: Mapping[str, Fraction] = field(default_factory=dict)  # Of its runtime class.
    owner: str = ""  # The name of its Deployment, CronJob or other controller, if it has one.
    disrupted: bool = False  # It is being evicted or preempted, by whomever.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class PodSet:
    pods: tuple[Pod, ...]
    rejected: Mapping[str, str]  # Why each unreadable pod was left out, by key.


def parse_pod(raw: Any) -> Pod:
    """Read one pod as the API server or kubectl prints it. Unknown fields are ignored."""
    try:
        return read_pod(Fields(raw))
    except BadField as error:
        raise BadPod(f"pod {pod_key(raw) or '(unnamed)'}: {error}") from error


def pod_key(raw: Any) -> str | None:
    """The key of a pod that may be too damaged to parse; None if it has no name."""
    return object_key(raw, default_namespace="default")


def read_pod(pod: Fields) -> Pod:
    """Raises BadField."""
    metadata, spec, status = pod.child("metadata"), pod.child("spec"), pod.child("status")
    annotations = metadata.child("annotations").texts()
    annotations.pop(_LAST_APPLIED, None)
    labels, phase = metadata.child("labels").texts(), status.text("phase")
    terminating = bool(metadata.text("deletionTimestamp"))
    cut_short = phase == "Failed" or (terminating and phase != "Succeeded")
    addresses = [entry.text("ip") for entry in status.children("podIPs")] or [status.text("podIP")]
    return Pod(
        namespace=metadata.text("namespace") or "default",
        name=metadata.required_text("name"),
        uid=metadata.required_text("uid"),
        node_name=spec.text("nodeName"),
        phase=phase,
        qos_class=status.text("qosClass") or None,
        annotations=annotations,
        labels=labels,
        containers=tuple(_containers(spec, status)),
        requests=pod_requests(spec),
        host_network=spec.flag("hostNetwork"),
        pod_ips=tuple(address for address in addresses if address),
        priority=spec.integer("priority", default=0),
        priority_class=spec.text("priorityClassName"),
        terminating=terminating,
        grace_s=spec.integer("terminationGracePeriodSeconds", default=_DEFAULT_GRACE_S),
        started_at=timestamp(status, "startTime"),
        runtime_class=spec.text("runtimeClassName"),
        overhead=spec.child("overhead").quantities(),
        owner=_owner(metadata, labels)[:_LONGEST_OWNER],
        disrupted=cut_short and _is_disruption_target(status),
    )


def _owner(metadata: Fields, labels: Mapping[str, str]) -> str:
    """One name for all the pods of a service or a job, through its rollouts and its runs."""
    for reference in metadata.children("ownerReferences"):
        kind, name = reference.text("kind"), reference.text("name")
        if kind == "ReplicaSet":
            return name.removesuffix(f"-{labels.get('pod-template-hash', '')}")
        # A Node owns its static pods, and a Spark driver its executors.
        if kind not in ("Node", "Pod") and reference.flag("controller"):
            return _CRON_RUN.sub("", name) if kind == "Job" else name
    names = (labels.get(key) for key in ("app.kubernetes.io/name", "app", "component"))
    return next(filter(None, names), metadata.text("generateName").rstrip("-"))


def _is_disruption_target(status: Fields) -> bool:
    return any(
        (each.text("type"), each.text("status")) == ("DisruptionTarget", "True")
        for each in status.children("conditions")
    )


def _containers(spec: Fields, status: Fields) -> Iterator[Container]:
    for key, role in _ROLES.items():
        statuses = container_statuses(status, key)
        for container in spec.children(key):
            name = container.required_text("name")
            address = statuses[name].text("containerID") if name in statuses else ""
            runtime, _, container_id = address.rpartition("://")
            yield Container(
                name=name,
                role="sidecar" if role == "init" and is_sidecar(container) else role,
                runtime=runtime.lower() or None,
                id=container_id or None,
                requests=container_requests(container),
                limits=container.child("resources", "limits").quantities(),
                running=name in statuses and statuses[name].child("state").has("running"),
                liveness=_probe(container.child("livenessProbe")),
                probed_from=_probed_from(container, statuses.get(name)),
                oom_killed=_oom_killed(statuses[name]) if name in statuses else (),
                starting=_probe(container.child("startupProbe")) is not None
                and bool(container_id)
                and not statuses[name].flag("started"),
            )


def _oom_killed(status: Fields) -> tuple[str, ...]:
    ends = (status.child(key, "terminated") for key in ("state", "lastState") if status.has(key))
    return tuple(end.text("containerID") for end in ends if end.text("reason") == "OOMKilled")


def _probed_from(container: Fields, status: Fields | None) -> float | None:
    delay_s = container.child("livenessProbe").integer("initialDelaySeconds", default=0)
    started_at = timestamp(status.child("state", "running"), "startedAt") if status else None
    return started_at + delay_s if started_at and delay_s else None


def _probe(probe: Fields) -> tuple[int, int, int] | None:
    if not probe.raw():
        return None
    period_s, timeout_s, failures = (
        probe.integer(key, default=0) or default for key, default in _PROBE_DEFAULTS.items()
    )
    return period_s, timeout_s, failures
