"""Which waiting pods join the line, and why the others do not."""

from collections.abc import Hashable, Mapping

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.history import Displaced
from scheduler.core.model.decision import Verdict
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.placement import no_fit as shortfall
from scheduler.core.placement.placer import Placer
from scheduler.core.plugins.volumes import unusable_claim
from scheduler.core.queues import admission


def admit(
    placer: Placer, displaced: Mapping[str, Displaced], now: float
) -> tuple[list[Pod], dict[str, Verdict]]:
    """The pods that join, and a verdict for each of the rest. `displaced` goes by UID."""
    cluster, pods, verdicts = placer.cluster, [], {}
    hopeless: dict[Hashable, Cause] = {}
    for pod in cluster.waiting.values():
        if verdict := _refusal(cluster, pod, displaced.get(pod.uid), now):
            verdicts[pod.key] = verdict
        elif placer.suitable(pod).any():
            pods.append(pod)
        else:
            key = (pod.shape, pod.namespace, pod.claims)
            if key not in hopeless:
                hopeless[key] = shortfall.never_fits(placer, pod)
            verdicts[pod.key] = Verdict(hopeless[key], no_room=True)
    for pod, cause in admission.over_submit_limit(cluster, pods):
        verdicts[pod.key] = Verdict(cause)
    return [pod for pod in pods if pod.key not in verdicts], verdicts


def _refusal(cluster: Cluster, pod: Pod, record: Displaced | None, now: float) -> Verdict | None:
    if cause := pod.refusal or admission.queue_fault(cluster, pod):
        return Verdict(cause)
    if pod.claims and (cause := unusable_claim(cluster, pod)):
        return Verdict(cause)
    if record and (cause := admission.held_back(cluster, pod, record, now)):
        begin = admission.eligible_at(cluster, pod, record)
        return Verdict(cause, start=begin if record.mode == "requeue" else None)
    return None
