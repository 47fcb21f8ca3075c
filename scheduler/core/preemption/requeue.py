"""When the replacement of a preempted pod may begin, if it is not cancelled."""

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.history import Displaced
from scheduler.core.model.decision import Verdict
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.model.times import moment


def eligible_at(cluster: Cluster, pod: Pod, record: Displaced | None) -> float:
    return pod.created + (cluster.settings.preemption.requeue_delay + 1 if record else 0)


def held_back(cluster: Cluster, pod: Pod, record: Displaced, now: float) -> Verdict | None:
    if record.mode == "cancel":
        message = f"it replaces a pod that was preempted in cancel mode at {moment(record.at)}"
        remedy = "delete this pod; its owner's next one will be placed"
        return Verdict(Cause("Cancelled", message, remedy))
    if now < (begin := eligible_at(cluster, pod, record)):
        message = f"it replaces a preempted pod (restart {record.restarts})"
        message += f", and may start from {moment(begin)}"
        remedy = "wait, or shorten preemption.requeueDelay"
        return Verdict(Cause("BeginTime", message, remedy), start=begin)
    return None
