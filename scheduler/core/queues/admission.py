"""Why a pod may not even join the line, and the QOS limits on one user's jobs."""

from collections.abc import Iterable, Iterator

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.history import Displaced
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.model.times import moment
from scheduler.core.settings.schema import ROOT


def queue_fault(cluster: Cluster, pod: Pod) -> Cause | None:
    tree, name = cluster.tree, pod.queue
    if name in tree.faults:
        return Cause("InvalidQueue", tree.faults[name], "correct the queue, or use another")
    if name not in tree.specs:
        near = next((each for each in tree.specs if each.lower() == name.lower()), None)
        hint = f"; did you mean {near}?" if near else ""
        return Cause("InvalidQueue", f"there is no queue {name[:253]!r}{hint}", "create the queue")
    if name == ROOT or tree.children[name]:
        message = f"queue {name} has queues under it, and only the lowest take pods"
        return Cause("InvalidQueue", message, f"use one of {', '.join(tree.children[name][:5])}")
    for spec in (tree.specs[each] for each in tree.paths[name]):
        if spec.state != "Open":
            return Cause("QueueClosed", f"queue {spec.name} is closed", "open it, or use another")
        if spec.users is not None and pod.user not in spec.users:
            message = f"user {pod.user} may not use queue {spec.name}"
            return Cause("InvalidQueue", message, "have the user added to the queue's users")
    return None


def eligible_at(cluster: Cluster, pod: Pod, record: Displaced | None) -> float:
    return pod.created + (cluster.settings.preemption.requeue_delay + 1 if record else 0)


def held_back(cluster: Cluster, pod: Pod, record: Displaced, now: float) -> Cause | None:
    """For the replacement of a preempted pod."""
    if record.mode == "cancel":
        message = f"it replaces a pod that was preempted in cancel mode at {moment(record.at)}"
        return Cause("Cancelled", message, "delete this pod; its owner's next one will be placed")
    if now < (begin := eligible_at(cluster, pod, record)):
        message = f"it replaces a preempted pod (restart {record.restarts})"
        return Cause(
            "BeginTime",
            f"{message}, and may start from {moment(begin)}",
            "wait, or shorten preemption.requeueDelay",
        )
    return None


def over_submit_limit(cluster: Cluster, pods: Iterable[Pod]) -> Iterator[tuple[Pod, Cause]]:
    """The newest jobs of each user that has too many."""
    qos = cluster.settings.qos_by_name
    limited = [pod for pod in pods if qos[pod.qos].max_submit_per_user is not None]
    accepted: dict[tuple[str, str], set[str]] = {}
    for pod in sorted(limited, key=lambda pod: (pod.created, pod.key)):
        key, limit = (pod.user, pod.qos), qos[pod.qos].max_submit_per_user or 0
        if key not in accepted:
            accepted[key] = set(cluster.jobs.get(key, ()))
        if pod.job in accepted[key] or len(accepted[key]) < limit:
            accepted[key].add(pod.job)
        else:
            message = f"user {pod.user} may have {limit} jobs running or waiting in QOS {pod.qos}"
            remedy = f"wait for one to end, or raise maxSubmitPerUser of QOS {pod.qos}"
            yield pod, Cause("QOSMaxSubmitJobPerUserLimit", message, remedy)


def over_running_limit(cluster: Cluster, pod: Pod) -> Cause | None:
    limit = cluster.settings.qos_by_name[pod.qos].max_jobs_per_user
    running = cluster.jobs.get((pod.user, pod.qos), {})
    if limit is None or pod.job in running or len(running) < limit:
        return None
    return Cause(
        "QOSMaxJobsPerUserLimit",
        f"user {pod.user} may run {limit} jobs at a time in QOS {pod.qos}",
        f"wait for one to end, or raise maxJobsPerUser of QOS {pod.qos}",
    )
