"""Online work waits. Is offline work the cause?

Only if it uses enough of what is short, and the wait is at least twice what it was when offline
work last left that resource alone. For CPU such a time can be made: offline work is paused for one
measurement, and is to blame only if the wait then falls, and returns afterwards.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from policies.actions import Calm, Pressure, Resource, Use
from policies.marks import RELIEF_MARGIN_PERCENT
from policies.metering import Meter, memory_load, memory_uses, read_meter
from policies.non_batch import CpuSample
from policies.settings.eviction import Eviction
from policies.stalls import DISK_BYTES
from policies.usage import CPU_USED_US
from policies.victims import LEAST_USE, is_spared
from policies.view import NodeView
from policies.waits import INTERVAL_S, RESOURCES
from policies.workload import Workload

# How long an acquittal stands, unless the wait doubles. A disk has no trial to renew it.
BASELINE_S: dict[Resource, float] = {"cpu": 1800, "memory": 1800, "io": math.inf}
PAUSED_SHARE = 0.25  # A pause has taken effect if offline work's use has fallen to this.
_WORDS: dict[Resource, str] = {"cpu": "CPU", "memory": "memory", "io": "disk"}

Key = tuple[str, Resource]  # An online workload's cgroup, and what it waits for.
Disks = Mapping[str, Mapping[str, int]]  # Bytes, by cgroup and disk.


class Baseline(NamedTuple):
    """An online workload's wait while offline work left the resource alone."""

    at_s: float
    percent: float


class Trial(NamedTuple):
    """A pause of offline work."""

    began_s: float
    millicores: int
    """What it used before."""
    ended: bool = False


@dataclass(frozen=True)
class Blame:
    at_s: float | None = None
    baselines: Mapping[Key, Baseline] = field(default_factory=dict)
    since_s: Mapping[Key, float] = field(default_factory=dict)
    """Since when offline work has been suspected of each wait."""
    trial: Trial | None = None
    disks: Disks = field(default_factory=dict)
    sufferers: Meter | None = None
    actions: tuple[Pressure | Calm, ...] = ()

    @property
    def pausing(self) -> bool:
        return self.trial is not None and not self.trial.ended


def assign_blame(
    view: NodeView, settings: Eviction, before: Blame, cpu: CpuSample, cpu_uses: list[Use]
) -> Blame:
    """Call it once for each measurement of harm, with offline work's CPU use over that time."""
    return _Inquiry(view, settings, before, cpu, cpu_uses).conclude()


def _evictable(uses: list[Use]) -> list[Use]:
    return [use for use in uses if not is_spared(use.workload)]


