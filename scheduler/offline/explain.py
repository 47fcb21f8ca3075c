"""Why one pod or job waits, from the very cycle that decides it."""

from collections.abc import Mapping
from typing import TypeVar

from basics.errors import InputError
from basics.printable import printable
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.gang_membership import GROUP_NAME
from scheduler.core.cluster.history import History
from scheduler.core.cycle import decide
from scheduler.core.model.amounts import PODS, Amounts
from scheduler.core.model.decision import Decision, Detail
from scheduler.core.model.grouping import grouped
from scheduler.core.model.objects import Pod
from scheduler.core.model.storage import VOLUME_BINDING, held_on
from scheduler.core.model.times import moment
from scheduler.core.order.priority import total
from scheduler.offline.fleet.jobs import identity, pod_counts, statuses_without_pods, telling_pod
from scheduler.offline.gangs import gang_of
from scheduler.offline.job_index import (
    JOB,
    POD,
    POD_GROUP,
    VOLCANO_JOB,
    Job,
    Target,
    index_jobs,
    parse_target,
)
from scheduler.offline.snapshot import Snapshot

VERSION = 1

T = TypeVar("T")


def explain_named(
    taken: Snapshot, cluster: Cluster, text: str, namespace: str | None
) -> dict[str, object]:
    """A pod, or a job through the pod that says most of it."""
    history, now = taken.state.history, taken.time
    if pod := cluster.pods.get(text.strip()):  # Its namespace may be called as a kind is.
        return explain(cluster, history, now, pod)
    target = parse_target(text, namespace)
    if target.kinds in ((), (POD,)):
        pods = {pod.namespace: pod for pod in cluster.pods.values() if pod.name == target.name}
        return explain(cluster, history, now, _one_of(pods, target, taken.home))
    job = _one_of(_namesakes(taken, cluster, target), target, taken.home)
    waiting = sum(pod.key in cluster.waiting for pod in job.pods)
    about = {"job": identity(job) | {"pods": pod_counts(job)}}
    if not job.pods:
        return (
            {"version": VERSION, "pod": None, "time": moment(now)} | about | _podless(cluster, job)
        )
    decision = decide(cluster, history.advanced(cluster, now), now) if waiting > 1 else Decision()
    return explain(cluster, history, now, telling_pod(cluster, decision, job.pods)) | about


def _namesakes(taken: Snapshot, cluster: Cluster, target: Target) -> dict[str, Job]:
    """By namespace. Other schedulers' jobs count, and so do Jobs that have no pods."""
    found = index_jobs(cluster, cluster.pods.values(), taken.objects.get("PodGroup", ()))
    found = list(filter(target.selects, found))
    if POD_GROUP in target.kinds:
        named = (p for p in cluster.pods.values() if p.annotations.get(GROUP_NAME) == target.name)
        theirs = grouped((pod.namespace, pod) for pod in named if not pod.ours).items()
        found += [Job(namespace, POD_GROUP, target.name, pods=pods) for namespace, pods in theirs]
    else:
        # A Job's pods may be in a gang with those of others, which then has no Job's name.
        owned = (
            p for p in cluster.pods.values() if (p.owner_kind, p.owner_name) == ("Job", target.name)
        )
        found += filter(target.selects, index_jobs(cluster, owned, ()))
    if JOB in target.kinds:
        keys = (key.partition("/") for key in cluster.gangs.workloads["Job"])
        found += [Job(namespace, JOB, name) for namespace, _, name in keys if name == target.name]

    def preference(job: Job) -> tuple[bool, ...]:
        lasts = any(not pod.finished and pod.gone_by is None for pod in job.pods)
        return not lasts, not job.pods, not job.gang and not job.pods, job.kind == VOLCANO_JOB

    return {job.namespace: job for job in sorted(found, key=preference, reverse=True)}


def _one_of(namesakes: Mapping[str, T], target: Target, home: str) -> T:
    """Without a namespace: the one in the context's, or else in `default`, or else the only one."""
    for namespace in [target.namespace] if target.namespace else [home, "default"]:
        if namespace in namesakes:
            return namesakes[namespace]
    if len(namesakes) == 1 and not target.namespace:
        return next(iter(namesakes.values()))
    others = [f"{namespace}/{target.name}" for namespace in sorted(namesakes)[:5]]
    hint = f"; there is {', '.join(others)}" if others else ""
    kind, where = target.kinds[0] if target.kinds else POD, target.namespace or home or "default"
    raise InputError(printable(f"there is no {kind} {where}/{target.name}{hint}"))


