"""Rubik's cpuevict: evict when the node's CPU use reaches a threshold."""

from typing import NamedTuple

from policies.api.policy import Decision, Policy, Support
from policies.api.view import NodeView
from policies.eviction.settings import CpuEvict
from policies.eviction.use_threshold import Check, conclude, eviction_support, over_threshold
from policies.readings.metering import Meter, cpu_load, cpu_uses, meter_offline
from policies.readings.usage import NODE_CPU, NodeCpu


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
