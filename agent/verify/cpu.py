"""Proofs for the CPU. Busy processes share one CPU, and together get a quarter of it at most."""

import os
from collections.abc import Iterator
from functools import partial

from agent.verify import workers
from agent.verify.api import Bench, Check, verdict
from cgroupfs.knobs import CPU_BURST_US, CPU_PERIOD_US, CPU_QUOTA_US, CPU_WEIGHT, CPUS
from policies.api.workload import Workload, parent_of
from policies.guard.knobs import FROZEN
from policies.preemption import effects
from policies.preemption.cpu import CpuPriority
from policies.readings.pressure import HAS_PSI
from policies.readings.usage import CPU_USED_US, NODE_CPU
from policies.readings.waits import Waits, measure_waits

PERIOD_US, QUOTA_US = 20_000, 5_000
ENOUGH_S, PATIENCE_S = 0.25, 5  # Of CPU time for one measurement, and of waiting for that.
YIELDS_PERCENT = 10
NICE = 10  # Without cpu cgroups. Any nicer, and SCHED_IDLE would be little below it.


def prove_priority(bench: Bench) -> Iterator[Check]:
    """The real policy marks work that already runs."""
    (online, offline), pids = _rivals(bench)
    before = _shares(pids)
    policy = CpuPriority(bench.config.preemption)
    knobs = set[str]()
    for _ in range(2):  # Threads are looked at after their cgroup has been marked.
        knobs |= bench.apply(policy.decide(bench.view(online, offline), None).wants)
    if why := effects.of_threads(bench.view(online, offline), offline):
        yield Check("thread policy", "failed", why)
    after = _shares(pids)
    if before is None or after is None:
        yield Check("CPU priority", "skipped", "the node is too busy to spare the time to measure")
        return
    detail = (
        f"with {', '.join(sorted(knobs)) or 'no mark'}, offline work's share of a contended CPU "
        f"went from {before:.0f}% to {after:.1f}%"
    )
    yield verdict(
        "CPU priority",
        after <= YIELDS_PERCENT,
        detail,
        unmarked_percent=round(before, 1),
        marked_percent=round(after, 1),
    )


def prove_quota(bench: Bench) -> Iterator[Check]:
    group = _limited(bench, "limited")
    pid = bench.start(group, workers.spin)
    percent, most = 100 * workers.use_over(pid, 1), 100 * QUOTA_US / PERIOD_US
    detail = f"a busy process with a quota of {most:.0f}% of a CPU used {percent:.0f}%"
    yield verdict("CPU quota", 0 < percent <= 1.3 * most, detail, used_percent=round(percent, 1))


def prove_burst(bench: Bench) -> Iterator[Check]:
    bench.set(CPU_BURST_US, _limited(bench, "bursting"), QUOTA_US)
    yield Check("CPU burst", "passed", "the kernel takes a burst")


def prove_pause(bench: Bench) -> Iterator[Check]:
    if not bench.scratch.offers("freezer"):
        yield Check("pause", "skipped", "there is no freezer, so the guard pauses with a quota")
        return
    group = _limited(bench, "paused", "freezer")
    pid = bench.start(group, workers.spin)
    bench.set(FROZEN, group, 1)
    try:
        workers.use_over(pid, 0.2)
        frozen = workers.use_over(pid, 0.3)
    finally:  # On v1 a frozen process cannot be killed.
        bench.set(FROZEN, group, 0)
    thawed = workers.use_over(pid, 0.5)
    detail = f"a busy process used {frozen:.0%} of a CPU while frozen, and {thawed:.0%} afterwards"
    yield verdict("pause", frozen == 0 < thawed, detail)


def prove_narrowing(bench: Bench) -> Iterator[Check]:
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2 or not bench.scratch.offers("cpuset"):
        lack = "only one CPU" if len(cpus) < 2 else "no cpuset controller"
        yield Check("narrowing", "skipped", f"there is {lack}, so the guard only pauses")
        return
    group = bench.group("narrowed", "cpuset")
    pid = bench.start(group)
    bench.set(CPUS, group, 1 << max(cpus))
    left = os.sched_getaffinity(pid)
    detail = f"a running process went from {len(cpus)} CPUs to {len(left)}"
    yield verdict("narrowing", left == {max(cpus)}, detail)


def prove_readings(bench: Bench) -> Iterator[Check]:
    """Two rivals must show both use and a wait."""
    rivals, pids = _rivals(bench, limited=False)
    group, first = rivals[0].cgroup, bench.view(*rivals)
    used_us, waits = (
        first.readings.measure(CPU_USED_US, group),
        measure_waits(first, rivals, Waits()),
    )
    workers.use_over(pids[0], 0.6)
    second = bench.view(*rivals)
    now_us = second.readings.measure(CPU_USED_US, group)
    counted = (now_us or 0) > (used_us or 0) and second.readings.measure(NODE_CPU) is not None
    detail = f"a busy cgroup's CPU time is {'counted' if counted else 'not counted'}"
    yield verdict("CPU use", counted, detail, "mount the cpuacct controller, and /proc")
    wait = measure_waits(second, rivals, waits).found.get(group, {}).get("cpu")
    source = "pressure files" if second.readings.measure(HAS_PSI) else "run-queue times"
    detail = f"{source} show that a process beside a rival waits {wait.percent if wait else 0:.0f}%"
    yield verdict("CPU wait", bool(wait and wait.percent > 10), detail, "boot with psi=1")


def _limited(bench: Bench, name: str, *controllers: str) -> str:
    group = bench.group(name, "cpu", *controllers)
    bench.set(CPU_PERIOD_US, group, PERIOD_US)
    bench.set(CPU_QUOTA_US, group, QUOTA_US)
    return group


def _rivals(bench: Bench, *, limited: bool = True) -> tuple[list[Workload], list[int]]:
    """An online workload and an offline one, each busy. Unlimited, they weigh next to nothing."""
    controllers = [name for name in ("cpu", "cpuacct") if bench.scratch.offers(name)]
    parent = bench.group("rivals", *controllers)
    if bench.view().has(CPU_QUOTA_US, parent) and limited:
        _limited(bench, "rivals", *controllers)
    elif bench.view().has(CPU_WEIGHT, parent):
        bench.set(CPU_WEIGHT, parent_of(parent), 200)
    rivals, pids = [], []
    for name in ("online", "offline"):
        group = bench.group(f"rivals/{name}", *controllers)
        task = partial(workers.spin_on_last_cpu, nice=0 if "cpu" in controllers else NICE)
        pids.append(bench.start(group, task))
        rivals.append(bench.workload(group, offline=name == "offline"))
    return rivals, pids


def _shares(pids: list[int]) -> float | None:
    """The second process's, in percent. None: they hardly got to run."""
    used = workers.use_until(pids, ENOUGH_S, PATIENCE_S)
    return 100 * used[1] / sum(used) if sum(used) >= ENOUGH_S / 4 else None
