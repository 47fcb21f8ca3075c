"""The status that each Queue object should show."""

from collections.abc import Iterator

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.amounts import add, spell
from scheduler.core.model.objects import Broken
from scheduler.core.settings.queue_tree import QueueObject, QueueStatus

VALID, INVALID = "Valid", "InvalidQueue"


def queue_statuses(cluster: Cluster) -> Iterator[tuple[str, QueueObject, QueueStatus]]:
    used: dict[str, dict[str, int]] = {}
    for name, amounts in cluster.by_queue.items():
        for each in cluster.tree.paths.get(name, (name,)):
            add(used.setdefault(each, {}), amounts)
    for name, found in cluster.queues.items():
        allocated = found.status.allocated
        # Volcano's own definition drops our condition, and then the figures may be Volcano's.
        if found.status.reason or "volcano" in cluster.settings.scheduler_names:
            allocated = {r: spell(r, amount) for r, amount in used.get(name, {}).items()}
        reason, message = _readiness(cluster, name, found)
        yield name, found, QueueStatus(found.status.state or "Open", reason, message, allocated)


def queue_faults(cluster: Cluster) -> dict[str, str]:
    return cluster.tree.faults | {n: s.message for n, _, s in queue_statuses(cluster) if s.message}


def _readiness(cluster: Cluster, name: str, found: QueueObject) -> tuple[str, str]:
    if name in cluster.settings.queue_by_name:
        return "Overridden", f"queue {name}: the one in the scheduler's config counts"
    if name in cluster.tree.faults:
        return INVALID, cluster.tree.faults[name]
    if isinstance(found.spec, Broken):  # The root, which the tree does without.
        return INVALID, f"queue {name} is ignored: {found.spec.why}"
    return VALID, ""
