"""Each job: how far it is, and why and until when it waits."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from kube.fields import Json
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.gangs.state import gang_state
from scheduler.core.gangs.status import group_statuses, lacks_pods
from scheduler.core.model.amounts import PODS, add
from scheduler.core.model.decision import Decision, Verdict
from scheduler.core.model.gangs import GroupStatus
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.model.storage import VOLUME_BINDING, held_on
from scheduler.core.model.times import moment
from scheduler.core.settings.schema import DEFAULT_QUEUE
from scheduler.offline.job_index import Job

ENDED = "ended"
_STATES = ("fits", "waiting", "running", "ending", ENDED)


def jobs(cluster: Cluster, decision: Decision, found: Iterable[Job], now: float) -> list[Json]:
    """Those that wait come first, the highest priority at the top."""
    found, fitting = list(found), decision.nodes
    podless = statuses_without_pods(cluster, found)
    rows = [_row(cluster, decision, fitting, job, now) for job in found if job.pods]
    rows += [_without_pods(cluster, j, podless[j.gang]) for j in found if j.gang in podless]

    def place(row: Json) -> tuple[object, ...]:
        rank = (-row["priorityClassValue"], -row["priority"]) if row["priority"] else (2**63, 0)
        return (
            _STATES.index(row["state"]),
            rank,
            row["created"] or "",
            row["namespace"],
            row["name"],
        )

    return sorted(rows, key=place)


def statuses_without_pods(cluster: Cluster, found: Iterable[Job]) -> dict[str, GroupStatus]:
    """By key, for the PodGroups that are ours and have no pods yet."""
    keys = [job.gang for job in found if not job.pods]
    statuses = group_statuses(cluster, keys, {}, lambda pod: True)
    return {group.spec.key: status for group, status in statuses}


def telling_pod(cluster: Cluster, decision: Decision, pods: Sequence[Pod]) -> Pod:
    """The pod that says most of a job: one that waits, and not just for the others."""

    def order(pod: Pod) -> tuple[object, ...]:
        verdict = decision.verdicts.get(pod.key)
        for_others = verdict is None or verdict.cause.reason == "NotEnoughTasks"
        return verdict is None, for_others, pod.created, pod.key

    waiting = [pod for pod in pods if pod.key in cluster.waiting] or list(filter(held_on, pods))
    if waiting:
        return min(waiting, key=order)
    return (_staying(pods) or pods)[0]


def _row(
    cluster: Cluster, decision: Decision, fitting: dict[str, str], job: Job, now: float
) -> Json:
    pods, pod = job.pods, telling_pod(cluster, decision, job.pods)
    staying = _staying(pods)
    running = [each for each in staying if _runs(each)]
    waiting, fits = len(staying) - len(running), any(each.key in fitting for each in staying)
    gang = gang_state(cluster, job.gang) if running and job.gang else None
    if running and not (gang and gang.short):
        state = "running"
    elif staying:
        state = "fits" if fits else "waiting"
    else:
        state = ENDED if all(each.finished for each in pods) else "ending"
    verdict = decision.verdicts.get(pod.key)
    if held_on(pod):
        verdict = Verdict(Cause(VOLUME_BINDING, pod.shown[1].removeprefix(f"{VOLUME_BINDING}: ")))
    elif gang and gang.short and not waiting:
        verdict = Verdict(lacks_pods(gang))
    start = verdict.start if verdict else now if fits else None
    requests: dict[str, int] = {}
    for amounts, alike in groupby(each.requests for each in staying):
        add(requests, amounts, len(list(alike)))
    return identity(job) | {
        "state": state,
        "queue": pod.queue,
        "user": pod.user,
        "qos": pod.qos,
        "pods": {"running": len(running), "waiting": waiting, "all": len(pods)},
        "requests": {r: amount for r, amount in sorted(requests.items()) if r != PODS},
        "nodes": sorted({each.node for each in running}),
        "created": moment(min(each.created for each in pods)),
        "priority": decision.priorities.get(pod.key),
        "priorityClassValue": pod.priority,
        **(verdict.cause._asdict() if verdict else dict.fromkeys(Cause._fields)),
        "start": None if start is None else moment(start),
    }


def _without_pods(cluster: Cluster, job: Job, status: GroupStatus) -> Json:
    return identity(job) | {
        "state": "waiting",
        "queue": cluster.gangs.declared(job.gang).queue or DEFAULT_QUEUE,
        "user": None,
        "qos": None,
        "pods": pod_counts(job),
        "requests": {},
        "nodes": [],
        "created": None if job.created is None else moment(job.created),
        "priority": None,
        "priorityClassValue": None,
        "reason": status.reason or "NotEnoughTasks",
        "message": status.message,
        "remedy": "",
        "start": None,
    }


def identity(job: Job) -> Json:
    return {
        "namespace": job.namespace,
        "kind": job.kind,
        "name": job.name,
        "gang": job.gang or None,
    }


def pod_counts(job: Job) -> dict[str, int]:
    """A pod runs once it has its node. One that has ended or is leaving is only in `all`."""
    staying = _staying(job.pods)
    running = sum(map(_runs, staying))
    return {"running": running, "waiting": len(staying) - running, "all": len(job.pods)}


def _staying(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.gone_by is None and not pod.finished]


def _runs(pod: Pod) -> bool:
    return bool(pod.node) and not held_on(pod)
