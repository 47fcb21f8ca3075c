"""The pods as their owners think of them: by Job, by gang or alone. And how each is named."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from basics.errors import InputError
from basics.printable import printable
from kube.fields import BadField, Fields, controller, object_key, timestamp
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.objects import Pod
from scheduler.jobs.metadata import JOB_NAME

POD, JOB, VOLCANO_JOB, POD_GROUP = "pod", "job", "vcjob", "podgroup"

_GANG_OWNERS = ("replicaset", "statefulset", "daemonset", "leaderworkerset")
# As kubectl takes them, each with the kinds that it may mean.
_SPELLINGS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("pod", "pods", "po"), (POD,)),
    **dict.fromkeys(("job", "jobs"), (JOB, VOLCANO_JOB)),
    **dict.fromkeys(("job.batch", "jobs.batch"), (JOB,)),
    **dict.fromkeys(("vcjob", "vcjobs", "vj"), (VOLCANO_JOB,)),
    **dict.fromkeys(("job.batch.volcano.sh", "jobs.batch.volcano.sh"), (VOLCANO_JOB,)),
    **dict.fromkeys(("podgroup", "podgroups", "pg"), (POD_GROUP,)),
    **{f"{each}.scheduling.volcano.sh": (POD_GROUP,) for each in ("podgroup", "podgroups")},
    **{kind + plural: (kind,) for kind in _GANG_OWNERS for plural in ("", "s")},
}


@dataclass(eq=False)
class Job:
    namespace: str
    kind: str
    name: str
    gang: str = ""
    pods: list[Pod] = field(default_factory=list)
    created: float | None = None  # Of a PodGroup that has no pods.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


@dataclass(frozen=True)
class Target:
    """What a person has named."""

    namespace: str | None
    kinds: tuple[str, ...]  # Empty: any.
    name: str

    def selects(self, job: Job) -> bool:
        """In whichever namespace."""
        if POD_GROUP in self.kinds and job.kind in (JOB, VOLCANO_JOB):
            return job.gang == f"{job.namespace}/{self.name}"
        return job.name == self.name and (not self.kinds or job.kind in self.kinds)


def parse_target(text: str, namespace: str | None) -> Target:
    """[NAMESPACE/][KIND/]NAME. Of two parts, the first is a kind if it can be."""
    *before, name = text.strip().split("/")
    kinds = _SPELLINGS.get(before[-1].lower(), ()) if before else ()
    places = before[:-1] if kinds else before
    if len(places) > 1 or not name:
        raise InputError(
            f"{printable(text)} is not [NAMESPACE/][KIND/]NAME, "
            "where KIND is pod, job, vcjob or podgroup"
        )
    return Target(places[0] if places and places[0] else namespace, kinds, name)


def index_jobs(cluster: Cluster, pods: Iterable[Pod], pod_groups: Iterable[Any]) -> list[Job]:
    """`pod_groups`: their manifests. One with no pods is a job too."""
    found: dict[tuple[str, ...], Job] = {}
    gangs = cluster.gangs.of
    for pod in pods:
        gang = gangs.get(pod.key)
        if gang and (gang.one_job or gang.source[0] == "PodGroup"):
            key: tuple[str, ...] = (gang.key,)
            kind, name = gang.source[0].lower(), gang.source[1]
            name = (gang.key if kind == "leaderworkerset" else name).partition("/")[2]
        elif pod.owner_kind == "Job":
            key, kind, name = (pod.namespace, pod.owner), JOB, pod.owner_name
        else:
            key, kind, name = (pod.namespace, POD, pod.name), POD, pod.name
        if key not in found:
            found[key] = Job(pod.namespace, kind, name, key[0] if len(key) == 1 else "")
        found[key].pods.append(pod)
    for job in found.values():
        first = job.pods[0]
        if first.owner_kind == "Job" and all(pod.owner == first.owner for pod in job.pods):
            # Both kinds of Job are called so, and a pod's owner is kept without its API group.
            is_volcanos = first.owner_name in (
                first.labels.get(JOB_NAME),
                first.annotations.get(JOB_NAME),
            )
            job.kind, job.name = VOLCANO_JOB if is_volcanos else JOB, first.owner_name
    return [*found.values(), *filter(None, (_without_pods(cluster, raw) for raw in pod_groups))]


def _without_pods(cluster: Cluster, raw: Any) -> Job | None:
    key = object_key(raw) or ""
    if key not in cluster.gangs.pod_groups or key in cluster.gangs.members:
        return None
    namespace, _, name = key.rpartition("/")
    try:
        metadata = Fields(raw).child("metadata")
        owner, created = controller(metadata), timestamp(metadata, "creationTimestamp")
        if owner.text("kind") != "Job":
            return Job(namespace, POD_GROUP, name, key, created=created)
        kind = JOB if owner.text("apiVersion") == "batch/v1" else VOLCANO_JOB
        return Job(namespace, kind, owner.text("name"), key, created=created)
    except BadField:  # The scheduler reads neither field, and takes the group as it is.
        return Job(namespace, POD_GROUP, name, key)
