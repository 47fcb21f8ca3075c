"""Performance counters of many cgroups at once, within the limit on open files."""

import errno
import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from agent.kernel.node import Node
from agent.kernel.sensors import reads
from cgroupfs.files import Directory
from host import perf, procstat
from policies.readings.perf import CYCLES, MISSES, OBSTACLES, Obstacle, Ratio, Window

Pair = tuple[perf.Event, perf.Event]

# Pairs, not one group of four: a group that is wider than the free counters never runs.
MISS_PAIRS = ((perf.CACHE_MISSES, perf.CACHE_REFERENCES), (perf.LLC_LOAD_MISSES, perf.LLC_LOADS))
CYCLE_PAIRS = ((perf.CYCLES, perf.INSTRUCTIONS),)

MAX_FILES = 65536  # Each counter holds over a kilobyte of kernel memory.
RESERVED_FILES = 512  # For the rest of the agent.
ABANDONED_S = 60  # Longer than any policy's interval.
REPROBE_S = 60


@dataclass(frozen=True)
class _Counted:
    opened_for: tuple[str | None, tuple[int, ...]]
    """The cgroup's identity, and the CPUs."""
    meters: Future[list[perf.Meter]]


def _open(path: str, pairs: Sequence[Pair], cpus: Sequence[int]) -> list[perf.Meter]:
    meters = []
    with ExitStack() as on_failure:
        for pair in pairs:
            meters.append(perf.Meter(path, pair, cpus))
            on_failure.callback(meters[-1].close)
        on_failure.pop_all()
    return meters


def _close(meters: Future[list[perf.Meter]]) -> None:
    for meter in () if meters.exception() else meters.result():
        meter.close()


class _Pool:
    """The open counters of one sensor. Opening interrupts every CPU, so a thread does it."""

    def __init__(self, node: Node, executor: Executor, pairs: Sequence[Pair], share: float) -> None:
        self._node = node
        self._executor = executor
        self._pairs = pairs
        self._share = share
        self._usable: list[Pair] = []
        self._obstacles: tuple[Obstacle, ...] = ()
        self._probe_at_s = 0.0
        self._asked_at_s = 0.0
        self._counted: dict[str, _Counted] = {}

    def obstacles(self) -> tuple[Obstacle, ...]:
        if not self._usable and time.monotonic() >= self._probe_at_s:
            cpus = self._cpus()
            self._probe_at_s = time.monotonic() + REPROBE_S
            self._obstacles = self._probe(cpus[:1])
        return self._obstacles

    def count(self, groups: Sequence[str]) -> Window:
        self._asked_at_s = time.monotonic()
        if not groups or self.obstacles():
            self._keep_only(set())
            return Window()
        cpus, limit = self._cpus(), perf.raise_file_limit(MAX_FILES)
        files_each = len(cpus) * 2 * len(self._usable)
        room = max(int((min(limit, MAX_FILES) - RESERVED_FILES) * self._share), 0) // files_each
        # Those being counted stay, or two cgroups could swap places for ever and neither be read.
        ranked = sorted(groups, key=lambda group: group not in self._counted)
        self._keep_only(set(ranked[:room]))
        remedy = "; raise the agent's hard limit on open files" if limit < MAX_FILES else ""
        crowded = f"each workload takes {files_each} open files, so only {room} fit{remedy}"
        ratios, faults = {}, dict.fromkeys(ranked[room:], crowded)
        for group in ranked[:room]:
            try:
                if found := self._read(group, cpus):
                    ratios[group] = found
            except OSError as error:
                faults[group] = f"perf_event_open: {error}"
        return Window(ratios, faults)

    def close_if_abandoned(self) -> None:
        if self._counted and time.monotonic() - self._asked_at_s > ABANDONED_S:
            self._keep_only(set())

    def _read(self, group: str, cpus: tuple[int, ...]) -> tuple[Ratio, ...]:
        directory, old = self._directory(group), self._counted.get(group)
        wanted = (directory.identity(), cpus)
        if old is None or old.opened_for != wanted:
            self._reopen(group, wanted)
            return ()
        if not old.meters.done():
            return ()
        try:
            counts = [meter.read() for meter in old.meters.result()]
        except OSError:
            self._reopen(group, wanted)
            raise
        known = tuple(Ratio(*pair) for pair in counts if pair is not None)
        return known if len(known) == len(counts) else ()

    def _reopen(self, group: str, wanted: tuple[str | None, tuple[int, ...]]) -> None:
        if group in self._counted:
            self._executor.submit(_close, self._counted[group].meters)
        meters = self._executor.submit(_open, self._directory(group).path, self._usable, wanted[1])
        self._counted[group] = _Counted(wanted, meters)

    def _keep_only(self, groups: set[str]) -> None:
        for group in self._counted.keys() - groups:
            self._executor.submit(_close, self._counted.pop(group).meters)

    def _directory(self, group: str) -> Directory:
        return self._node.tree.directory("perf_event", group)

    def _cpus(self) -> tuple[int, ...]:
        listing = Directory(f"{self._node.sys_root}/devices/system/cpu").read("online")
        return procstat.parse_cpu_list(listing)

    def _probe(self, cpus: Sequence[int]) -> tuple[Obstacle, ...]:
        try:
            # Every kernel has this event, so a failure here is not the hardware's.
            root = self._directory("").path
            perf.Meter(root, [perf.CPU_CLOCK_NS], cpus).close()
        except OSError as error:
            return (_refusal(error),)
        for pair in self._pairs:
            try:
                perf.Meter(root, pair, cpus).close()
            except OSError:
                continue  # AMD has no last-level load events, and on Arm they are optional.
            self._usable.append(pair)
        absent = Obstacle(
            "this machine has no hardware performance counters",
            "run on bare metal, or give the virtual machine a PMU",
        )
        return () if self._usable else (absent,)


def _refusal(error: OSError) -> Obstacle:
    if error.errno in (errno.EACCES, errno.EPERM):
        return Obstacle(
            f"perf_event_open is refused: {error.strerror}",
            "grant CAP_PERFMON, by the chart's value `cache` or a systemd drop-in with "
            "CapabilityBoundingSet=CAP_PERFMON; it takes CAP_SYS_ADMIN before Linux 5.8, and "
            "may where kernel.perf_event_paranoid is above 2",
        )
    return Obstacle(
        f"perf_event_open cannot count cgroups here: {error.strerror}",
        "use a kernel with CONFIG_CGROUP_PERF, with the perf_event controller or the unified "
        "hierarchy mounted under agent.cgroupRoot",
    )


class PerfSensors:
    def __init__(self, node: Node) -> None:
        # One thread, so that counters are closed before those that replace them are opened.
        executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="perf")
        self._pools = {
            "misses": _Pool(node, executor, MISS_PAIRS, 2 / 3),
            "cycles": _Pool(node, executor, CYCLE_PAIRS, 1 / 3),
        }

    def begin_pass(self) -> None:
        for pool in self._pools.values():
            pool.close_if_abandoned()

    @reads(OBSTACLES)
    def obstacles(self, place: str) -> tuple[Obstacle, ...]:
        return self._pools[place].obstacles()

    @reads(MISSES)
    def misses(self, place: str) -> Window:
        return self._pools["misses"].count(_lines(place))

    @reads(CYCLES)
    def cycles(self, place: str) -> Window:
        return self._pools["cycles"].count(_lines(place))


def _lines(place: str) -> list[str]:
    return place.split("\n") if place else []
