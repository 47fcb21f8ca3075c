"""Hand each action to the part that carries it out. A part is loaded when it is first needed."""

import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from agent.actions.api_access import ApiAccess
from agent.actions.eviction_log import EvictionLog
from agent.actions.oom_kills import OomKills
from agent.actions.reclaimer import Reclaimer
from agent.actions.reporter import Reporter
from agent.actions.rights import EvictionRight
from agent.actions.stored import OFFER_FILE, HistoryFile
from agent.config.features import LENDING
from agent.config.model import Config
from agent.kernel.node import Node
from agent.write import statedir
from kube.fields import Json
from kube.pods import PodSet
from policies.api.actions import (
    Alarm,
    Calm,
    Context,
    Lent,
    Notice,
    Offer,
    Pressure,
    Reclaim,
    Resource,
)
from policies.api.policy import Decision, Problem
from policies.api.view import NodeView

if TYPE_CHECKING:
    from agent.actions.alarms import Alarms
    from agent.actions.evictor import Evictor
    from agent.actions.publisher import Publisher


class Actions:
    def __init__(
        self,
        access: ApiAccess,
        node: Node,
        reporter: Reporter,
        state_dir: Path,
        health: Callable[[], Json],
        *,
        dry_run: bool,
    ) -> None:
        self.publisher: Publisher | None = None
        self.evictor: Evictor | None = None
        self.evictions = EvictionLog(reporter, dry_run=dry_run)
        self.reclaimer = Reclaimer(node.tree, dry_run=dry_run)
        self._right = EvictionRight(access)
        self._oom_kills = OomKills(self.evictions)
        self._access, self._node, self._reporter = access, node, reporter
        self._state_dir, self._health, self._dry_run = state_dir, health, dry_run
        self._history = HistoryFile(state_dir, read_only=dry_run)
        self._left_over = (state_dir / OFFER_FILE).exists()
        self._no_room: str | None = None
        self._alarms: Alarms | None = None
        self._alarmed: set[str] = set()
        self._rang: frozenset[Resource] = frozenset()

    @property
    def blocker(self) -> str | None:
        offer = self.publisher and (self.publisher.stale or self.publisher.denied)
        return offer or (self._right.lack[1] if self._right.lack else None)

    def woken(self) -> set[str]:
        """The features whose alarms rang since the last call."""
        self._rang = self._alarms.take() if self._alarms else frozenset()
        return self._alarmed if self._rang else set()

    def context(
        self,
        *,
        pods_known: bool,
        pods_current: bool,
        best_effort: Mapping[str, list[str]],
        reset_by_systemd: frozenset[str],
        ineffective: frozenset[str],
    ) -> Context:
        return Context(
            names=self._access.names,
            time_s=time.time(),
            without_api=self._access.client is None,
            pods_known=pods_known,
            pods_current=pods_current,
            best_effort=best_effort,
            reset_by_systemd=reset_by_systemd,
            ineffective=ineffective,
            history=self._history.latest,
            alarms=self._rang,
        )

    def run(
        self,
        view: NodeView,
        config: Config,
        pods: PodSet | None,
        decisions: Mapping[str, Decision | None],
        unlimited: str | None,
    ) -> None:
        """`unlimited`: why a new batch pod would not be held to its limits."""
        asked = [(name, a) for name, d in decisions.items() if d is not None for a in d.actions]
        for name, notice in asked:
            if isinstance(notice, Notice) and notice.at_s == view.now_s:
                self._reporter.notice(name, notice)
        self._arm([(name, a) for name, a in asked if isinstance(a, Alarm)])
        signs = [(name, a) for name, a in asked if isinstance(a, Pressure | Calm)]
        if self.evictor is None and signs:
            from agent.actions.evictor import Evictor

            self.evictor = Evictor(self._access, self._node, self.evictions, dry_run=self._dry_run)
        if self.evictor:
            self.evictor.run(view, config.eviction, signs)
        self.reclaimer.run([(name, a) for name, a in asked if isinstance(a, Reclaim)])
        self._oom_kills.run(view, pods)
        self._right.run(() if self._dry_run else view.features, view.now_s)
        offer = next((a for _, a in asked if isinstance(a, Offer)), None)
        if offer is not None:
            self._history.keep(offer.history)
        if self.publisher is None and self._access.client and (offer or self._left_over):
            from agent.actions.publisher import Publisher

            self.publisher = Publisher(
                self._access, view.node_name, self._state_dir, self._health, dry_run=self._dry_run
            )
        if self.publisher:
            evictions = self.evictions.lately(view.now_s)
            self.publisher.run(view, pods, offer, self._holds(offer, unlimited), evictions)

    def _holds(self, offer: Offer | None, unlimited: str | None) -> dict[Lent, str]:
        """The journal must have room before a pod comes, or that pod would find out for us."""
        self._no_room = (
            None if offer is None or self._dry_run else statedir.lack_of_room(self._state_dir)
        )
        if why := unlimited or self._no_room:
            return dict.fromkeys(get_args(Lent), f"what cannot be limited is not lent: {why}")
        return {**(self.evictor.holds if self.evictor else {}), **(offer.holds if offer else {})}

    def settle(self) -> None:
        """Wait for the calls that are under way."""
        for part in (self.evictor, self.publisher, self.reclaimer, self._history, self._right):
            if part is not None:
                part.collect(wait=True)

    def problems(self) -> Iterator[tuple[str, Problem]]:
        texts = [*self._history.problems(), *(self.publisher.problems() if self.publisher else ())]
        yield from ((LENDING.name, Problem(text)) for text in (*texts, self._no_room) if text)
        if self.evictor:
            yield from self.evictor.problems()
        for failure in filter(None, (self.reclaimer.failure, self._right.lack)):
            yield failure[0], Problem(failure[1])
        if self._alarms and self._alarms.error:
            yield from ((name, Problem(self._alarms.error)) for name in self._alarmed)

    def describe(self) -> dict[str, Any]:
        return {
            "offer": self.publisher.describe() if self.publisher else None,
            "recentEvictions": list(self.evictions.recent),
        }

    def _arm(self, alarms: list[tuple[str, Alarm]]) -> None:
        self._alarmed = {name for name, _ in alarms}
        if self._alarms is None and alarms and self._access.wake:
            from agent.actions.alarms import Alarms

            self._alarms = Alarms(self._node.tree, self._access.wake)
        if self._alarms:
            self._alarms.arm({alarm for _, alarm in alarms})
