"""Lighten the `burstable` tier while online pods do not compete with each other.

An offline Burstable pod runs with its tier's weight, which online Burstable pods have earned, so it
holds up Guaranteed pods. A lighter tier mends that, but is fair to its online pods only while the
node has CPU time for all.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cgroupfs.knobs import CPU_WEIGHT, Target
from cgroupfs.spelling import MIN_SHARES
from policies.api.policy import Want
from policies.api.view import NodeView
from policies.api.workload import of_class, parent_of
from policies.preemption.tier_weights import AMPLE_SHARES, earned_shares
from policies.readings.metering import Meter, read_meter
from policies.readings.protected_use import exclusive_cpus
from policies.readings.usage import CPU_USED_US, NODE_CPU

INTERVAL_S = 0.5
DIVISOR = 32
# Online pods compete if they use this share of the CPUs, or one in the tier waits this much.
BUSY_SHARE, WAIT_PERCENT = 0.6, 10
REST_S = 30  # After that, until the tier is lightened again.
REASON = "holds offline work, and online pods have CPU time to spare"


class Competition(NamedTuple):
    meter: Meter
    calm_from_s: float = 0.0
    calm: bool = False


def watch_competition(view: NodeView, before: Competition | None) -> Competition | None:
    """None: there is no tier to lighten."""
    tiers = _mixed_tiers(view)
    if not tiers:
        return None
    roots = {parent_of(tier) for tier in tiers}
    offline = {workload.cgroup for workload in view.offline if workload.qos}
    meter = read_meter(view, CPU_USED_US, roots | offline, before.meter if before else None)
    node = view.readings.measure(NODE_CPU)
    if before is None or node is None or not roots <= meter.rates.keys():
        return Competition(meter, before.calm_from_s if before else 0.0)
    used_us = sum(meter.rates[root] for root in roots) - sum(meter.rates.get(g, 0) for g in offline)
    shared = node.cpus - sum(len(cpus) for _, _, cpus in exclusive_cpus(view))
    waits = (view.harm.percent(pod, "cpu") or 0 for pod in of_class(view.online, "Burstable"))
    if used_us >= BUSY_SHARE * shared * 1e6 or max(waits) >= WAIT_PERCENT:
        return Competition(meter, view.now_s + REST_S)
    return Competition(meter, before.calm_from_s, view.now_s >= before.calm_from_s)


def lighten_tiers(view: NodeView) -> Iterator[Want]:
    least = MIN_SHARES
    if of_class(view.offline, "BestEffort"):
        least = AMPLE_SHARES[view.cgroup_versions.get("cpu", 1)]
    for tier in _mixed_tiers(view):
        earned = earned_shares(view, tier)
        if earned is not None and least < earned:
            shares = max(earned // DIVISOR, least)
            yield Want(Target(CPU_WEIGHT, tier), shares, REASON, transient=True)


def _mixed_tiers(view: NodeView) -> set[str]:
    tiers = {workload.parent for workload in of_class(view.offline, "Burstable")}
    both = tiers and of_class(view.online, "Guaranteed") and of_class(view.online, "Burstable")
    return tiers if both else set()
