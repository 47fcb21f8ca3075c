"""Hold a pod's containers to the disk rates in its annotation."""

from collections.abc import Iterator

from cgroupfs.blockio import LIMITS, READ_BPS
from cgroupfs.knobs import Knob, Target
from cgroupfs.kubelet import container_id
from cgroupfs.spelling import UNLIMITED
from policies.api.policy import Decision, Policy, Problem, Support, Want
from policies.api.view import NodeView
from policies.api.workload import Workload
from policies.disk.blkio_annotation import ANNOTATION, parse
from policies.readings.disks import LIMITED_DISKS, NO_CONTROLLER, find_disk

Limits = dict[tuple[Knob, str], int]
FAULTS_SHOWN = 3


class IoLimit(Policy[None, None]):
    def probe(self, view: NodeView) -> Support:
        if not view.supports(READ_BPS):
            return Support("unavailable", "no cgroup has io.max or blkio.throttle", NO_CONTROLLER)
        if view.cgroup_versions["blkio"] == 2:
            return Support("native", "io.max limits each container")
        return Support(
            "native", "blkio.throttle limits each container; on cgroup v1 buffered writes escape it"
        )

    def decide(self, view: NodeView, state: None) -> Decision:
        wants, problems = [], []
        asking = [w for w in view.workloads if w.annotations.get(ANNOTATION, "").strip()]
        for workload in asking:
            groups = _groups(view, workload)
            limits, faults = _asked(view, workload)
            if faults:
                limits = dict(_in_force(view, groups)) | limits
                more = f" (and {len(faults) - FAULTS_SHOWN} more)" if faults[FAULTS_SHOWN:] else ""
                message = f"{ANNOTATION}: {'; '.join(faults[:FAULTS_SHOWN])}{more}"
                problems.append(
                    Problem(f"{message}; earlier limits stay", workload, "BadAnnotation")
                )
            wants += [
                Want(Target(knob, group, disk), limit, f"asked for by {ANNOTATION}", workload)
                for group in groups
                for (knob, disk), limit in limits.items()
            ]
        return Decision(wants, problems, f"{len(asking)} workloads ask for disk limits")


def _groups(view: NodeView, workload: Workload) -> list[str]:
    """Containers go by their cgroups' names, since the pod's status names a new one late."""
    tops = [g for g in workload.container_groups if workload.kind != "pod" or container_id(g)]
    if view.cgroup_versions["blkio"] == 2:
        return tops
    # A v1 limit does not reach the cgroups below, and some runtimes put the processes there.
    return [group for top in tops for group in workload.within(top)]


def _asked(view: NodeView, workload: Workload) -> tuple[Limits, list[str]]:
    parsed = parse(workload.annotations[ANNOTATION])
    limits: Limits = {}
    faults = list(parsed.faults)
    for knob, device, limit in parsed.items:
        disk = find_disk(view, device)
        if isinstance(disk, str):
            faults.append(disk)
        else:
            limits[knob, disk.number] = min(limit, limits.get((knob, disk.number), UNLIMITED))
    return limits, list(dict.fromkeys(faults))


def _in_force(view: NodeView, groups: list[str]) -> Iterator[tuple[tuple[Knob, str], int]]:
    """Our limits as the kernel has them, so that they outlast a restart of the agent.

    The sandbox has them too, and so hands them on to a restarted container.
    """
    for group in groups:
        for disk in sorted(view.readings.measure(LIMITED_DISKS, group) or ()):
            for knob in LIMITS:
                target = Target(knob, group, disk)
                limit = view.readings.value(target)
                if isinstance(limit, int) and limit != view.readings.original(target):
                    yield (knob, disk), limit
