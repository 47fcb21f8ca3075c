"""Prometheus metrics, computed when scraped. No label names a pod, and their number is bounded."""

import socket
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent.accounts.catalogue import ACCOUNTS
from agent.engine.engine import Engine
from agent.report.progress import Progress
from basics.printable import printable
from policies.api.policy import INEFFECTIVE


class Metrics(Collector):
    def __init__(self, engine: Engine, progress: Progress, version: str) -> None:
        self._engine, self._progress, self._version = engine, progress, version
        self._node = engine.node_name or socket.gethostname()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_the_loop()
        yield from self._of_the_node()
        yield from self._of_harm()
        yield from self._of_actions()
        yield from self._accounts()

    def _of_the_loop(self) -> Iterator[Metric]:
        engine, progress = self._engine, self._progress
        info = (
            self._node,
            self._version,
            engine.node.tree.layout.mode,
            str(engine.dry_run).lower(),
        )
        yield _gauge(
            "info", "The running agent.", {info: 1}, "node", "version", "cgroups", "dry_run"
        )
        yield CounterMetricFamily("slackwater_passes", "Passes of the loop.", progress.passes)
        yield CounterMetricFamily("slackwater_pass_seconds", "Time in passes.", progress.busy_s)
        for name, text, value in (
            ("last_pass_timestamp_seconds", "When a pass last ended.", progress.last_pass_time),
            ("config_rejected", "1 while the config file is refused.", progress.config_rejected),
            (
                "source_up",
                "1 while the pods are known and current.",
                engine.pods is not None and not engine.source_error,
            ),
            ("held_values", "Values that restore would undo.", len(engine.journal.entries)),
        ):
            yield _gauge(name, text, {(): float(value)})
        writes = {key: 0 if engine.dry_run else n for key, n in engine.reporter.writes.items()}
        yield _counter("writes", "Changes made to the node.", writes, "feature", "kind")

    def _of_the_node(self) -> Iterator[Metric]:
        engine = self._engine
        offline = sum(workload.offline for workload in engine.inventory.workloads)
        counts: dict[tuple[str, ...], float] = {
            ("offline",): offline,
            ("online",): len(engine.inventory.workloads) - offline,
        }
        yield _gauge("workloads", "Workloads that have a cgroup.", counts, "class")
        problems = Counter(problem.feature for problem in engine.reporter.open_problems())
        counts = {(name,): problems[name] for name in (*engine.runners, *problems)}
        yield _gauge("problems", "Lasting faults.", counts, "feature")
        found = Counter(
            p.feature for p in engine.reporter.open_problems() if p.reason == INEFFECTIVE
        )
        counts = {(name,): found[name] for name in (*engine.runners, *found)}
        yield _gauge("ineffective", "Protections that do not bite.", counts, "feature")
        support: dict[tuple[str, ...], float] = {}
        weak: dict[tuple[str, ...], float] = {}
        figures: dict[tuple[str, ...], float] = {}
        for name, runner in engine.runners.items():
            if runner.support:
                support[name, runner.support.level] = 1
                weak[(name,)] = sum(pairing.present for pairing in runner.support.weak_pairings)
            for figure, value in runner.decision.figures.items() if runner.decision else ():
                figures[name, figure] = value
        yield _gauge("feature", "Enabled features.", support, "feature", "support")
        yield _gauge("weak_pairings", "Weak pairings now on the node.", weak, "feature")
        yield _gauge("loop", "A loop's inputs and decisions.", figures, "feature", "figure")

    def _of_harm(self) -> Iterator[Metric]:
        ratios = defaultdict(list)
        for waits in self._engine.harm.latest.waits.values():
            for resource, wait in waits.items():
                ratios[resource].append(wait.percent / 100)
        for name, text, combine in (
            ("max", "The longest that an online workload waits, as a share of the time.", max),
            ("mean", "The same, as the mean over the online workloads.", lambda v: sum(v) / len(v)),
        ):
            values = {(resource,): round(combine(each), 4) for resource, each in ratios.items()}
            yield _gauge(f"online_wait_{name}_ratio", text, values, "resource")

    def _of_actions(self) -> Iterator[Metric]:
        actions = self._engine.actions
        if actions.publisher:
            offer = actions.publisher.describe()
            for key, text in (
                ("published", "A batch resource on the Node, in millicores or bytes."),
                ("requested", "What the node's unfinished pods request of a batch resource."),
            ):
                amounts = {(name,): amount for name, amount in offer[key].items()}
                yield _gauge(f"batch_{key}", text, amounts, "resource")
            yield _gauge("offer", "The offer's state.", {(offer["state"],): 1}, "state")
        labels = ("feature", "resource", "outcome")
        text = "Evictions tried, and OOM kills of offline work."
        yield _counter("evictions", text, actions.evictions.counts, *labels)
        text = "Memory that offline work was asked to give back."
        yield _counter("reclaim_requested_bytes", text, actions.reclaimer.asked_bytes, "feature")

    def _accounts(self) -> Iterator[Metric]:
        for account in ACCOUNTS:
            shown = self._engine.accounts.book.show(account)
            values = {(self._node, *map(printable, labels)): n for labels, n in shown.items()}
            yield _counter(account.name, account.text, values, "node", *account.labels)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    text: str,
    values: Mapping[Any, float],
    *labels: str,
) -> Metric:
    family = kind(f"slackwater_{name}", text, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


_gauge, _counter = partial(_family, GaugeMetricFamily), partial(_family, CounterMetricFamily)
