"""With no journal: which values are an earlier agent's, and what the kubelet would have there.

Each rule needs a value that this agent could have written, since a first start has no journal
either. Every original gives online work as much as its spec, or more. A batch limit that the
runtime has set through NRI looks like one that the agent wrote, and counts as the agent's here.
"""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from cgroupfs import blockio
from cgroupfs import knobs as k
from cgroupfs.knobs import Knob, Target
from cgroupfs.spelling import (
    DEFAULT_SHARES,
    IDLE,
    LOST,
    MIN_SHARES,
    UNLIMITED,
    Value,
    millicores_to_shares,
    shares_to_weight,
    weight_to_shares,
)
from policies.api.view import NodeView
from policies.api.workload import Container, Workload, ancestors, of_class, requested_shares
from policies.cache import knobs as cache
from policies.cpu.quota_turbo import ANNOTATION as TURBO
from policies.guard.knobs import FROZEN
from policies.lending.container_limits import with_native
from policies.memory.memory_protection import ANNOTATION as MEMORY_RATIOS
from policies.network import knobs as net
from policies.network.coverage import own_queues
from policies.preemption import knobs as marks
from policies.preemption.knobs import is_signed
from policies.preemption.own_share import POD_SHARES, PROTECTED_BYTES
from policies.preemption.throttling import LONG_PERIOD_US, OWN_PERIODS
from policies.preemption.tier_weights import AMPLE_SHARES
from policies.readings.declared import declared_limits
from policies.readings.protected_use import exclusive_cpus
from policies.readings.usage import NODE_MEMORY

Originals = Iterator[tuple[Target, Value]]

PERIOD_US = 100_000
UNTOUCHED: dict[Knob, Value] = {
    **dict.fromkeys(blockio.LIMITS, UNLIMITED),
    blockio.IO_WEIGHT: 100,
    cache.CACHE_MEMBERS: cache.IN_DEFAULT_GROUP,
    **dict.fromkeys((net.LOW_RATE, net.BORROWED, net.SHAPED, net.POD_HOOK, net.CLASS_ID), 0),
}
"""For knobs that no spec speaks of. They count as ours if they hold just what a feature wants."""
UNTOUCHED_NODE: dict[Knob, Value] = {
    **dict.fromkeys((marks.MEMCG_QOS_ENABLE, marks.PRIO_LOAD_BALANCE), 0),
    blockio.COST_MODEL: blockio.AUTO,
    blockio.COST_QOS: f"enable=0 {blockio.AUTO}",
    cache.CACHE_GROUP: cache.ABSENT,
}
"""The same, but an operator may have set these, so only beside other leftovers."""

ENDS_WITH_ITS_UNIT = {marks.CPU_GROUP}
"""Ours cannot be told from systemd's, and systemd removes either."""

_MARKS: dict[Knob, tuple[tuple[Value, ...], Value]] = {  # Our values, and the original.
    k.CPU_QOS_LEVEL: ((-1,), 0),
    k.MEMORY_QOS_LEVEL: ((-1,), 0),
    FROZEN: ((1,), 0),
    marks.TIME_SLICE: ((marks.SHORT_SLICE, "mixed"), marks.DEFAULT_SLICE),
    k.CPU_PERIOD_US: ((LONG_PERIOD_US,), PERIOD_US),
}


def of_workload(view: NodeView, workload: Workload) -> Originals:
    yield from _marks(view, workload) if workload.offline else ()
    if workload.kind == "pod":
        yield from _weights(view, workload)
        yield from _limits(view, workload)
        yield from _protection(view, workload)
        yield from _oom_scores(view, workload)
        yield from _cpusets(view, workload, guess=False) if workload.offline else ()
        yield from _own_queues(view, workload) if workload.offline else ()
    elif workload.offline:
        if workload.offline_parent and _value(view, k.CPU_WEIGHT, workload.parent) == IDLE:
            yield Target(k.CPU_WEIGHT, workload.parent), MIN_SHARES  # As the slice's file has it.
        if _value(view, k.CPU_WEIGHT, workload.cgroup) == IDLE:
            yield Target(k.CPU_WEIGHT, workload.cgroup), LOST
        for group in workload.subtree:  # A unit may ask for either, but hardly for both.
            idle = _value(view, marks.THREAD_POLICY, group) == marks.ALL_IDLE
            if idle and _value(view, marks.OOM_SCORE_ADJ, group) == marks.OOM_FIRST:
                yield Target(marks.THREAD_POLICY, group), LOST
        yield from _bounds(view, workload.cgroup, LOST)
        throttled = _value(view, k.MEMORY_HIGH, workload.cgroup) not in (None, UNLIMITED)
        if throttled and "dynMemory" in view.features:
            yield Target(k.MEMORY_HIGH, workload.cgroup), LOST