def _podless(cluster: Cluster, job: Job) -> dict[str, object]:
    if status := statuses_without_pods(cluster, [job]).get(job.gang):
        reason = status.reason or "NotEnoughTasks"
        return {"state": "waiting", "reason": reason, "message": status.message, "start": None}
    message = "it has no pods; `kubectl describe` shows what its controller says"
    return {"state": "empty", "message": message}


def explain(cluster: Cluster, history: History, now: float, pod: Pod) -> dict[str, object]:
    """The report as `--json` prints it."""
    report: dict[str, object] = {"version": VERSION, "pod": pod.key, "time": moment(now)}
    if pod.ours:
        report |= {
            "queue": pod.queue,
            "user": pod.user,
            "qos": {"name": pod.qos, "origin": pod.qos_origin},
            "priorityClassValue": pod.priority,
            "declared": dict(pod.declared),
            "granted": _without_slot(pod.requests),
            "calculator": cluster.settings.calculator,
            "notes": list(pod.notes),
            "gang": gang_of(cluster, pod, ()),
        }
    if pod.key not in cluster.waiting:
        return report | _not_waiting(cluster, pod)
    decision = decide(cluster, history.advanced(cluster, now), now, explain=pod.key)
    assert decision.detail is not None
    report["gang"] = gang_of(cluster, pod, decision.detail.rooms)
    return report | _outcome(decision, pod, now) | _detail(decision.detail)


def _not_waiting(cluster: Cluster, pod: Pod) -> dict[str, object]:
    if node := held_on(pod):
        message = pod.shown[1].removeprefix(f"{VOLUME_BINDING}: ")
        waits = {"state": "waiting", "reason": VOLUME_BINDING, "node": node, "message": message}
        return waits | {"remedy": "", "start": None, "notBefore": None, "victims": [], "limits": []}
    if pod.node:
        return {"state": "bound", "node": pod.node, "message": f"it is {pod.phase} on {pod.node}"}
    if pod.ours:
        return {"state": "ended", "message": "it has ended, or is being deleted"}
    names = cluster.settings.scheduler_names
    return {
        "state": "foreign",
        "message": f"it names the scheduler {pod.scheduler}; this one serves {', '.join(names)}",
        "remedy": f"create it with schedulerName: {names[0]}",
    }


def _outcome(decision: Decision, pod: Pod, now: float) -> dict[str, object]:
    if node := decision.nodes.get(pod.key):
        last = f"; the last attempt: {pod.shown[1]}" if pod.shown[0] == "SchedulerError" else ""
        return {
            "state": "fits",
            "node": node,
            "message": f"it fits on {node} now{last}",
            "remedy": "if it stays Pending, check that the scheduler runs",
            "start": moment(now),
        }
    verdict = decision.verdicts[pod.key]
    return {
        "state": "waiting",
        **verdict.cause._asdict(),
        "node": verdict.nominated or None,
        "start": None if verdict.start is None else moment(verdict.start),
        "victims": [
            {"pod": victim.pod.key, "mode": victim.mode}
            for preemption in decision.preemptions
            if any(each.key == pod.key for each, _ in preemption.assignments)
            for victim in preemption.victims
        ],
    }


def _detail(detail: Detail) -> dict[str, object]:
    return {
        "notBefore": None if detail.not_before is None else moment(detail.not_before),
        "placeInLine": detail.place_in_line,
        "priority": total(detail.terms),
        "terms": [term._asdict() | {"value": term.weight * term.factor} for term in detail.terms],
        "limits": [cause._asdict() for cause in detail.causes],
        "queues": [
            {
                "name": queue.name,
                "used": _without_slot(queue.used),
                "guarantee": dict(sorted(queue.bounds.guarantee.items())),
                "share": _without_slot(queue.bounds.share),
                "ceiling": dict(sorted(queue.bounds.ceiling.items())),
                "dominantShare": queue.dominant_share,
            }
            for queue in detail.queues
        ],
        "nodes": [
            {"name": n.node, "barredBy": list(n.rejected_by), "short": n.short, "score": n.score}
            for n in detail.nodes
        ],
    }


def _without_slot(amounts: Amounts) -> dict[str, int]:
    return {resource: amount for resource, amount in sorted(amounts.items()) if resource != PODS}
