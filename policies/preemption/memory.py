"""Offline work is the first to die when memory runs out."""

from cgroupfs.knobs import MEMORY_QOS_LEVEL, Target
from policies.api.policy import Decision, Policy, Support, Want
from policies.api.view import NodeView
from policies.preemption.knobs import MEMCG_QOS_ENABLE, OOM_FIRST, OOM_SCORE_ADJ
from policies.preemption.settings import Preemption

OFFLINE_LEVEL = -1


class MemoryPriority(Policy[Preemption, None]):
    def probe(self, view: NodeView) -> Support:
        if view.supports(MEMORY_QOS_LEVEL):
            return Support("native", "memory.qos_level makes offline work the first OOM victim")
        if view.readings.supports(OOM_SCORE_ADJ):
            return Support("fallback", "no memory.qos_level: offline work gets oom_score_adj 1000")
        return Support(
            "unavailable",
            "no memory.qos_level, and the node's processes are not visible",
            "run in the host's PID namespace (hostPID: true)",
        )

    def decide(self, view: NodeView, state: None) -> Decision:
        wants, native = [], view.supports(MEMORY_QOS_LEVEL)
        if view.has(MEMCG_QOS_ENABLE):
            wants.append(Want(Target(MEMCG_QOS_ENABLE), 1, "memory.qos_level needs it"))
        for workload in view.offline:
            knob, value = (
                (MEMORY_QOS_LEVEL, OFFLINE_LEVEL)
                if native and view.has(MEMORY_QOS_LEVEL, workload.cgroup)
                else (OOM_SCORE_ADJ, OOM_FIRST)
            )
            reason = f"offline ({workload.class_reason}): killed first when memory runs out"
            wants += [Want(Target(knob, g), value, reason, workload) for g in workload.subtree]
        return Decision(wants, summary=f"{len(view.offline)} offline workloads go first on OOM")