def within_batch_limits(view: NodeView, pod: Workload) -> Workload:
    """As if its batch limits were ordinary ones, so that no original is above them."""

    def limited(container: Container) -> Container:
        _, millicores, size = with_native(container.requests, container.limits, view.context.names)
        ordinary = {"cpu": Fraction(millicores, 1000), "memory": Fraction(size)}
        return replace(container, limits={**container.limits, **ordinary})

    return replace(pod, containers=tuple(map(limited, pod.containers)))


def of_unknown_pod(view: NodeView, pod: Workload) -> Originals:
    """Only its cgroups are known, so only what no kubelet writes can be told."""
    yield from ((target, LOST) for target, _ in _marks(view, pod))
    if _value(view, k.CPU_WEIGHT, pod.cgroup) == IDLE:
        yield Target(k.CPU_WEIGHT, pod.cgroup), LOST
    for knob in (k.CPU_QUOTA_US, k.MEMORY_MAX) if pod.qos == "BestEffort" else ():
        if _value(view, knob, pod.cgroup) not in (None, UNLIMITED):
            yield Target(knob, pod.cgroup), LOST


def of_parents(view: NodeView) -> Originals:
    offline = {*view.context.best_effort, *(w.parent for w in view.offline if w.offline_parent)}
    for group in offline:
        yield from _bounds(view, group, UNLIMITED)
    asking = (pod for pod in view.annotated(MEMORY_RATIOS) if not _kubelet_protects(view))
    shared = {group for pod in asking for group in ancestors(pod.cgroup)}
    tiers = {pod.parent for pod in view.workloads if pod.qos} | view.context.best_effort.keys()
    for group in tiers.union(*map(ancestors, tiers)):
        if group in shared or is_signed(_value(view, k.MEMORY_LOW, group)):
            yield Target(k.MEMORY_LOW, group), 0
        if group in shared or _value(view, k.MEMORY_MIN, group) == PROTECTED_BYTES:
            yield Target(k.MEMORY_MIN, group), 0


def if_an_agent_was_here(view: NodeView) -> Originals:
    """These values may well be someone else's."""
    burstable = of_class(view.workloads, "Burstable")
    for tier in {pod.parent for pod in burstable}:  # The kubelet sets them anew within a minute.
        yield Target(k.CPU_WEIGHT, tier), max(requested_shares(burstable), MIN_SHARES)
    for tier in view.context.best_effort:
        yield Target(k.CPU_WEIGHT, tier), MIN_SHARES
    half_undone = (DEFAULT_SHARES, weight_to_shares(100))  # What leaving cpu.idle sets.
    for pod in view.offline:
        if pod.qos and _value(view, k.CPU_WEIGHT, pod.cgroup) in half_undone:
            yield Target(k.CPU_WEIGHT, pod.cgroup), _shares(pod)
        yield from _cpusets(view, pod, guess=True) if pod.qos else ()
    kubelet_protects = _kubelet_protects(view)
    for pod in (each for each in view.online if each.qos):
        yield from _shifted_scores(view, pod, zero=True)
        ours = (is_signed(_value(view, k.MEMORY_LOW, group)) for group in ancestors(pod.cgroup))
        if not kubelet_protects or any(ours):
            yield from ((target, 0) for target in _requests_protected(view, pod))


def _bounds(view: NodeView, group: str, original: Value) -> Originals:
    if is_signed(_value(view, k.MEMORY_MAX, group)):
        yield Target(k.MEMORY_MAX, group), original
    if is_signed(_value(view, k.MEMORY_HIGH, group)):
        yield from _throttle(view, group, original)


def _value(view: NodeView, knob: Knob, group: str) -> Value | None:
    return view.readings.value(Target(knob, group)) if view.has(knob, group) else None


def _marks(view: NodeView, workload: Workload) -> Originals:
    for group in workload.subtree:
        for knob, (ours, original) in _MARKS.items():
            if _value(view, knob, group) in ours:
                yield Target(knob, group), original


