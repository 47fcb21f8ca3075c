"""Batch pods that get too little of what they were lent are better off on another node.

Unless other batch pods have it: marked pods weigh the same, whatever they request, so small ones
that burst can starve a large one. Those are narrowed first.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from policies.api.actions import Pressure, Use
from policies.api.view import NodeView, Wait
from policies.api.workload import Workload
from policies.eviction.settings import Eviction
from policies.eviction.victims import LEAST_USE
from policies.readings.waits import INTERVAL_S, Waits, measure_waits

LEAST_SHARE = 0.25  # Of its request.
# A pod wants more if it waits for this much of the time, and for longer than it runs. Waiting
# half of the time is always enough, since several threads can run for longer than time passes.
WANTING_PERCENT, SURELY_WANTING_PERCENT = 25, 50
NARROWING_S = 300  # Then the caps are lifted, to see whether they are still needed.


class Narrowing(NamedTuple):
    began_s: float
    starved: frozenset[str]
    millicores: Mapping[str, int]
    """The other batch pods' caps. Pods go by their cgroups."""


@dataclass(frozen=True)
class Starvation:
    waits: Waits = field(default_factory=Waits)
    since_s: Mapping[str, float] = field(default_factory=dict)
    """By cgroup, for those that starve."""
    narrowing: Narrowing | None = None
    pressure: Pressure | None = None


def find_starved(
    view: NodeView, settings: Eviction, before: Starvation, uses: list[Use], from_s: float
) -> Starvation:
    """`uses` are the offline workloads' means since `from_s`."""
    got = {use.workload.cgroup: use.amount for use in uses}
    # A new pod has no use yet, and its wait is counted from now on.
    short = [
        pod
        for pod in view.offline
        if got.get(pod.cgroup, 0) < LEAST_SHARE * pod.requests.get(view.context.names.cpu, 0)
    ]
    waits = measure_waits(view, short, before.waits, ("cpu",))
    since_s = {
        pod.cgroup: before.since_s.get(pod.cgroup, from_s)
        for pod in short
        if pod.cgroup in got and (wait := waits.found.get(pod.cgroup, {}).get("cpu"))
        if _wants_more(view, pod, got[pod.cgroup], wait)
    }
    narrowing = before.narrowing
    if narrowing and (
        view.now_s - narrowing.began_s >= NARROWING_S or not narrowing.starved & got.keys()
    ):
        narrowing = None
    soon_s = min(1.5 * INTERVAL_S, settings.sustain)
    hungry = frozenset(group for group, at_s in since_s.items() if view.now_s - at_s >= soon_s)
    if hungry and not narrowing and (caps := _fair_caps(uses, hungry)):
        return Starvation(waits, {}, Narrowing(view.now_s, hungry, caps))
    starved = [
        use
        for use in uses
        if use.workload.cgroup in since_s
        and settings.has_lasted(view.now_s - since_s[use.workload.cgroup])
    ]
    return Starvation(waits, since_s, narrowing, _pressure(view, starved) if starved else None)


def _fair_caps(uses: list[Use], starved: frozenset[str]) -> dict[str, int]:
    """Shares of what batch pods get now, by their requests. Empty if nobody has more than that."""
    busy = [
        use
        for use in uses
        if use.request and (use.amount >= use.request or use.workload.cgroup in starved)
    ]
    scale = max(sum(use.amount for use in busy) / sum(use.request for use in busy), 1)
    others = [use for use in uses if use.request and use.workload.cgroup not in starved]
    excess = sum(max(use.amount - use.request * scale, 0) for use in others)
    if excess < LEAST_USE["cpu"]:
        return {}
    return {use.workload.cgroup: math.ceil(use.request * scale) for use in others}


def _wants_more(view: NodeView, pod: Workload, millicores: int, wait: Wait) -> bool:
    limits = [
        limit
        for each in pod.containers
        for limit in (each.limits.get(view.context.names.cpu), each.limits.get("cpu", 0) * 1000)
        if limit
    ]
    # Throttling far below every limit that it declares comes from a cap such as cpuSuppress's.
    at_own_limit = bool(limits) and 2 * millicores >= min(limits)
    percent = wait.percent + (0 if at_own_limit else wait.own_percent)
    return percent >= max(WANTING_PERCENT, min(millicores / 10, SURELY_WANTING_PERCENT))


def _pressure(view: NodeView, starved: list[Use]) -> Pressure:
    """Each that goes leaves its CPU time to the others, and takes its claim with it."""
    claims = [use._replace(amount=math.ceil(LEAST_SHARE * use.request)) for use in starved]
    got, request = sum(use.amount for use in starved), math.ceil(sum(u.request for u in starved))
    who, theirs = f"{len(starved)} batch pods starve: they get", "they request"
    if len(starved) == 1:
        who, theirs = f"{starved[0].workload.key} starves: it gets", "it requests"
    return Pressure(
        resource="cpu",
        cause="starvation",
        reason=f"{who} {got}m of the {request}m of CPU that {theirs}, and would use more",
        measured_s=view.now_s,
        need=sum(use.amount for use in claims) - got,
        uses=claims,
    )
