"""What /metrics serves."""

from collections import Counter as Tally
from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.model.amounts import CPU, MEMORY, Amounts
from scheduler.core.queues.quota import Queues
from scheduler.core.settings.queue_tree import QueueTree

_PREFIX = "slackwater_scheduler"
# Creation times are cut to the second, so finer ones would say nothing.
_WAIT_BUCKETS_S = (1, 2, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14_400, 43_200, 86_400)


class _LeaderGauge(Gauge):
    """Without the Lease it has no series, or a sum over the replicas would count stale ones."""

    leading: Callable[[], bool]

    def collect(self) -> Iterable[Metric]:
        return super().collect() if self.leading() else self.describe()


class Metrics:
    def __init__(self, leading: Callable[[], bool] = lambda: True) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, _PREFIX, registry=registry)

        def leader_gauge(name: str, text: str, *labels: str) -> Gauge:
            made = _LeaderGauge(name, text, labels, _PREFIX, registry=registry)
            made.leading = leading
            return made

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, _PREFIX, registry=registry)

        gauge("leader", "1 while this replica holds the Lease").set_function(leading)
        self.faults = gauge("faults", "Lasting faults, each of which is in the log")
        self.config_rejected = gauge("config_rejected", "1 while the config file is refused")
        self.needs_restart = gauge(
            "config_needs_restart", "1 while a changed setting waits for a restart"
        )
        self.unadopted = gauge(
            "unadopted_pods", "Pods labelled for adoption that run as ordinary work"
        )
        self.binds = counter("binds", "Binds, by result", "result")
        self.evictions = counter("evictions", "Evictions of victims, by result", "result")
        self.withdrawals = counter("offers_withdrawn", "Offers of dead agents that were lowered")
        self.cycle = Histogram(
            "cycle_seconds", "Time taken to decide", namespace=_PREFIX, registry=registry
        )
        self._waiting = leader_gauge("waiting_pods", "Pods that wait", "queue", "reason")
        self._queues = leader_gauge(
            "queue_resources", "In millicores, bytes or units", "queue", "resource", "figure"
        )
        self._wait = Histogram(
            "wait_seconds",
            "From a pod's creation to its bind",
            ["queue"],
            _PREFIX,
            registry=registry,
            buckets=_WAIT_BUCKETS_S,
        )
        self._demand = leader_gauge(
            "waiting_demand",
            "What waiting pods request of the batch resources, in millicores or bytes",
            "queue",
            "resource",
        )
        self._idle = leader_gauge(
            "idle_lent",
            "Lent room that no pod requests, in millicores or bytes",
            "resource",
            "cause",
        )
        self._shown: dict[Gauge, set[tuple[str, ...]]] = {}
        self._timed: set[str] = set()  # The queues that have a histogram.

    def waited(self, queue: str, seconds: float) -> None:
        self._timed.add(queue)
        self._wait.labels(queue).observe(max(seconds, 0))

    def account(
        self, tree: QueueTree, demand: Mapping[str, Amounts], idle: Mapping[tuple[str, str], int]
    ) -> None:
        """`demand`: by queue. `idle`: by resource and cause."""
        leaves = set(tree.leaves)
        for queue in self._timed - leaves:
            self._wait.remove(queue)
        for queue in leaves - self._timed:  # From zero, or a rate would miss its first binds.
            self._wait.labels(queue)
        self._timed = leaves
        shown = Tally[tuple[str, ...]]({(q, r): 0 for q in leaves for r in (CPU, MEMORY)})
        for queue, amounts in demand.items():
            for resource, amount in amounts.items():
                shown[queue if queue in tree.specs else "", resource] += amount
        self._set(self._demand, shown)
        self._set(self._idle, dict(idle.items()))

    def observe(self, cluster: Cluster, waiting: Mapping[tuple[str, str], int]) -> None:
        """`waiting`: how many pods, by queue and reason."""
        known, shown = cluster.tree.specs, Tally[tuple[str, ...]]()
        for (queue, reason), count in waiting.items():
            shown[queue if queue in known else "", reason] += count  # A pod can name any queue.
        self._set(self._waiting, shown)
        queues = Queues(cluster, ((queue, "") for queue, _ in waiting))
        figures: dict[tuple[str, ...], int] = {
            (name, resource, figure): amount
            for name, bounds in queues.bounds.items()
            for figure, amounts in (*bounds._asdict().items(), ("used", queues.used(name)))
            for resource, amount in amounts.items()
            if resource in cluster.pool
        }
        self._set(self._queues, figures)

    def _set(self, gauge: Gauge, values: dict[tuple[str, ...], int]) -> None:
        for labels in self._shown.get(gauge, set()) - values.keys():
            gauge.remove(*labels)
        for labels, value in values.items():
            gauge.labels(*labels).set(value)
        self._shown[gauge] = set(values)