def _shares(of: Workload | Container) -> int:
    return millicores_to_shares(int(of.requests.get("cpu", 0) * 1000))


def _as_read(shares: int) -> tuple[int, int]:
    """On v1, and on v2."""
    return shares, weight_to_shares(shares_to_weight(shares))


def _weights(view: NodeView, pod: Workload) -> Originals:
    found, batch_cpu = _value(view, k.CPU_WEIGHT, pod.cgroup), view.context.names.cpu
    ample = AMPLE_SHARES[view.cgroup_versions.get("cpu", 1)]
    lowered = found == IDLE or (pod.offline and found == MIN_SHARES)
    raised = pod.qos == "BestEffort" and found in _as_read(ample)
    boosted = pod.is_agent and found in _as_read(POD_SHARES)
    if lowered or raised or boosted or pod.requests.get(batch_cpu):
        yield Target(k.CPU_WEIGHT, pod.cgroup), _shares(pod)
    for each in pod.containers:
        if each.cgroup and each.requests.get(batch_cpu):
            yield Target(k.CPU_WEIGHT, each.cgroup), _shares(each)


def _limits(view: NodeView, pod: Workload) -> Originals:
    asks = not pod.annotations.keys().isdisjoint(OWN_PERIODS)
    for group, cpus in declared_limits(pod, "cpu") if pod.offline or asks else ():
        yield from _quota(view, pod, group, cpus)
        yield from [(Target(k.CPU_BURST_US, group), 0)] if asks else ()
    named = {group for group, _ in declared_limits(pod, "cpu")}
    for group in pod.descendants if pod.offline else ():
        # A container that the status does not name yet. Its quota must go back with its period.
        if group not in named and _value(view, k.CPU_PERIOD_US, group) == LONG_PERIOD_US:
            found = _value(view, k.CPU_QUOTA_US, group)
            if isinstance(found, int) and found != UNLIMITED:
                short_us = max(found * PERIOD_US // LONG_PERIOD_US, k.MIN_QUOTA_US)
                yield Target(k.CPU_QUOTA_US, group), short_us
    for group, size in declared_limits(pod, "memory") if pod.offline else ():
        for knob in (k.MEMORY_MAX, k.MEMORY_AND_SWAP_MAX):
            found = _value(view, knob, group)
            if isinstance(found, int) and found < (size or UNLIMITED):
                yield Target(knob, group), int(size) or UNLIMITED
    yield from _throttle(view, pod.cgroup) if pod.offline else ()
    for each in pod.containers if MEMORY_RATIOS in pod.annotations else ():
        yield from [(Target(k.MEMORY_HIGH, each.cgroup), UNLIMITED)] if each.cgroup else ()


def _quota(view: NodeView, pod: Workload, group: str, cpus: Fraction) -> Originals:
    found, period_us = (_value(view, knob, group) for knob in (k.CPU_QUOTA_US, k.CPU_PERIOD_US))
    if not (isinstance(found, int) and isinstance(period_us, int)) or found == UNLIMITED:
        return
    if period_us == LONG_PERIOD_US:
        found, period_us = found * PERIOD_US // period_us, PERIOD_US
    spec = max(int(cpus * period_us), k.MIN_QUOTA_US) if cpus else UNLIMITED
    # systemd rounds a quota up to a percent of a CPU.
    raised = TURBO in pod.annotations and found > spec + period_us // 100
    capped = pod.offline and found < spec
    yield Target(k.CPU_QUOTA_US, group), spec if raised or capped else found


def _throttle(view: NodeView, group: str, original: Value = UNLIMITED) -> Originals:
    yield Target(k.MEMORY_HIGH, group), original
    # Its value for off differs between kernels. The kubelet's own cgroup has never been given one.
    if (off := _value(view, k.MEMORY_ASYNC_RATIO, group.partition("/")[0])) is not None:
        yield Target(k.MEMORY_ASYNC_RATIO, group), off


def _protection(view: NodeView, pod: Workload) -> Originals:
    if MEMORY_RATIOS in pod.annotations:
        knobs = (k.MEMORY_LOW,) if _kubelet_protects(view) else (k.MEMORY_LOW, k.MEMORY_MIN)
        yield from ((Target(knob, group), 0) for knob in knobs for group in pod.subtree)
    for group in pod.subtree if pod.is_agent else ():
        if _value(view, k.MEMORY_MIN, group) == PROTECTED_BYTES:
            yield Target(k.MEMORY_MIN, group), 0


def _requests_protected(view: NodeView, pod: Workload) -> Iterator[Target]:
    owners: dict[str, Workload | Container] = dict.fromkeys((pod.cgroup, *pod.sandbox), pod)
    owners |= {
        group: each for each in pod.containers if each.cgroup for group in pod.levels(each.cgroup)
    }
    for group, owner in owners.items():
        found = _value(view, k.MEMORY_LOW, group)
        if isinstance(found, int) and 0 <= owner.requests.get("memory", 0) - found < 2**16:
            yield Target(k.MEMORY_LOW, group)


def _kubelet_protects(view: NodeView) -> bool:
    """Its MemoryQoS may write the very values that we do, to memory.min or to memory.low."""
    plain = [w for w in view.online if w.qos and not (w.is_agent or MEMORY_RATIOS in w.annotations)]
    if any(_value(view, k.MEMORY_MIN, pod.cgroup) for pod in plain):
        return True
    above = () if view.annotated(MEMORY_RATIOS) else {g for w in plain for g in ancestors(w.cgroup)}
    sizes = (_value(view, k.MEMORY_LOW, group) for group in above)
    return any(size and not is_signed(size) for size in sizes)


def _oom_scores(view: NodeView, pod: Workload) -> Originals:
    yield from () if pod.offline else _shifted_scores(view, pod, zero=False)
    for each in pod.containers if pod.offline else ():
        score = _kubelets_score(view, pod, each)
        for group in pod.within(each.cgroup) if each.cgroup else ():
            if _value(view, marks.OOM_SCORE_ADJ, group) == marks.OOM_FIRST != score:
                yield Target(marks.OOM_SCORE_ADJ, group), LOST if score is None else str(score)


def _shifted_scores(view: NodeView, pod: Workload, *, zero: bool) -> Originals:
    """`zero`: count 0 too, which a process may have chosen. A sidecar may have another's score."""
    scores = {_kubelets_score(view, pod, each) for each in pod.containers}
    for group in pod.descendants if pod.qos != "Guaranteed" else ():
        found = _value(view, marks.OOM_SCORE_SHIFT, group)
        if not isinstance(found, int) or not (found or zero):
            continue
        unknown = None in scores and found + marks.SHIFT in range(3, 1000)
        if unknown or found + marks.SHIFT in scores:
            yield Target(marks.OOM_SCORE_SHIFT, group), found + marks.SHIFT


def _kubelets_score(view: NodeView, pod: Workload, container: Container) -> int | None:
    if pod.qos != "Burstable":
        return marks.OOM_FIRST if pod.qos == "BestEffort" else -997
    memory, told = (
        view.readings.measure(NODE_MEMORY),
        view.node and view.node.capacity.get("memory"),
    )
    if not (capacity := memory.total_bytes + memory.huge_page_bytes if memory else told):
        return None
    return min(max(1000 - 1000 * container.requests.get("memory", 0) // capacity, 3), 999)


def _own_queues(view: NodeView, pod: Workload) -> Originals:
    """Their handle marks them as ours, whatever their rates."""
    for queue in own_queues(view, pod) if "preemption.net" in view.features else ():
        yield Target(net.POD_LOW_RATE, *queue), net.NONE


def _cpusets(view: NodeView, pod: Workload, *, guess: bool) -> Originals:
    """The kubelet may keep CPUs for the system, so an online container tells its shared pool.

    `guess`: where there is none, take all that no container has for itself.
    """
    everything = _value(view, k.CPUS, pod.parent)
    if "guard" not in view.features or not isinstance(everything, int):
        return
    exclusive = {group: cpus for _, group, cpus in exclusive_cpus(view)}
    given = sum(1 << cpu for cpu in {cpu for cpus in exclusive.values() for cpu in cpus})
    sharing = (g for w in view.online if w.qos for g in w.work_groups if g not in exclusive)
    shared = next((_value(view, k.CPUS, g) for g in sharing), guess and everything & ~given)
    pools = {pod.cgroup: everything}
    if shared and isinstance(shared, int) and view.cgroup_versions.get("cpuset") == 1:
        tops = (top for top in pod.work_groups if top not in exclusive)
        pools |= {group: shared for top in tops for group in pod.within(top)}
    for group, pool in pools.items():
        found = _value(view, k.CPUS, group)
        if isinstance(found, int) and not found & ~pool:
            yield Target(k.CPUS, group), pool
