"""Pressure that is told by use at a threshold."""

from typing import NamedTuple

from policies.api.actions import Cause, Lent, Pressure, Use
from policies.api.policy import Decision, Problem, Support
from policies.api.view import NodeView
from policies.readings.metering import Load


class Check(NamedTuple):
    """One look at one resource."""

    resource: Lent
    load: Load | None
    pressure: Pressure | None = None
    unreadable: bool = False
    of: str = "node"
    """Whose use it is."""

    @property
    def summary(self) -> str:
        if self.pressure:
            return self.pressure.reason
        share = f"{self.load.percent:.0f}%" if self.load else "unknown"
        return f"{self.of} {self.resource} use is {share}"


def over_threshold(
    view: NodeView,
    resource: Lent,
    load: Load,
    percent: int,
    uses: list[Use],
    cooldown_s: int | None = None,
    cause: Cause = "use",
) -> Check:
    pressure = Pressure(
        resource=resource,
        cause=cause,
        reason=f"node {resource} use is {load.percent:.0f}%, at or above {percent}%",
        felt=felt_by(view, resource),
        measured_s=view.now_s,
        need=load.excess(percent),
        enough=load.used - load.size * percent // 100 + 1,
        uses=uses,
        cooldown_s=cooldown_s,
    )
    return Check(resource, load, pressure)


def felt_by(view: NodeView, resource: Lent) -> str:
    """For pressure that is told by use, which may come before anyone waits."""
    waits = [(view.harm.percent(each, resource) or 0.0, each.key) for each in view.online]
    if not waits:
        return "that puts the node's own services at risk"
    percent, name = max(waits)
    if percent >= 1:
        return f"{name} waits for it most, {percent:.0f}% of the time"
    others = f" and {len(waits) - 1} more online" if len(waits) > 1 else ""
    return f"that puts {name}{others} at risk"


def conclude(*checks: Check) -> Decision:
    return Decision(
        problems=[
            Problem(f"the node's {check.resource} use cannot be read, so nothing is evicted for it")
            for check in checks
            if check.unreadable
        ],
        summary="; ".join(check.summary for check in checks),
        figures={f"{c.resource}_used_percent": round(c.load.percent, 2) for c in checks if c.load},
        actions=[check.pressure for check in checks if check.pressure],
    )


def eviction_support(view: NodeView, reason: str) -> Support:
    if view.context.without_api and any(workload.kind == "pod" for workload in view.offline):
        remedy = "give --node-name and credentials instead of --pods"
        return Support("fallback", f"{reason}; without an API server only units are", remedy)
    return Support("native", reason)
