"""Rubik's cpuevict and memoryevict: evict when the node's use reaches a threshold."""

from typing import NamedTuple

from policies.actions import Cause, Lent, Pressure, Use
from policies.metering import (
    Load,
    Meter,
    cpu_load,
    cpu_uses,
    memory_load,
    memory_uses,
    meter_offline,
)
from policies.policy import Decision, Policy, Problem, Support
from policies.settings.eviction import CpuEvict, MemoryEvict
from policies.usage import NODE_CPU, NodeCpu
from policies.view import NodeView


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
    if view.ledger.without_api and any(workload.kind == "pod" for workload in view.offline):
        remedy = "give --node-name and credentials instead of --pods"
        return Support("fallback", f"{reason}; without an API server only units are", remedy)
    return Support("native", reason)


class CpuWindow(NamedTuple):
    samples: tuple[tuple[float, NodeCpu], ...]
    meter: Meter
    check: Check


class CpuEviction(Policy[CpuEvict, CpuWindow]):
    @property
    def interval_s(self) -> float:
        return self.settings.interval

    def probe(self, view: NodeView) -> Support:
        return eviction_support(view, "offline work is evicted when the node's CPUs are busy")

    def step(self, view: NodeView, state: CpuWindow | None) -> CpuWindow:
        settings, node = self.settings, view.readings.measure(NODE_CPU)
        meter = meter_offline(view, "cpu", state.meter if state else None)
        if node is None:
            return CpuWindow((), meter, Check("cpu", None, unreadable=True))
        oldest_s = view.now_s - settings.window_s - settings.interval / 2
        kept = tuple(each for each in state.samples if each[0] >= oldest_s) if state else ()
        check = Check("cpu", None)
        if kept and view.now_s - kept[0][0] >= settings.window_s - 1.5 * settings.interval:
            mean, latest = cpu_load(kept[0][1], node), cpu_load(kept[-1][1], node)
            check = Check("cpu", mean)
            # The mean stays high for a while after the cause has gone.
            if mean and latest and (load := min(mean, latest)).reaches(settings.threshold):
                uses = cpu_uses(view, meter)
                check = over_threshold(
                    view, "cpu", load, settings.threshold, uses, settings.cooldown
                )
        return CpuWindow((*kept, (view.now_s, node)), meter, check)

    def decide(self, view: NodeView, state: CpuWindow | None) -> Decision:
        return conclude(state.check) if state else Decision()


class MemoryEviction(Policy[MemoryEvict, Check]):
    @property
    def interval_s(self) -> float:
        return self.settings.interval

    def probe(self, view: NodeView) -> Support:
        return eviction_support(view, "offline work is evicted when the node's memory runs low")

    def step(self, view: NodeView, state: Check | None) -> Check:
        settings, load = self.settings, memory_load(view)
        if load is None or not load.reaches(settings.threshold):
            return Check("memory", load, unreadable=load is None)
        uses = memory_uses(view)
        return over_threshold(view, "memory", load, settings.threshold, uses, settings.cooldown)

    def decide(self, view: NodeView, state: Check | None) -> Decision:
        return conclude(state) if state else Decision()
