"""What the policies that set CPU quotas share."""

from collections.abc import Iterator

from cgroupfs.knobs import CPU_PERIOD_US, CPU_QUOTA_US, MIN_QUOTA_US, Target
from cgroupfs.spelling import UNLIMITED
from policies.api.budgets import ceiling, held
from policies.api.policy import Support, Want
from policies.api.view import NodeView
from policies.api.workload import Workload

_SPAN = (MIN_QUOTA_US, 2**44 - 1)


def quota_support(view: NodeView) -> Support:
    if view.supports(CPU_QUOTA_US):
        return Support("native", "the kernel has CPU bandwidth control")
    remedy = "turn the cpu controller on, in a kernel with CONFIG_CFS_BANDWIDTH"
    return Support("unavailable", "no cgroup has a CPU quota file", remedy)


def capped_groups(view: NodeView) -> Iterator[tuple[Workload, str]]:
    """On v1 the containers: there a pod's quota below a new container's stops it from starting."""
    for workload in view.offline:
        if view.cgroup_versions.get("cpu") == 2:
            yield workload, workload.cgroup
        else:
            yield from ((workload, each.cgroup) for each in workload.containers if each.cgroup)


def cap(
    view: NodeView, workload: Workload, group: str, millicores: int | None, reason: str
) -> Iterator[Want]:
    """With None, the cap that an earlier agent left stays."""
    v1 = view.cgroup_versions.get("cpu") != 2
    for inner in workload.within(group) if v1 else (group,):
        target = Target(CPU_QUOTA_US, inner)
        limit_us = ceiling(view, target)
        if inner != group and limit_us == UNLIMITED:
            continue  # v1 needs only the limited ones lowered before their parent.
        period_us = view.readings.value(Target(CPU_PERIOD_US, inner))
        if millicores is None or not isinstance(period_us, int):
            quota_us = held(view, target)
        else:
            quota_us = max(millicores * period_us // 1000, MIN_QUOTA_US)
            if v1 and limit_us == UNLIMITED and quota_us >= _above_us(view, inner, period_us):
                continue  # Its ancestors hold it below that already, and v1 would refuse.
        if quota_us is not None and quota_us < limit_us:
            yield Want(target, quota_us, reason, workload, _SPAN)


def _above_us(view: NodeView, group: str, period_us: int) -> int:
    """The nearest limited ancestor's quota, in this period."""
    while group := group.rpartition("/")[0]:
        quota_us = view.readings.value(Target(CPU_QUOTA_US, group))
        if isinstance(quota_us, int) and quota_us != UNLIMITED:
            own_period_us = view.readings.value(Target(CPU_PERIOD_US, group))
            return quota_us * period_us // int(own_period_us or period_us)
    return UNLIMITED
