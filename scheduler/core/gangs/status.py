"""The status that a PodGroup or a HyperNode should show."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.gangs.enqueue import Enqueue
from scheduler.core.gangs.state import GangState, gang_state
from scheduler.core.model.decision import Verdict
from scheduler.core.model.gangs import Gang, GroupStatus, HyperNodeStatus, PodGroup
from scheduler.core.model.objects import Cause, Pod
from scheduler.core.model.texts import legible

VOLCANO = "volcano"

_TOO_FEW = "NotEnoughTasks"
_NO_PODS = GroupStatus("Pending", reason=_TOO_FEW, message="it has no pods")
# That is the normal course once it is admitted, and deserves no warning.
_AWAITING_PODS = GroupStatus("Inqueue", message="it is admitted, and waits for its pods")
# The gang is in line for nodes, as opposed to being held back before that.
_IN_LINE = ("Resources", "Priority", "NetworkTopology", "Preempting", "PreemptExemptTime")


def group_statuses(
    cluster: Cluster,
    keys: Iterable[str],
    verdicts: Mapping[str, Verdict],
    bound: Callable[[Pod], bool],
) -> Iterator[tuple[PodGroup, GroupStatus]]:
    """Of those that are PodGroups and ours to report on. Standing in for Volcano, all are."""
    enqueue = Enqueue(cluster) if VOLCANO in cluster.settings.scheduler_names else None
    for key in keys:
        if (group := cluster.gangs.pod_groups.get(key)) is None:
            continue
        if key in cluster.gangs.members:
            state = gang_state(cluster, key, bound)
            gang, status = state.gang, _by_its_pods(cluster, state, verdicts, bound)
        elif (enqueue or group.ours) and group.status.phase != "Completed":
            gang, status = cluster.gangs.declared(key), _NO_PODS
            if gang.problem:
                status = GroupStatus("Pending", 0, 0, 0, *gang.problem[:2])
        else:
            continue
        if status.phase == "Pending" and not gang.problem:
            status = _admitted(status, gang, group, enqueue)
        yield group, status


def _by_its_pods(
    cluster: Cluster,
    state: GangState,
    verdicts: Mapping[str, Verdict],
    bound: Callable[[Pod], bool],
) -> GroupStatus:
    gang, phases = state.gang, Counter(pod.phase for pod in state.pods)
    succeeded = state.have.total() - len(state.holding)
    counts = (phases["Running"], succeeded, phases["Failed"])
    if all(pod.finished for pod in state.pods) and sum(counts) >= max(gang.min_member, 1):
        return GroupStatus("Completed", *counts)
    if gang.problem:
        phase = "Unknown" if state.holding else "Pending"
        return GroupStatus(phase, *counts, gang.problem.reason, gang.problem.message)
    if state.started and not state.short:
        return GroupStatus("Running", *counts)
    waiting = [pod for pod in state.pods if pod.key in cluster.waiting]
    causes = [verdicts[pod.key].cause for pod in waiting if pod.key in verdicts]
    if len(causes) < len(waiting) or any(pod.node and not bound(pod) for pod in state.pods):
        return GroupStatus("Inqueue", *counts)  # Binds are under way.
    # The pod that holds up the others knows more than they do.
    cause = min(causes, key=lambda each: each.reason == _TOO_FEW) if causes else lacks_pods(state)
    reason, message = cause.reason, cause.message
    in_line = reason in _IN_LINE or reason == "SchedulerError"
    phase = "Unknown" if state.holding else "Inqueue" if in_line else "Pending"
    return GroupStatus(phase, *counts, *_worded(reason, message))


def lacks_pods(state: GangState) -> Cause:
    """For a gang that is short, and has no pod to give a reason."""
    short = max(state.short, 1)
    return Cause(_TOO_FEW, f"gang {state.gang.key} needs {short} more pods, and none is waiting")


def _admitted(
    status: GroupStatus, gang: Gang, group: PodGroup, enqueue: Enqueue | None
) -> GroupStatus:
    """While a group is Pending its controller may neither make pods nor replace them."""
    if group.status.phase in ("", "Pending"):
        if enqueue is None or status.reason != _TOO_FEW:
            return status
        if cause := enqueue.refusal(gang):
            return GroupStatus._make((*status[:4], *_worded(cause.reason, cause.message)))
    return _AWAITING_PODS if status is _NO_PODS else status._replace(phase="Inqueue")


def _worded(reason: str, message: str) -> tuple[str, str]:
    if reason in _IN_LINE or reason in ("MinResources", "GangTooLarge"):
        return "NotEnoughResources", legible(f"{reason}: {message}")
    return reason, legible(message)


def hypernode_statuses(cluster: Cluster) -> dict[str, HyperNodeStatus]:
    topology = cluster.topology
    found = {n: HyperNodeStatus(0, "InvalidHyperNode", why) for n, why in topology.faults.items()}
    for domain in topology.domains:
        note = topology.notes.get(domain.name, "")
        reason = "MissingMember" if note else ""
        found[domain.name] = HyperNodeStatus(len(domain.rows), reason, note)
    return found
