"""What the policies that set CPU quotas share."""

from cgroupfs.knobs import CPU_QUOTA_US
from policies.policy import Support
from policies.view import NodeView


def quota_support(view: NodeView) -> Support:
    if view.supports(CPU_QUOTA_US):
        return Support("native", "the kernel has CPU bandwidth control")
    remedy = "turn the cpu controller on, in a kernel with CONFIG_CFS_BANDWIDTH"
    return Support("unavailable", "no cgroup has a CPU quota file", remedy)
