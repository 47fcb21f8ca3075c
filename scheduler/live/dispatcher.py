"""Carry out decisions on worker threads, and bring the outcomes back to the loop's."""

import functools
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

import structlog

from kube.api import FencedApi
from kube.errors import ApiError, TooManyRequestsError
from scheduler.core.model.decision import Binding, Preemption, Victim
from scheduler.core.model.objects import Pod
from scheduler.live import writes
from scheduler.live.cache import Cache
from scheduler.live.metrics import Metrics
from scheduler.live.pod_reporter import PodReporter

BINDERS = 12

log = structlog.get_logger()

Then = Callable[[BaseException | None, float], None]  # Takes the error, if any, and the time.


class Dispatcher:
    """Those who dispatch through it share its `api`, `cache`, `reporter` and `metrics`."""

    def __init__(
        self,
        api: FencedApi,
        cache: Cache,
        reporter: PodReporter,
        metrics: Metrics,
        wake: Callable[[], None],
    ) -> None:
        self.closed = False
        self.api = api
        self.cache = cache
        self.reporter = reporter
        self.metrics = metrics
        self._wake = wake
        self._binders = ThreadPoolExecutor(BINDERS, "bind")
        self._others = ThreadPoolExecutor(3, "write")
        self._done: SimpleQueue[tuple[Future[None], Then]] = SimpleQueue()
        self._unsent: dict[str, tuple[Future[None], Pod, str]] = {}  # Or under way. By UID.

    @property
    def binding(self) -> bool:
        """Whether more binds wait than are under way. For any thread."""
        return len(self._unsent) > BINDERS

    def background(self, work: Callable[[], None], then: Then) -> None:
        """`then` runs later, on the loop's thread."""
        self._submit(self._others, work, then)

    def before_bind(self, work: Callable[[], None], then: Then) -> None:
        """Like `background`, for writes that are as many as binds and must delay no eviction."""
        self._submit(self._binders, work, then)

    def collect(self, now: float) -> None:
        while not self._done.empty():
            future, then = self._done.get()
            if not future.cancelled():
                then(future.exception(), now)

    def close(self) -> None:
        """Waits for the writes that are under way."""
        self.closed = True
        self._binders.shutdown(cancel_futures=True)
        self._others.shutdown()

    def bind(self, binding: Binding, now: float) -> None:
        for pod, node in binding.assignments:
            self.cache.assume(pod, node, now)
            restarts, essential = binding.restarts.get(pod.key, 0), binding.essential.get(pod.key)
            work = functools.partial(writes.bind, self.api, pod, node, restarts, essential)
            future = self._submit(self._binders, work, functools.partial(self._bound, pod, node))
            self._unsent[pod.uid] = (future, pod, node)

    def recall(self, nodes: Collection[str], now: float) -> None:
        """Take back the binds to these nodes that have not left yet, to be decided afresh."""
        for future, pod, node in list(self._unsent.values()) if nodes else ():
            if node in nodes and future.cancel():
                del self._unsent[pod.uid]
                self.cache.release(pod, now)

    def preempt(self, preemption: Preemption, now: float, undo: Callable[[Victim], None]) -> None:
        """`undo` is called for each victim that stays after all."""
        victims = preemption.victims
        evicted: list[Victim] = []
        tried: list[Victim] = []

        def work() -> None:
            # Ask about all of them first, so that none dies for room that will not be enough.
            for victim in victims if len(victims) > 1 else ():
                tried.append(victim)
                writes.evict(self.api, victim, dry_run=True)
            for victim in victims:
                tried.append(victim)
                writes.evict(self.api, victim)
                evicted.append(victim)

        def then(error: BaseException | None, now: float) -> None:
            for victim in evicted:
                self._evicted(victim)
            for victim in victims[len(evicted) :]:
                self.cache.evicting(victim.pod, None)
                undo(victim)
            if error:
                self.metrics.evictions.labels("refused").inc()
                if not isinstance(error, TooManyRequestsError):  # That says nothing of the pod.
                    self.cache.spare(tried[-1].pod, now)
                log.warning("eviction_refused", pod=tried[-1].pod.key, why=str(error))
                message = f"cannot evict {tried[-1].pod.key}: {error}"
                pod = preemption.assignments[0][0]
                self.reporter.event(pod, "FailedPreemption", message, warning=True)

        for victim in victims:
            self.cache.evicting(victim.pod, now + victim.grace_s)
        self.background(work, then)

    def _submit(
        self, pool: ThreadPoolExecutor, work: Callable[[], None], then: Then
    ) -> Future[None]:
        def finished(future: Future[None]) -> None:
            self._done.put((future, then))
            self._wake()

        future = pool.submit(work)
        future.add_done_callback(finished)
        return future

    def _bound(self, pod: Pod, node: str, error: BaseException | None, now: float) -> None:
        del self._unsent[pod.uid]
        self.metrics.binds.labels("failed" if error else "bound").inc()
        if error:
            trace = None if isinstance(error, ApiError) else error
            log.warning("bind_failed", pod=pod.key, node=node, why=str(error), exc_info=trace)
            self.cache.release(pod, now, f"the bind to {node} failed: {error}")
            return
        self.metrics.waited(pod.queue, now - pod.created)
        log.info("bound", pod=pod.key, node=node, queue=pod.queue, qos=pod.qos)
        self.reporter.event(pod, "Scheduled", f"Successfully assigned {pod.key} to {node}")
        for note in pod.notes:
            self.reporter.event(pod, "InvalidAnnotation", note, warning=True)

    def _evicted(self, victim: Victim) -> None:
        pod = victim.pod
        fate = "requeued" if victim.mode == "requeue" else "cancelled"
        fate += "" if pod.owner else ", as it has no owner to make it again"
        self.metrics.evictions.labels(victim.mode).inc()
        log.info("preempted", pod=pod.key, node=pod.node, mode=victim.mode, why=victim.why)
        self.reporter.event(pod, "Preempted", f"{victim.why}; {fate}")
