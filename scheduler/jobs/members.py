"""The pods of one job, and the lifecycle events that they amount to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kube.fields import Fields, Json
from scheduler.jobs import lifecycle
from scheduler.jobs.ledger import Ledger, Slot
from scheduler.jobs.lifecycle import Policy
from scheduler.jobs.metadata import unix_time
from scheduler.jobs.spec import Job

TERMINATING = "Terminating"


@dataclass(frozen=True)
class Member:
    name: str
    uid: str
    phase: str  # The pod's, or Terminating, whatever its containers then exit with.
    created_at: float
    restarts: int
    exit_codes: tuple[int, ...]

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


@dataclass(frozen=True)
class Occurrence:
    event: str
    what: str  # For a person to read.
    task: str = ""
    index: int | None = None
    exit_codes: tuple[int, ...] = ()
    since: float | None = None  # None if only the ledger can remember it.

    @property
    def key(self) -> str:
        return f"{self.event}/{self.task}/{self.index}"

    def policy(self, job: Job) -> Policy | None:
        """The first that covers it, the task's before the job's."""
        own = job.tasks[self.task].policies if self.task else ()
        covering = (p for p in own + job.spec.policies if p.covers(self.event, self.exit_codes))
        return next(covering, None)


def parse_member(pod: Json) -> Member:
    metadata, status = Fields(pod).child("metadata"), Fields(pod).child("status")
    containers = status.children("initContainerStatuses") + status.children("containerStatuses")
    codes = (c.child("state", "terminated").integer("exitCode", default=0) for c in containers)
    return Member(
        name=metadata.text("name"),
        uid=metadata.text("uid"),
        phase=TERMINATING
        if metadata.has("deletionTimestamp")
        else status.text("phase") or "Pending",
        created_at=unix_time(metadata, "creationTimestamp"),
        restarts=max((each.count("restartCount") for each in containers), default=0),
        exit_codes=tuple(code for code in codes if code),
    )


def occurrences(
    job: Job, members: Mapping[Slot, Member], ledger: Ledger, group_phase: str
) -> Iterator[Occurrence]:
    """All that holds now. Being read from state, none is missed while no controller runs."""
    for task in job.tasks.values():
        slots = [(task.name, index) for index in range(task.replicas)]
        for slot in slots:
            if slot not in ledger.done:
                yield from _of_pod(job, slot, members.get(slot), ledger)
        if slots and ledger.done.issuperset(slots):
            yield Occurrence(lifecycle.TASK_COMPLETED, f"task {task.name} completed", task.name)
    # Just after a restart the group's phase still describes the pods that are gone.
    if group_phase == "Unknown" and any(each.phase == "Running" for each in members.values()):
        yield Occurrence(lifecycle.UNKNOWN, "some pods run while the rest cannot be placed")


def _of_pod(job: Job, slot: Slot, member: Member | None, ledger: Ledger) -> Iterator[Occurrence]:
    name, phase = job.pod_name(*slot), member.phase if member else TERMINATING
    evicted = Occurrence(lifecycle.POD_EVICTED, f"pod {name} was evicted or deleted", *slot)
    # An eviction with a timeout lasts until the pod's successor runs.
    unreplaced = evicted.key in ledger.timers and phase in (TERMINATING, "Pending")
    if unreplaced or (phase == TERMINATING and slot in ledger.seen):
        yield evicted
    if member is None or phase == TERMINATING:
        return
    if phase == "Failed":
        codes = "".join(f" with exit code {code}" for code in member.exit_codes[:1])
        yield Occurrence(
            lifecycle.POD_FAILED, f"pod {name} failed{codes}", *slot, member.exit_codes
        )
    elif 0 <= job.tasks[slot[0]].max_retry <= member.restarts:
        what = f"a container of pod {name} restarted {member.restarts} times"
        yield Occurrence(lifecycle.TASK_FAILED, what, *slot)
    if phase == "Pending":
        what = f"pod {name} stayed pending"
        yield Occurrence(lifecycle.POD_PENDING, what, *slot, since=member.created_at)
