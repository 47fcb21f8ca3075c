"""A tab for each offline workload: the CPU time that it has run up, and would lose by its end."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Literal

from agent.accounts.book import Book
from agent.accounts.catalogue import CPU_LOST, CPU_USED, LOSSES
from agent.accounts.cpu_time import CpuTime
from kube.pods import Pod
from policies.api.workload import Workload

LATE_S = 60  # How long after a cgroup's end a pod's status may still tell why it ended.
OWN_ANSWER_S = 5  # The pod watch can show the agent's own eviction before its call returns.

Cause = Literal["evicted", "disrupted", "oom_killed"]


@dataclass(slots=True)
class Tab:
    namespace: str
    owner: str
    uid: str
    grace_s: int
    at_stake_s: float | None = None
    """CPU time since its start or its last loss. None: not read yet."""
    lately_s: float = 0.0
    """CPU time since `busiest` last asked."""
    oom_kills: int = 0
    leaving: Literal["", "evicted", "disrupted", "booked"] = ""
    leaving_for_s: float | None = None
    ended_for_s: float | None = None


class Tabs:
    def __init__(self, book: Book, cpu: CpuTime) -> None:
        self.by_cgroup: dict[str, Tab] = {}
        self.cores: float | None = None
        """What offline work has used of late."""
        self._book, self._cpu = book, cpu
        self._online: Set[str] = frozenset()

    def follow(self, offline: Iterable[Workload], online: Set[str]) -> None:
        """A pod's tab stays open while its cgroup lasts, even if the pod's object has gone."""
        for group in online & self.by_cgroup.keys():
            del self.by_cgroup[group]
        for workload in offline:
            tab = self.by_cgroup.get(workload.cgroup)
            if tab is None or (tab.ended_for_s is not None and workload.kind != "pod"):
                tab = Tab(workload.namespace, workload.owner_name, workload.uid, workload.grace_s)
                tab.at_stake_s = 0.0 if workload.cgroup in self._online else None
                self.by_cgroup[workload.cgroup] = tab
        self._online = online

    def note_loss(self, workload: Workload, cause: Cause) -> None:
        if (tab := self.by_cgroup.get(workload.cgroup)) is None:
            self._book.add(LOSSES, (workload.namespace, cause), 1)
        elif cause == "oom_killed":
            tab.oom_kills += 1
        elif tab.leaving != "evicted":
            tab.leaving, tab.leaving_for_s = "evicted", None

    def note_disruptions(self, pods: Iterable[Pod]) -> None:
        if uids := {pod.uid for pod in pods if pod.disrupted}:
            for tab in self.by_cgroup.values():
                if tab.uid in uids and not tab.leaving:
                    tab.leaving = "disrupted"

    def settle(self, present: Set[str], span_s: float, cpus: int) -> None:
        live = {group for group, tab in self.by_cgroup.items() if tab.ended_for_s is None}
        gains, total_s = self._cpu.measure(present, live - present, span_s, cpus), 0.0
        for group, tab in list(self.by_cgroup.items()):
            reading = self._cpu.readings.get(group)
            if reading and not tab.uid and group not in present:  # No rule names it any more.
                self._book_losses(self.by_cgroup.pop(group), span_s)
                continue
            if tab.ended_for_s is None:
                used_s = gains.used_us.get(group, 0) / 1e6
                self._book.add(CPU_USED, (tab.namespace,), used_s)
                total_s, tab.lately_s = total_s + used_s, tab.lately_s + used_s
                if tab.at_stake_s is None and reading:
                    tab.at_stake_s = reading.used_us / 1e6
                else:
                    tab.at_stake_s = (tab.at_stake_s or 0) + used_s
                tab.ended_for_s = 0.0 if group in gains.ended else None
            else:
                tab.ended_for_s += span_s
            self._book_losses(tab, span_s)
            if tab.ended_for_s is not None and reading:  # A unit has been started again.
                self.by_cgroup[group] = Tab(tab.namespace, tab.owner, tab.uid, tab.grace_s)
            elif (tab.ended_for_s or 0) >= LATE_S:
                del self.by_cgroup[group]
        if span_s >= 1:
            self.cores = total_s / span_s

    def busiest(self) -> Tab | None:
        """Since the last call. None: no offline work has run."""
        tabs = self.by_cgroup.values()
        found = max((tab for tab in tabs if tab.lately_s), key=lambda t: t.lately_s, default=None)
        for tab in tabs:
            tab.lately_s = 0.0
        return found

    def _book_losses(self, tab: Tab, span_s: float) -> None:
        """An eviction is booked at the workload's end, since it works on through its grace."""
        if tab.oom_kills:
            self._lose(tab, "oom_killed", tab.oom_kills)
            tab.oom_kills = 0
        if tab.leaving == "evicted" or tab.leaving == "disrupted":
            tab.leaving_for_s = 0.0 if tab.leaving_for_s is None else tab.leaving_for_s + span_s
            least_s = OWN_ANSWER_S if tab.leaving == "disrupted" else 0
            ended = tab.ended_for_s is not None and tab.ended_for_s >= least_s
            # A plain cgroup outlasts its processes.
            if ended or tab.leaving_for_s >= tab.grace_s + OWN_ANSWER_S:
                self._lose(tab, tab.leaving, 1)
                tab.leaving = "booked"

    def _lose(self, tab: Tab, cause: Cause, count: int) -> None:
        self._book.add(LOSSES, (tab.namespace, cause), count)
        self._book.add(CPU_LOST, (tab.namespace, cause), tab.at_stake_s or 0)
        tab.at_stake_s = 0.0
