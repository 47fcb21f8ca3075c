"""The node's use, split into what must be protected and offline work that is outside the offer.

Online workloads, the system and CPUs set aside must be protected. What batch requests cover is in
neither part, since the scheduler has already taken that from the offer.
"""

from collections.abc import Iterator
from typing import NamedTuple

from policies.api.view import NodeView
from policies.api.workload import Workload, parent_of
from policies.readings.memory import MEMORY_USE, hot_cache_bytes
from policies.readings.metering import (
    Load,
    Meter,
    cpu_load,
    memory_load,
    millicores_since,
    read_meter,
)
from policies.readings.pressure import CPUSET_CPUS
from policies.readings.usage import CPU_USED_US, NODE_CPU, NodeCpu

# The node and its cgroups are counted apart, so offline use may pass the node's by a little.
TOLERANCE = 0.1


class Split(NamedTuple):
    protected: Load
    offline: int

    @property
    def offline_percent(self) -> float:
        return min(100 * self.offline / self.protected.size, 100 - self.protected.percent)


class CpuSample(NamedTuple):
    node: NodeCpu | None
    offline: Meter
    tiers: Meter
    """The `besteffort` cgroups. Unlike a batch pod's, their counters outlive it."""
    tier_mates: Meter
    """The pods in those that are not known to be offline."""
    busy: Load | None = None
    """Use by all but offline work."""

    @property
    def at_s(self) -> float:
        return self.offline.at_s


def sample_cpu(view: NodeView, earlier: CpuSample | None) -> CpuSample:
    tiers, offline = view.context.best_effort, {workload.cgroup for workload in view.offline}
    mates = (group for groups in tiers.values() for group in groups if group not in offline)
    sample = CpuSample(
        view.readings.measure(NODE_CPU),
        read_meter(view, CPU_USED_US, offline, earlier.offline if earlier else None),
        read_meter(view, CPU_USED_US, tiers, earlier.tiers if earlier else None),
        read_meter(view, CPU_USED_US, mates, earlier.tier_mates if earlier else None),
    )
    total = cpu_load(earlier.node if earlier else None, sample.node)
    if earlier is None or total is None or sample.at_s <= earlier.at_s:
        return sample
    busy = _less(total, sum(millicores_since(sample.offline, earlier.offline).values()))
    if busy is None:
        return sample
    # A pod that ended took its counter with it.
    ended = _ended_in_tiers(sample, earlier)
    unseen = sum(
        rate / 1000
        for group, rate in earlier.offline.rates.items()
        if group not in sample.offline.counts and parent_of(group) not in ended
    )
    used = max(busy.used - round(sum(ended.values())), 0)
    if earlier.busy and unseen:
        # It used between nothing and its last rate, and the likeliest figure in that range is the
        # one that leaves everyone else's use unchanged.
        used = min(max(earlier.busy.used, used - round(unseen)), used)
    return sample._replace(busy=Load(used, busy.size))


def _ended_in_tiers(now: CpuSample, earlier: CpuSample) -> dict[str, float]:
    """What each tier used beyond its present pods, where that can only be offline pods' doing."""
    mates = now.tier_mates
    gone = earlier.tier_mates.counts.keys() - mates.rates.keys() - now.offline.counts.keys()
    if gone or None in mates.counts.values():
        return {}
    present = millicores_since(now.offline, earlier.offline)
    present |= millicores_since(mates, earlier.tier_mates)
    return {
        tier: max(rate / 1000 - sum(n for g, n in present.items() if g.startswith(f"{tier}/")), 0)
        for tier, rate in now.tiers.rates.items()
    }


class Pinned(NamedTuple):
    """CPUs that the kubelet's static policy has given to one container, and that it leaves idle."""

    meter: Meter
    online_millicores: int
    offline_millicores: int


def sample_pinned(view: NodeView, earlier: Pinned | None) -> Pinned:
    exclusive = list(exclusive_cpus(view))
    groups = (group for _, group, _ in exclusive)
    meter = read_meter(view, CPU_USED_US, groups, earlier.meter if earlier else None)
    idle = {False: 0.0, True: 0.0}
    for workload, group, cpus in exclusive:
        idle[workload.offline] += max(len(cpus) * 1000 - meter.rates.get(group, 0) / 1000, 0)
    return Pinned(meter, round(idle[False]), round(idle[True]))


def split_cpu(view: NodeView, sample: CpuSample, pinned: Pinned) -> Split | None:
    """Batch pods may burst past their requests at no cost to the offer: they yield at once."""
    if sample.busy is None:
        return None
    used, size = sample.busy
    others = (w.cgroup for w in view.offline if not w.requests.get(view.context.names.cpu))
    offline = round(sum(sample.offline.rates.get(group, 0) for group in others) / 1000)
    protected = Load(min(used + pinned.online_millicores, size), size)
    return Split(protected, offline + pinned.offline_millicores)


def split_memory(view: NodeView) -> Split | None:
    """An offline pod that cannot be read counts as protected, which errs towards lending less."""
    total, name = memory_load(view), view.context.names.memory
    uses = ((w, view.readings.measure(MEMORY_USE, w.cgroup)) for w in view.offline)
    held = {workload: use.held for workload, use in uses if use}
    protected = total and _less(total, sum(held.values()))
    if protected is None:
        return None
    hot = hot_cache_bytes(view, (workload.cgroup for workload in held))
    protected = Load(min(protected.used + hot, protected.size), protected.size)
    return Split(protected, sum(max(n - int(w.requests.get(name, 0)), 0) for w, n in held.items()))


def _less(total: Load, offline: float) -> Load | None:
    if offline > total.used + TOLERANCE * total.size:
        return None
    return Load(max(total.used - round(offline), 0), total.size)


def exclusive_cpus(view: NodeView) -> Iterator[tuple[Workload, str, tuple[int, ...]]]:
    """Each container that has CPUs of its own, and those."""
    node = view.readings.measure(NODE_CPU)
    for workload in view.workloads if node else ():
        for container in workload.containers if workload.qos == "Guaranteed" else ():
            cpus = container.requests.get("cpu", 0)
            whole = node and cpus == int(cpus) and 0 < cpus < node.cpus
            group = container.cgroup
            own = view.readings.measure(CPUSET_CPUS, group) if group and whole else None
            if group and own and len(own) == cpus:
                yield workload, group, own