class _Inquiry:
    def __init__(
        self, view: NodeView, settings: Eviction, before: Blame, cpu: CpuSample, uses: list[Use]
    ) -> None:
        self._view, self._settings, self._before = view, settings, before
        # What may not be evicted is as much a given as online work is.
        self._offline = [workload for workload in view.offline if not is_spared(workload)]
        self._cpu, self._cpu_uses = cpu, _evictable(uses)
        self._from_s = view.now_s if before.at_s is None else before.at_s
        self._millicores = sum(use.amount for use in self._cpu_uses)
        self._harmed: dict[Resource, list[Workload]] = {
            resource: [w for w in view.online if self._wait(w, resource) >= settings.wait_threshold]
            for resource in RESOURCES
        }
        self._disks = {
            workload.cgroup: counts
            for workload in (*self._offline, *self._harmed["io"])
            if (counts := view.readings.measure(DISK_BYTES, workload.cgroup)) is not None
        }
        sufferers = (workload.cgroup for workload in self._harmed["cpu"])
        self._sufferers = read_meter(view, CPU_USED_US, sufferers, before.sufferers)
        self._memory_uses = _evictable(memory_uses(view)) if self._harmed["memory"] else []
        self._baselines = self._renewed_baselines()

    def conclude(self) -> Blame:
        before, now_s = self._before, self._view.now_s
        suspected = {
            (workload.cgroup, resource): workload
            for resource, workloads in self._harmed.items()
            for workload in workloads
            if self._is_suspect(workload, resource)
        }
        since_s = {key: before.since_s.get(key, self._from_s) for key in suspected}
        actions: list[Pressure | Calm] = []
        trial = before.trial
        if trial and not trial.ended:  # The pause says nothing of how things stand without it.
            since_s |= {key: at_s for key, at_s in before.since_s.items() if key[1] == "cpu"}
            trial = trial._replace(ended=True)
        elif not any(resource == "cpu" for _, resource in suspected):
            trial = None
            if before.trial and any(b.at_s > before.trial.began_s for b in self._acquittals()):
                actions.append(Calm("cpu", "harm"))
        for resource in RESOURCES:
            cases = [(w, since_s[key]) for key, w in suspected.items() if key[1] == resource]
            lasting = [(w, at_s) for w, at_s in cases if self._settings.has_lasted(now_s - at_s)]
            if resource == "cpu" and lasting:
                if before.pausing:
                    lasting = []
                elif trial is None or all(trial.began_s < at_s for _, at_s in lasting):
                    trial, lasting = Trial(now_s, self._millicores), []
                else:
                    lasting = [(w, at_s) for w, at_s in lasting if self._is_guilty(w, at_s, trial)]
            # One bad measurement stops nothing.
            if held := lasting or [case for case in cases if now_s - case[1] > 1.5 * INTERVAL_S]:
                worst = max((w for w, _ in held), key=lambda w: self._wait(w, resource))
                actions.append(self._pressure(worst, resource, evicts=bool(lasting)))
        return Blame(
            now_s, self._baselines, since_s, trial, self._disks, self._sufferers, tuple(actions)
        )

    def _wait(self, workload: Workload, resource: Resource) -> float:
        return self._view.harm.percent(workload, resource) or 0.0

    def _acquittals(self) -> list[Baseline]:
        found = (self._baselines.get((w.cgroup, "cpu")) for w in self._harmed["cpu"])
        return list(filter(None, found))

    def _renewed_baselines(self) -> dict[Key, Baseline]:
        view, baselines = self._view, {}
        for resource in RESOURCES:
            alone = self._is_left_alone(resource)
            for workload in view.online:
                key, percent = (workload.cgroup, resource), view.harm.percent(workload, resource)
                old = self._before.baselines.get(key)
                if alone and percent is not None:
                    baselines[key] = Baseline(view.now_s, percent)
                elif old and view.now_s - old.at_s < BASELINE_S[resource]:
                    baselines[key] = old
        return baselines

    def _is_left_alone(self, resource: Resource) -> bool:
        """False also where that is unknown."""
        offline, trial = self._offline, self._before.trial
        if resource == "memory":
            return not offline
        if resource == "io":
            uses = self._disk_uses(None)
            return len(uses) == len(offline) and sum(u.amount for u in uses) < LEAST_USE["io"]
        if trial and not trial.ended:
            return bool(self._cpu_uses) and self._millicores <= PAUSED_SHARE * trial.millicores
        return len(self._cpu_uses) == len(offline) and self._millicores < LEAST_USE["cpu"]

    def _is_suspect(self, workload: Workload, resource: Resource) -> bool:
        percent = self._wait(workload, resource)
        baseline = self._baselines.get((workload.cgroup, resource))
        if baseline and percent < 2 * baseline.percent:
            return False
        if resource == "cpu":  # It must hold a CPU for at least half of that wait.
            return self._millicores >= max(10 * percent / 2, LEAST_USE["cpu"])
        if resource == "memory":
            node, held = memory_load(self._view), sum(use.amount for use in self._memory_uses)
            return node is not None and 100 * held >= RELIEF_MARGIN_PERCENT * node.size
        # Whoever reads from a disk waits for it, so only a rise tells of a rival.
        own = self._moved(workload)
        rivals = sum(use.amount for use in self._disk_uses(workload))
        return baseline is not None and bool(own) and rivals >= max(own.total(), LEAST_USE["io"])

    def _is_guilty(self, workload: Workload, since_s: float, trial: Trial) -> bool:
        """For CPU, after a trial. A suspect that it has cleared does not get this far."""
        if trial.began_s < since_s:
            return False
        baseline = self._baselines.get((workload.cgroup, "cpu"))
        if baseline and baseline.at_s > trial.began_s:
            return True
        # The pause took no effect, as in a dry run. Then it goes by who else holds the CPUs.
        own = self._sufferers.rates.get(workload.cgroup)
        busy = self._cpu.busy
        return own is not None and busy is not None and self._millicores >= busy.used - own / 1000

    def _moved(self, workload: Workload) -> Counter[str]:
        """Bytes a second, by disk."""
        old, new = (each.get(workload.cgroup) for each in (self._before.disks, self._disks))
        if old is None or new is None or self._view.now_s <= self._from_s:
            return Counter()
        span_s = self._view.now_s - self._from_s
        return +Counter({disk: round((n - old.get(disk, 0)) / span_s) for disk, n in new.items()})

    def _disk_uses(self, beside: Workload | None) -> list[Use]:
        """Offline work's, on the disks that this workload uses, or on all."""
        shared = None if beside is None else self._moved(beside).keys()
        return [
            Use(w, sum(n for disk, n in self._moved(w).items() if shared is None or disk in shared))
            for w in self._offline
            if w.cgroup in self._disks and w.cgroup in self._before.disks
        ]

    def _pressure(self, workload: Workload, resource: Resource, *, evicts: bool) -> Pressure:
        baseline = self._baselines.get((workload.cgroup, resource))
        reason = (
            f"{workload.key} waits for {_WORDS[resource]} {self._wait(workload, resource):.0f}% "
            f"of the time, at or above {self._settings.wait_threshold:g}%"
        )
        if baseline:
            reason += f", and {baseline.percent:.0f}% without offline work"
        uses = {"cpu": self._cpu_uses, "memory": self._memory_uses}.get(resource)
        return Pressure(
            resource=resource,
            cause="harm",
            reason=reason,
            measured_s=self._view.now_s,
            need=None if evicts else 0,
            uses=self._disk_uses(workload) if uses is None else uses,
        )
