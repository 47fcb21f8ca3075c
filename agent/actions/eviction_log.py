"""The one account of offline work that was ended, by the agent or by the kernel."""

import time
from collections import Counter, deque
from typing import Any, Literal

import structlog

from agent.actions.reporter import Reporter
from kube.offer_lease import LATELY_S
from policies.api.actions import Resource
from policies.api.workload import Workload

log = structlog.get_logger()

RECENT = 20
MOST_COUNTED = 1000
_EVENTS = {"evicted": "Evicted", "oom_killed": "OomKilled"}

Loss = Literal["evicted", "oom_killed"]


class EvictionLog:
    def __init__(self, reporter: Reporter, *, dry_run: bool) -> None:
        self.counts: Counter[tuple[str, str, str]] = Counter()
        """By feature, resource and outcome."""
        self.recent: deque[dict[str, Any]] = deque(maxlen=RECENT)
        self._reporter, self._dry_run = reporter, dry_run
        self._evicted_s: deque[float] = deque(maxlen=MOST_COUNTED)
        self._unstamped = 0
        self._losses: list[tuple[Workload, Loss]] = []

    def take_losses(self) -> list[tuple[Workload, Loss]]:
        """Those since the last call."""
        losses, self._losses = self._losses, []
        return losses

    def lately(self, now_s: float) -> int:
        """How many pods the agent has evicted. Each counts from the first call after its end."""
        self._evicted_s.extend([now_s] * self._unstamped)
        self._unstamped = 0
        while self._evicted_s and now_s - self._evicted_s[0] >= LATELY_S:
            self._evicted_s.popleft()
        return len(self._evicted_s)

    def note(
        self, feature: str, resource: Resource, outcome: str, workload: Workload, reason: str
    ) -> None:
        pretended = self._dry_run and outcome != "oom_killed"
        self.counts[feature, resource, outcome] += not pretended
        self._unstamped += outcome == "evicted" and workload.kind == "pod"
        if outcome in _EVENTS:
            if not pretended:
                self._losses.append((workload, "evicted" if outcome == "evicted" else "oom_killed"))
            fields = {"feature": feature, "workload": workload.key, "reason": reason}
            log.warning("would_evict" if pretended else outcome, **fields)
            self.recent.append({"time": time.time(), "resource": resource, **fields})
            self._reporter.event(workload, _EVENTS[outcome], f"{feature}: {reason}", warning=True)
