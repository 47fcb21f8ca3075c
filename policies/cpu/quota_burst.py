"""quotaBurst: let a container spend quota that it saved in quiet periods."""

from collections.abc import Iterator

from cgroupfs.knobs import CPU_BURST_US, CPU_PERIOD_US, CPU_QUOTA_US, Target
from cgroupfs.spelling import UNLIMITED
from policies.api.annotations import BadAnnotationError, may_ask, switch
from policies.api.budgets import ceiling
from policies.api.policy import Decision, Policy, Problem, Support, Want
from policies.api.view import NodeView
from policies.api.workload import Workload
from policies.cpu.quota_turbo import asks_for_turbo
from policies.cpu.settings import QuotaBurst, QuotaTurbo
from policies.readings.usage import NODE_CPU

TIME = "volcano.sh/quota-burst-time"  # Enough by itself, as in Rubik.
ENABLE = "volcano.sh/enable-quota-burst"  # Volcano's. Without a time, the burst is one quota.
REASON = "the pod asks for CPU burst"


class Burst(Policy[QuotaBurst, None]):
    def probe(self, view: NodeView) -> Support:
        if view.supports(CPU_BURST_US):
            return Support("native", "the kernel has CPU burst")
        return Support("unavailable", "no cgroup has a CPU burst file", "use Linux 5.14 or later")

    def decide(self, view: NodeView, state: None) -> Decision:
        wants: list[Want] = []
        problems: list[Problem] = []
        for workload in dict.fromkeys((*view.annotated(TIME), *view.annotated(ENABLE))):
            try:
                for item in self._of(view, workload):
                    wants.append(item) if isinstance(item, Want) else problems.append(item)
            except BadAnnotationError as error:
                problems.append(error.problem)
        pods = len({want.workload for want in wants})
        return Decision(wants, problems, f"workloads that may burst: {pods}", {"workloads": pods})

    def _of(self, view: NodeView, workload: Workload) -> Iterator[Want | Problem]:
        enabled = switch(workload, ENABLE)
        if enabled is False or not (enabled or workload.annotations[TIME]):
            return
        turbo = view.features.get("quotaTurbo")
        if not may_ask(workload, self.settings):
            yield Problem("its namespace is not in quotaBurst.namespaces", workload)
        elif isinstance(turbo, QuotaTurbo) and asks_for_turbo(workload, turbo):
            yield Problem("it asks for both quotaTurbo and quotaBurst, and gets turbo", workload)
        elif enabled:
            try:
                time_us = _time_us(workload)
            except BadAnnotationError as error:
                time_us = 0
                yield Problem(f"{error}; the burst is one quota", workload, "BadAnnotation")
            yield from _bursts(view, workload, time_us or UNLIMITED, report_cuts=False)
        else:
            yield from _bursts(view, workload, _time_us(workload), report_cuts=True)


def _time_us(workload: Workload) -> int:
    text = workload.annotations.get(TIME) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise BadAnnotationError(workload, TIME, "expected a whole number of microseconds")
    return int(text)


def _bursts(
    view: NodeView, workload: Workload, time_us: int, *, report_cuts: bool
) -> Iterator[Want | Problem]:
    total_us = 0
    for group in workload.container_groups:
        quota_us = _limit_us(view, group)
        if quota_us is None:
            continue
        total_us += min(time_us, quota_us)
        if report_cuts and time_us > quota_us:
            yield Problem(f"{TIME} is above a container's quota, and cut to {quota_us}", workload)
        for inner in workload.within(group):
            if inner == group or _limit_us(view, inner) == quota_us:
                yield Want(Target(CPU_BURST_US, inner), min(time_us, quota_us), REASON, workload)
    # The pod's own bucket caps its containers, so it needs their bursts too.
    pod_us = ceiling(view, Target(CPU_QUOTA_US, workload.cgroup))
    if workload.kind == "pod" and total_us and pod_us != UNLIMITED:
        yield Want(Target(CPU_BURST_US, workload.cgroup), min(total_us, pod_us), REASON, workload)


def _limit_us(view: NodeView, group: str) -> int | None:
    """None: it has no quota that the node's CPUs could use up."""
    quota_us = ceiling(view, Target(CPU_QUOTA_US, group))
    period_us = view.readings.value(Target(CPU_PERIOD_US, group))
    cpu = view.readings.measure(NODE_CPU)
    beyond_node = cpu and isinstance(period_us, int) and quota_us >= cpu.cpus * period_us
    return None if quota_us == UNLIMITED or beyond_node else quota_us
