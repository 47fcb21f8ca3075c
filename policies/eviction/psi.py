"""Rubik's psi: evict when an online workload stalls, unless its own limits are the cause."""

from collections.abc import Mapping
from typing import NamedTuple

from policies.api.actions import Alarm, Pressure, Resource, Use
from policies.api.policy import Decision, Policy, Support
from policies.api.view import NodeView
from policies.api.workload import Workload
from policies.eviction.settings import Psi
from policies.eviction.use_threshold import eviction_support
from policies.readings.metering import Meter, cpu_uses, io_uses, memory_uses, meter_offline
from policies.readings.pressure import HAS_PSI, STALLS, Stall
from policies.readings.waits import limit_counters

AVERAGE_S = 10
REFRESH_S = 2.5  # The kernel updates its averages every 2 s.


class Sample(NamedTuple):
    at_s: float
    stall: Stall
    own: int
    """Microseconds throttled by its quota, or hits of its memory limit."""


class Survey(NamedTuple):
    """The last look at one resource."""

    at_s: float
    trails: Mapping[str, tuple[Sample, ...]]
    meter: Meter | None
    worst_percent: float
    pressure: Pressure | None


Surveys = Mapping[Resource, Survey]


class PressureEvict(Policy[Psi, Surveys]):
    @property
    def interval_s(self) -> float:
        return self.settings.interval

    def probe(self, view: NodeView) -> Support:
        some = view.workloads[:4]
        found = any(view.readings.measure(STALLS["cpu"], each.cgroup) for each in some)
        if found or view.readings.measure(HAS_PSI):
            return eviction_support(view, "offline work is evicted when online work stalls")
        return Support(
            "unavailable",
            "the cgroups have no pressure files",
            "use cgroup v2 and boot with psi=1 (openEuler on v1: psi=1 psi_v1=1), "
            "or use cpuevict and memoryevict",
        )

    def step(self, view: NodeView, state: Surveys | None) -> Surveys:
        if not view.offline:
            return {}
        surveys, alarms = dict(state or {}), view.context.alarms
        for resource in dict.fromkeys(self.settings.resource):
            before = surveys.get(resource)
            late = before is None or view.now_s - before.at_s >= self.settings.interval
            if late or not alarms or resource in alarms:
                surveys[resource] = self._survey(view, resource, before)
        return surveys

    def decide(self, view: NodeView, state: Surveys | None) -> Decision:
        surveys = state or {}
        pressures = [survey.pressure for survey in surveys.values() if survey.pressure]
        # Not for CPU: batch work that waits its turn would ring it without end.
        alarms = [
            Alarm(resource, parent)
            for parent in {workload.parent for workload in view.online}
            for resource in self.settings.resource
            if view.offline and resource != "cpu"
        ]
        calm = "no online workload stalls" if view.offline else "there is no offline work"
        return Decision(
            summary="; ".join(pressure.reason for pressure in pressures) or calm,
            figures={f"{name}_stall_percent": each.worst_percent for name, each in surveys.items()},
            actions=[*pressures, *alarms],
        )

    def _survey(self, view: NodeView, resource: Resource, before: Survey | None) -> Survey:
        trails, worst, sufferer = {}, 0.0, ""
        oldest_s = view.now_s - self.settings.interval - 1
        for workload in view.online:
            trail = before.trails.get(workload.cgroup, ()) if before else ()
            trail = tuple(sample for sample in trail if sample.at_s >= oldest_s) or trail[-1:]
            if sample := _sample(view, resource, workload, trail):
                trails[workload.cgroup] = (*trail, sample)
                if (percent := self._blamable_percent(resource, trail, sample)) > worst:
                    worst, sufferer = percent, workload.key
        meter = pressure = None
        if resource != "memory":
            meter = meter_offline(view, resource, before.meter if before else None)
        if worst > self.settings.avg10_threshold:
            pressure = Pressure(
                resource=resource,
                reason=f"{sufferer} stalls on {resource} {worst:.4g}% of the time, "
                f"above {self.settings.avg10_threshold:g}%",
                measured_s=view.now_s,
                need=None,
                uses=_uses(view, resource, meter),
            )
        return Survey(view.now_s, trails, meter, round(worst, 2), pressure)

    def _blamable_percent(
        self, resource: Resource, trail: tuple[Sample, ...], now: Sample
    ) -> float:
        """The stall that goes on, and that the workload's own limits do not explain."""
        percent = now.stall.avg10_percent
        if not trail or now.at_s <= trail[0].at_s:
            return 0.0 if now.own else percent
        first = trail[0]
        recent = next((m for m in trail[::-1] if now.at_s - m.at_s >= REFRESH_S), first)
        easing = percent < recent.stall.avg10_percent  # It takes half a minute to die away.
        if easing and _stall_percent(recent, now, 0) <= self.settings.avg10_threshold:
            return 0.0
        if resource == "memory":
            # The running total tells of a sudden stall seconds before the average does.
            sudden = _stall_percent(first, now, AVERAGE_S)
            return max(percent, sudden) if now.own == first.own else 0.0
        if now.own < first.own:  # A container has restarted, and its counter with it.
            return 0.0
        return max(percent - (now.own - first.own) / (now.at_s - first.at_s) / 1e4, 0.0)


def _stall_percent(earlier: Sample, now: Sample, least_span_s: float) -> float:
    span_s = max(now.at_s - earlier.at_s, least_span_s)
    percent = (now.stall.total_us - earlier.stall.total_us) / span_s / 1e4
    return percent if percent <= 110 else 0.0  # Nothing stalls for longer than time has passed.


def _sample(
    view: NodeView, resource: Resource, workload: Workload, trail: tuple[Sample, ...]
) -> Sample | None:
    stall = view.readings.measure(STALLS[resource], workload.cgroup)
    if stall is None:
        return None
    if resource == "io":
        return Sample(view.now_s, stall, 0)
    if trail and trail[-1].stall == stall:
        return Sample(view.now_s, stall, trail[-1].own)
    own = limit_counters(view, workload, resource)
    return None if own is None else Sample(view.now_s, stall, sum(own.values()))


def _uses(view: NodeView, resource: Resource, meter: Meter | None) -> list[Use]:
    if meter is None:
        return memory_uses(view)
    return cpu_uses(view, meter) if resource == "cpu" else io_uses(view, meter)
