"""The leader's loop: catch up with the watches, decide, and hand out the writes."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from basics.errors import InputError
from kube.api import FencedApi
from kube.client import Client
from kube.clock import ServerClock
from kube.errors import ApiError, NotLeaderError
from kube.events import EventRecorder, Limits
from scheduler import state
from scheduler.config import Config
from scheduler.core.backlog.backlog import NEVER_JUDGED, Backlog
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cycle import decide_again
from scheduler.core.model.decision import Decision, Victim
from scheduler.core.queues.status import queue_faults
from scheduler.live.accounts.demand import Demand
from scheduler.live.accounts.idle_room import idle_room
from scheduler.live.cache import Cache
from scheduler.live.dispatcher import Dispatcher
from scheduler.live.expired_offers import ExpiredOffers
from scheduler.live.gangs.binder import GangBinder
from scheduler.live.metrics import Metrics
from scheduler.live.pod_reporter import PodReporter
from scheduler.live.statuses import Statuses
from scheduler.live.verdicts import Verdicts
from scheduler.live.volumes.binder import VolumeBinder
from scheduler.logs import Faults

TICK_S = 1
RECONSIDER_S = 2  # Time alone ends delays and exemptions, and raises priorities.
SAVE_S = 60
ACCOUNT_TICKS = 3  # Idle room is divided among its causes once in so many.
# A waiting pod's reason is worked out when it comes, and then in turns: for so many cohorts at
# each tick while the cluster changes, and otherwise once it is this old.
JUDGED_AT_ONCE, JUDGED_FOR_S = 32, 60
_GATHER_S = 0.02  # Changes come in bursts, and one cycle serves a burst better than many.
_EVENT_LIMITS = Limits(queued=10_000, burst=5000, per_second=200, senders=8)

log = structlog.get_logger()


class Loop:
    def __init__(
        self,
        client: Client,
        config: Config,
        namespace: str,
        *,
        identity: str,
        leading: Callable[[], bool],
        metrics: Metrics,
    ) -> None:
        settings, timing = config.settings, config.settings.leader_election
        self.faults = Faults()
        self._api = api = FencedApi(client, leading, timing.lease_duration - timing.renew_deadline)
        self._config = config
        self._namespace = namespace
        self._metrics = metrics
        self._woken = threading.Event()
        self._clock = ServerClock(client)
        self._cluster = Cluster(settings)
        saved = self._start()
        self._history = saved.history
        self._cluster.gangs.pod_groups.recall(self._history.successes)
        offer_namespace = settings.offer_namespace or namespace
        self.cache = Cache(self._cluster, client, offer_namespace, self._woken.set)
        self.cache.terms.recall(saved.terms)
        component = settings.scheduler_names[0]
        self._events = EventRecorder(
            api,
            component=component,
            host=identity,
            limits=_EVENT_LIMITS,
            busy=lambda: self._dispatcher.binding,
        )
        self._reporter = PodReporter(api, self._events, self._clock.now)
        self._dispatcher = Dispatcher(api, self.cache, self._reporter, metrics, self._woken.set)
        self._offers = ExpiredOffers(self._dispatcher, self._events, self._clock.now())
        self._gangs = GangBinder(self._dispatcher, namespace)
        self._volumes = VolumeBinder(self._dispatcher, self._gangs)
        self._statuses = Statuses(self._dispatcher, self._events)
        self._backlog = Backlog(self._cluster)
        self._verdicts = Verdicts(self._cluster, self._reporter, self._statuses)
        self._demand = Demand(self._cluster, self._verdicts.by_pod)
        self._decided_at = self._ticked_at = self._saved_at = self._accounted_at = -math.inf
        self._reserved, self._reserved_nodes = Decision().reserved, Decision().reserved_nodes
        self._changed_at = self._judged_at = -math.inf
        self._saved: state.State | None = None
        self._saving = False
        self._save_error: str | None = None
        for watch in reversed(self.cache.watches.values()):  # Pods first: they take longest.
            watch.start()

    def step(self) -> None:
        """Returns within about a second, unless a cycle takes longer."""
        self._woken.wait(min(max(self.cache.next_timer - self._clock.now(), 0), TICK_S / 2))
        self._woken.clear()
        started, now, cache = time.monotonic(), self._clock.now(), self.cache
        if cache.listed:
            if now - self._history.at >= TICK_S:
                self._bill(now)
            cache.catch_up(now)
            self._gangs.disturb(cache.disturbed)
            self._dispatcher.collect(now)
            self._dispatcher.recall(cache.disturbed, now)
            cache.disturbed.clear()
            # With a stale view of the pods or the nodes, room that looks free may not be.
            current = not (cache.watches["Pod"].error or cache.watches["Node"].error)
            if current and (cache.dirty or self._is_due(now)):
                self._cycle(now)
            if current:
                self._gangs.settle(now)
        if now - self._ticked_at >= TICK_S:
            self._ticked_at = now
            self._tick(now)
        # Resting as long as it worked leaves the interpreter to the binders and the watches.
        time.sleep(min(max(time.monotonic() - started, _GATHER_S), TICK_S))

    def reconfigure(self, config: Config) -> None:
        """Between two steps."""
        self._config = config
        self.cache.reconfigure(config.settings)

    def close(self) -> None:
        for watch in self.cache.watches.values():
            watch.stop()
        self._dispatcher.close()
        self._dispatcher.collect(self._clock.now())
        self._bill(self._clock.now())
        try:
            with contextlib.suppress(NotLeaderError):
                state.store(self._api, self._namespace, self._state())
        except ApiError as error:
            log.warning("fault", subject="saving usage", why=str(error))
        self._events.close(2)
        self._api.close()

    def _start(self) -> state.State:
        self._clock.synchronise()
        try:
            saved = state.fetch(self._api, self._namespace)
        except InputError as error:
            state.set_aside(self._api, self._namespace)
            log.warning("state_set_aside", why=str(error), key=state.UNREADABLE_KEY)
            saved = None
        return saved or state.State()

    def _bill(self, now: float) -> None:
        """For the time up to the changes that are yet to be taken in."""
        if self._cluster.nodes:
            self._history = self._history.advanced(self._cluster, now, self._reserved)

    def _is_due(self, now: float) -> bool:
        if self._backlog.has_due(NEVER_JUDGED):
            return True
        outdated = now - self._judged_at >= TICK_S and self._backlog.has_due(self._changed_at)
        return outdated or now - self._decided_at >= RECONSIDER_S

    def _cycle(self, now: float) -> None:
        cluster, cache = self._cluster, self.cache
        self._volumes.settle(self._history, now)
        self._changed_at = now if cache.dirty else self._changed_at
        cache.dirty, self._decided_at, before = False, now, NEVER_JUDGED
        if now - self._judged_at >= TICK_S:
            self._judged_at, before = now, max(self._changed_at, now - JUDGED_FOR_S)
        # Before a replacement is bound, or its record would go to the next pod of its owner.
        self._history = replace(self._history, displaced=self._history.matched(cluster, now))
        with self._metrics.cycle.time():
            decision = decide_again(
                self._backlog, self._history, now, judge=JUDGED_AT_ONCE, judged_before=before
            )
        self._reserved, self._reserved_nodes = decision.reserved, decision.reserved_nodes
        self._demand.judged(decision.verdicts)
        waiting = [(cluster.waiting[key], verdict) for key, verdict in decision.verdicts.items()]
        for pod, verdict in waiting:
            cache.nominate(pod, verdict.nominated)
        for planned in decision.preemptions:
            preemption = self._volumes.without_held(planned, now)
            victims = ((victim.pod, victim.mode) for victim in preemption.victims)
            self._history = self._history.with_victims(victims, now)
            self._dispatcher.preempt(preemption, now, functools.partial(self._not_displaced, now))
        self._volumes.bind(decision.bindings, now)
        self._verdicts.update(waiting, self._volumes.verdicts(), now)

    def _not_displaced(self, at: float, victim: Victim) -> None:
        records = list(self._history.displaced)
        if mine := [each for each in records if (each.owner, each.at) == (victim.pod.owner, at)]:
            records.remove(mine[-1])
            self._history = replace(self._history, displaced=tuple(records))

    def _tick(self, now: float) -> None:
        cluster, cache = self._cluster, self.cache
        faults = {f"watching {kind}": watch.error for kind, watch in cache.watches.items()}
        if cache.listed:
            if faults["watching Lease"]:
                self._offers.note_outage(now)
            else:
                cache.disturbed |= self._offers.check(cluster, now)
            self._save(now)
            self._verdicts.prune()
            self._statuses.update(self._verdicts.by_pod, now)
            faults |= {f"HyperNode {name}": why for name, why in cluster.topology.faults.items()}
            self._metrics.observe(cluster, self._verdicts.tally)
            self._account(now)
        faults |= cache.broken | self._gangs.faults
        faults["setting the status of Queues, PodGroups and HyperNodes"] = self._statuses.error
        faults |= {f"Queue {name}": why for name, why in queue_faults(cluster).items()}
        faults["sending events"] = self._events.error
        faults["setting conditions"] = self._reporter.error
        faults["withdrawing offers"] = self._offers.error
        faults["saving usage"] = self._save_error
        self.faults.update(faults)
        self._metrics.faults.set(len(self.faults.current))

    def _account(self, now: float) -> None:
        cluster, demand = self._cluster, self._demand
        demand.catch_up()
        if now - self._accounted_at >= ACCOUNT_TICKS * TICK_S:
            self._accounted_at = now
            idle = idle_room(cluster, demand.sizes, self._reserved_nodes, now)
            self._metrics.account(cluster.tree, demand.by_queue, idle)

    def _state(self) -> state.State:
        cluster = self._cluster
        spared, terms = tuple(sorted(cluster.spared)), self.cache.terms.saved()
        return state.State(self._config.data, self._history, dict(cluster.avoided), spared, terms)

    def _save(self, now: float) -> None:
        def gist(each: state.State) -> object:
            past, marks = each.history, (each.avoided, each.spared, each.terms)
            return each.config, past.displaced, past.successes, past.usage.keys(), marks

        def work() -> None:
            with contextlib.suppress(NotLeaderError):
                state.store(self._api, self._namespace, current)
                self._clock.synchronise()

        def then(error: BaseException | None, now: float) -> None:
            self._saving, self._save_error = False, str(error) if error else None
            self._saved, self._saved_at = None if error else current, now

        current = self._state()
        same = self._saved and gist(self._saved) == gist(current)
        if not self._saving and not (same and now - self._saved_at < SAVE_S):
            self._saving = True
            self._dispatcher.background(work, then)
