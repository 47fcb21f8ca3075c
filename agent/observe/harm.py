"""Keeps the online workloads' waits up to date, for every policy, `status` and the metrics."""

import math
from collections.abc import Iterable
from dataclasses import replace

import structlog

from policies.api.view import Harm, NodeView
from policies.readings.waits import INTERVAL_S, Waits, measure_waits

log = structlog.get_logger()

_NEEDED_BY = ("preemption.", "eviction")


class HarmMeter:
    def __init__(self) -> None:
        self.latest = Harm()
        self.due_s = math.inf
        self.error: str | None = None
        self._waits = Waits()

    def configure(self, features: Iterable[str]) -> None:
        if not any(name.startswith(_NEEDED_BY) for name in features):
            self.latest, self.due_s, self.error, self._waits = Harm(), math.inf, None, Waits()
        elif self.due_s == math.inf:
            self.due_s = 0

    def added_to(self, view: NodeView) -> NodeView:
        if view.now_s >= self.due_s:
            self.due_s = view.next_step_s(INTERVAL_S)
            self._measure(view)
        return replace(view, harm=self.latest)

    def _measure(self, view: NodeView) -> None:
        try:
            self._waits, self.error = measure_waits(view, view.online, self._waits), None
        except Exception as error:  # Like a policy that fails, it stops nothing else.
            if self.error is None:
                log.exception("harm_not_measured")
            self._waits, self.error = Waits(), f"waits cannot be measured ({type(error).__name__})"
        self.latest = Harm(view.now_s, self._waits.found)
