"""What the waiting pods request of the batch resources, refiled one change at a time."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.amounts import CPU, MEMORY, tally
from scheduler.core.model.decision import Verdict
from scheduler.core.model.objects import Pod
from scheduler.core.preemption.backfill import KEPT_FOR
from scheduler.core.turn import UNDER_CEILING

RESERVED, QUOTA, GANG, CONSTRAINTS = "reserved", "quota", "gang", "constraints"
IN_LINE = "in line"  # It lacks only a node.

# A pod with any other reason, such as a scheduling gate, is not ready to take room.
_REASONS = {
    IN_LINE: "Resources Priority PreemptExemptTime NoNodeLargeEnough",
    RESERVED: "Preempting",
    QUOTA: "QueueCeiling QueueGuarantee QueueClosed InvalidQueue RequestTooLarge NamespaceQuota "
    "DriverLimit UserLimit QOSMaxJobsPerUserLimit QOSMaxSubmitJobPerUserLimit",
    GANG: "NotEnoughTasks MinResources GangTooLarge NetworkTopology PodGroupNotFound "
    "InvalidPodGroup InvalidTopology",
    CONSTRAINTS: "NoMatchingNode VolumeClaim",
}
_OBSTACLES = {reason: each for each, reasons in _REASONS.items() for reason in reasons.split()}

Size = tuple[int, int]  # Of batch CPU and batch memory.


class Want(NamedTuple):
    obstacle: str
    besides: tuple[tuple[str, int], ...]  # What it requests of other resources.


class Demand:
    """Belongs to the loop's thread."""

    def __init__(self, cluster: Cluster, verdicts: Mapping[str, Verdict]) -> None:
        self.by_queue: dict[str, dict[str, int]] = {}  # Under the names `cpu` and `memory`.
        self.sizes: dict[Want, dict[Size, int]] = {}  # How many pods have each.
        self._cluster = cluster
        self._verdicts = verdicts
        self._changes = cluster.follow()
        self._changes.pods.update(cluster.waiting)
        self._filed: dict[str, tuple[str, Want, Size]] = {}  # By pod, with its queue.

    def judged(self, keys: Iterable[str]) -> None:
        """These pods have new verdicts."""
        self._changes.pods.update(keys)

    def catch_up(self) -> None:
        batch = self._cluster.settings.batch_resources
        for key in self._changes.pods:
            if key in self._filed:
                self._count(*self._filed.pop(key), -1)
            pod = self._cluster.waiting.get(key)
            if pod and (batch.cpu in pod.requests or batch.memory in pod.requests):
                size = pod.requests.get(batch.cpu, 0), pod.requests.get(batch.memory, 0)
                besides = tuple(
                    each for each in pod.size if each[0] not in (batch.cpu, batch.memory)
                )
                self._filed[key] = pod.queue, Want(self._obstacle(pod), besides), size
                self._count(*self._filed[key], 1)
        self._changes.clear()

    def _count(self, queue: str, want: Want, size: Size, sign: int) -> None:
        tally(self.by_queue, queue, {CPU: size[0], MEMORY: size[1]}, sign)
        if want.obstacle:
            tally(self.sizes, want, {size: 1}, sign)

    def _obstacle(self, pod: Pod) -> str:
        verdict = self._verdicts.get(pod.key)
        reason, message, _ = verdict.cause if verdict else ("Resources", "", "")
        if reason == "Priority" and KEPT_FOR in message:
            return QUOTA if message.startswith(UNDER_CEILING) else RESERVED
        obstacle, gang = _OBSTACLES.get(reason, ""), self._cluster.gangs.of.get(pod.key)
        unstarted = gang and gang.min_member > 1 and pod.job not in self._cluster.running
        return GANG if obstacle == IN_LINE and unstarted else obstacle
