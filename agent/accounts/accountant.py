"""Keeps the accounts: from what each pass has seen and done, and from readings of its own."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from agent.accounts import catalogue, handover
from agent.accounts.book import Book, Labels
from agent.accounts.catalogue import ACCOUNTS, Account
from agent.accounts.cpu_time import CpuTime
from agent.accounts.tabs import Cause, Tabs
from agent.accounts.waits import book_waits, has_spell
from agent.kernel.node import Node
from agent.write.writer import Change
from cgroupfs.watch import Watcher
from kube.pods import PodSet
from policies.api.actions import BatchNames, Lent
from policies.api.view import Harm, Reading, Sensor
from policies.api.workload import Workload, ancestors, parent_of
from policies.guard.knobs import FROZEN
from policies.readings.memory import MEMORY_USE, requested_bytes
from policies.readings.usage import CPU_USED_US, NODE_CPU, NODE_MEMORY, NodeCpu

log = structlog.get_logger()

INTERVAL_S = 20  # A scrape settles the accounts too, and usually comes sooner.
# The fewer cgroups go between two readings, the surer it is whose time was whose.
SOONEST_S = 1
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Seen(NamedTuple):
    """By one pass."""

    workloads: tuple[Workload, ...]
    pods: PodSet
    harm: Harm
    offered: Mapping[str, int]
    changes: Iterable[Change]
    losses: Iterable[tuple[Workload, Cause]]


class Accountant:
    def __init__(
        self, node: Node, watcher: Watcher, names: BatchNames, state_dir: Path | None
    ) -> None:
        """Without `state_dir` nothing is handed over, to this agent or from it."""
        self.book = Book()
        self.paused: list[Workload] = []
        self.error: str | None = None
        self._node, self._names, self._state_dir = node, names, state_dir
        children = partial(watcher.children, node.tree.layout.primary)
        self._cpu = CpuTime(partial(self._read, CPU_USED_US), children)
        self._tabs = Tabs(self.book, self._cpu)
        self._seen: Seen | None = None
        self._cgroups: set[str] = set()
        self._offline: list[Workload] = []
        self._frozen: set[str] = set()
        self._node_cpu: NodeCpu | None = None
        self._memory_bytes: int | None = None
        self._settled_s = self._cpu_read_s = -math.inf
        self._cpu_due_s = math.inf
        self._had_offline = False

    @property
    def due_s(self) -> float:
        """When a pass should come, so that the cgroups that end later are told from the earlier."""
        return math.inf if self.error else self._cpu_due_s

    @property
    def used(self) -> dict[Lent, int]:
        """By offline work of late, in millicores and bytes. What is absent is unknown."""
        cores = self._tabs.cores
        both: dict[Lent, int | None] = {
            "cpu": None if cores is None else round(1000 * cores),
            "memory": self._memory_bytes,
        }
        return {resource: amount for resource, amount in both.items() if amount is not None}

    def follow(self, now_s: float, seen: Seen) -> None:
        """After each pass that knows the pods. It costs little unless something has changed."""
        try:
            self._follow(now_s, seen)
        except Exception as error:  # Like a policy that fails, it stops nothing else.
            if self.error is None:
                log.exception("accounts_failed")
            self.error = f"the accounts are incomplete ({type(error).__name__}); see the log"

    def settle(self, now_s: float) -> None:
        """Bring every account up to this moment."""
        if self._seen is not None and now_s > self._settled_s:
            self._settled_s = now_s
            self._read_cpu(now_s)
            self._read_memory()

    def hand_over(self, now_s: float) -> None:
        if self._state_dir and self._seen is not None:
            self.settle(now_s)
            left = handover.Handover(
                time=time.time(),
                unshown=self.book.close(),
                node=self._node_cpu,
                readings=self._cpu.readings,
                tabs=self._tabs.by_cgroup,
            )
            handover.leave(self._state_dir, left)

    def _begin(self, now_s: float, seen: Seen) -> None:
        left = handover.take(self._state_dir) if self._state_dir else None
        self._cpu_read_s = now_s - (left.age_s if left else 0)
        self.book.begin(self._cpu_read_s)
        if left:
            accounts = {(each.name, len(each.labels)): each for each in ACCOUNTS}
            for name, labels, amount in left.unshown:
                if account := accounts.get((name, len(labels))):
                    self.book.add(account, labels, amount)
            self._node_cpu, self._cpu.readings = left.node, left.readings
            self._tabs.by_cgroup = left.tabs
        self.book.set_rates("time", {(catalogue.ACCOUNTED, ()): 1})
        self._follow_workloads(seen.workloads)
        self._tabs.note_disruptions(seen.pods.pods)
        self._read_memory()
        self._read_cpu(now_s)
        self._settled_s = now_s
        self._follow_offer(seen.offered)
        self._follow_actions(now_s, seen)

    def _follow(self, now_s: float, seen: Seen) -> None:
        before, self._seen = self._seen, seen
        if before is None:
            self._begin(now_s, seen)
            return
        if seen.workloads is not before.workloads:
            self.book.advance(now_s)
            self._follow_workloads(seen.workloads)
        if seen.pods is not before.pods:
            self._tabs.note_disruptions(seen.pods.pods)
        if seen.offered != before.offered:
            self.book.advance(now_s)
            self._follow_offer(seen.offered)
        self._follow_actions(now_s, seen)
        if self._cpu.has_lost_a_child():
            self._read_cpu_soon()
        if now_s - self._settled_s >= INTERVAL_S:
            self.settle(now_s)
        elif now_s >= self._cpu_due_s:
            self._read_cpu(now_s)
        if seen.harm.measured_s != before.harm.measured_s:
            self._follow_harm(now_s, before.harm, seen)

    def _follow_workloads(self, workloads: tuple[Workload, ...]) -> None:
        earlier = {each.cgroup for each in self._offline}
        # A cgroup's counters include those of any workload inside it.
        groups = {each.cgroup for each in workloads if each.offline}
        self._offline = [
            w for w in workloads if w.offline and groups.isdisjoint(ancestors(w.cgroup))
        ]
        present = {each.cgroup for each in self._offline}
        known, self._cgroups = self._cgroups, {each.cgroup for each in workloads}
        self._cpu.note_arrivals(self._cgroups - known)
        if {parent_of(group) for group in present - earlier} - self._cpu.parents - {""}:
            self._cpu_due_s = -math.inf  # Until a parent is read, its children can end unseen.
        elif earlier - present:
            self._read_cpu_soon()
        self._had_offline |= bool(present)
        self._tabs.follow(self._offline, {each.cgroup for each in workloads if not each.offline})
        rates = defaultdict[tuple[Account, Labels], float](float)
        for workload in self._offline:
            asked, labels = workload.requests, (workload.namespace,)
            cores = asked.get(self._names.cpu, 0) / 1000 or asked.get("cpu", 0)
            rates[catalogue.CPU_REQUESTED, labels] += float(cores)
            rates[catalogue.MEMORY_REQUESTED, labels] += requested_bytes(
                [workload], self._names.memory
            ) or requested_bytes([workload])
        self.book.set_rates("requests", rates)
        self._follow_pauses()

    def _follow_offer(self, offered: Mapping[str, int]) -> None:
        cores, size = offered.get(self._names.cpu, 0) / 1000, offered.get(self._names.memory, 0)
        self.book.set_rates(
            "offer", {(catalogue.CPU_LENT, ()): cores, (catalogue.MEMORY_LENT, ()): size}
        )

    def _follow_actions(self, now_s: float, seen: Seen) -> None:
        for workload, cause in seen.losses:
            self._tabs.note_loss(workload, cause)
            self._read_cpu_soon()
        if freezes := [change for change in seen.changes if change.target.knob is FROZEN]:
            self.book.advance(now_s)
            for change in freezes:
                (self._frozen.add if change.new else self._frozen.discard)(change.target.place)
            self._follow_pauses()

    def _follow_pauses(self) -> None:
        self.paused = [each for each in self._offline if not self._frozen.isdisjoint(each.subtree)]
        self._frozen &= {group for each in self.paused for group in each.subtree}
        rates = defaultdict[tuple[Account, Labels], float](float)
        for workload in self.paused:
            rates[catalogue.PAUSED, (workload.namespace,)] += 1
        self.book.set_rates("pauses", rates)

    def _follow_harm(self, now_s: float, before: Harm, seen: Seen) -> None:
        alone, self._had_offline = not self._had_offline, bool(self._offline)
        if before.measured_s is None or seen.harm.measured_s is None:
            return
        if not alone and has_spell(seen.harm) and now_s > self._cpu_read_s:
            self._read_cpu(now_s)
        online = (each for each in seen.workloads if not each.offline)
        span_s, beside = seen.harm.measured_s - before.measured_s, self._tabs.busiest()
        book_waits(self.book, online, seen.harm, span_s, beside=beside, alone=alone)

    def _read_cpu_soon(self) -> None:
        self._cpu_due_s = min(self._cpu_due_s, self._cpu_read_s + SOONEST_S)

    def _read_cpu(self, now_s: float) -> None:
        span_s, self._cpu_read_s = max(now_s - self._cpu_read_s, 0), now_s
        self._cpu_due_s = math.inf
        self.book.advance(now_s)
        earlier, node = self._node_cpu, self._read(NODE_CPU)
        if earlier and node and node.busy_millicores_since(earlier) is not None:
            for account, ticks in (
                (catalogue.CPU_BUSY, node.busy_ticks - earlier.busy_ticks),
                (catalogue.CPU_CAPACITY, node.total_ticks - earlier.total_ticks),
            ):
                self.book.add(account, (), ticks / _TICKS_PER_S)
        self._node_cpu = node or earlier
        self._tabs.settle({each.cgroup for each in self._offline}, span_s, node.cpus if node else 0)

    def _read_memory(self) -> None:
        rates = defaultdict[tuple[Account, Labels], float](float)
        uses = [(each, self._read(MEMORY_USE, each.cgroup)) for each in self._offline]
        held = [(workload, use.held) for workload, use in uses if use]
        for workload, size in held:
            rates[catalogue.MEMORY_USED, (workload.namespace,)] += size
        self._memory_bytes = sum(size for _, size in held) if held or not uses else None
        if node := self._read(NODE_MEMORY):
            rates[catalogue.MEMORY_CAPACITY, ()] = node.total_bytes
            rates[catalogue.MEMORY_BUSY, ()] = node.total_bytes - node.available_bytes
        self.book.set_rates("memory", rates)

    def _read(self, sensor: Sensor[Reading], place: str = "") -> Reading | None:
        """Afresh: a pass's readings are of different moments, and a scrape has no pass."""
        try:
            return self._node.measure(sensor, place)
        except (OSError, ValueError, LookupError):
            return None
