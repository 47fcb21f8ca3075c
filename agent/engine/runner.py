"""One enabled feature: its policy, when it is due, and what it last decided."""

import math
from dataclasses import replace

import structlog

from agent.config.features import Feature
from policies.api.policy import Decision, Support, Want
from policies.api.view import NodeView

log = structlog.get_logger()

RETRY_S = 1


class Runner:
    def __init__(self, feature: Feature, settings: object) -> None:
        self.name = feature.name
        self.settings = settings
        self.support: Support | None = None
        self.decision: Decision | None = None
        """None: it has never got as far as deciding."""
        self.crash: str | None = None
        self.due_s = 0.0
        """When it is to step next."""
        self._policy = feature.policy(settings)
        self._state: object = None

    @property
    def lasting_wants(self) -> list[Want]:
        """Those that are safe with nobody watching."""
        return [want for want in self.decision.wants if not want.transient] if self.decision else []

    def run(self, view: NodeView, *, probe: bool, decide: bool) -> bool:
        """Returns whether it stepped. One that fails keeps the safe part of its last decision."""
        if not (probe or decide) and view.now_s < self.due_s:
            return False
        try:
            return self._run(view, probe, decide)
        except Exception as error:
            if self.crash is None:
                log.exception("policy_failed", feature=self.name)
            if self.decision and any(want.transient for want in self.decision.wants):
                self.decision = replace(self.decision, wants=self.lasting_wants)
            self.due_s = max(self.due_s, view.now_s + RETRY_S)
            self.crash = f"the policy failed ({type(error).__name__}); its last decision stands"
            return False

    def _run(self, view: NodeView, probe: bool, decide: bool) -> bool:
        if probe or self.support is None:
            self._note(self._policy.probe(view))
        if self.support is None or self.support.level == "unavailable":
            self.decision, self._state, self.crash = Decision(), None, None
            self.due_s = math.inf
            return False
        interval_s = self._policy.interval_s
        due = interval_s is not None and (view.now_s >= self.due_s or self.due_s == math.inf)
        if interval_s is None:
            self.due_s = math.inf
        elif due:
            self.due_s = view.next_step_s(interval_s)
            before, self._state = self._state, self._policy.step(view, self._state)
            due = self.crash is not None or self._policy.is_news(before, self._state)
        if due or decide or self.decision is None:
            self.decision, self.crash = self._policy.decide(view, self._state), None
        return due

    def _note(self, support: Support) -> None:
        old, self.support = self.support, support
        if old is None or (old.level, old.reason) != (support.level, support.reason):
            say = log.warning if support.level == "unavailable" else log.info
            remedy = {"remedy": support.remedy} if support.remedy else {}
            say(
                "feature", feature=self.name, support=support.level, reason=support.reason, **remedy
            )
