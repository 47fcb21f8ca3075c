"""Rubik's memoryevict: evict when the node's memory use reaches a threshold."""

from policies.api.policy import Decision, Policy, Support
from policies.api.view import NodeView
from policies.eviction.settings import MemoryEvict
from policies.eviction.use_threshold import Check, conclude, eviction_support, over_threshold
from policies.readings.metering import memory_load, memory_uses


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
