"""dynMemory: one memory budget for offline work, suppressed fast and recovered slowly."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cgroupfs.knobs import MEMORY_ASYNC_RATIO, MEMORY_HIGH, MEMORY_MAX, Target
from policies.api.budgets import ceiling, held, split, steady
from policies.api.policy import Decision, Policy, Problem, Support, Want
from policies.api.view import NodeView
from policies.memory.settings import DynMemory
from policies.readings.usage import NODE_MEMORY, WORKING_SET_BYTES, NodeMemory

INTERVAL_S = 1  # How often available memory is looked at.
TICK_S = 5  # How often the budget moves by Rubik's rule.
CALM_TICKS = 12
MAX_RESERVE_BYTES = 10 << 30
HEADROOM_BYTES = 64 << 20
ASYNC_RATIO = 80  # Background reclaim starts at this percent of memory.high.
REASON = "its share of the offline memory budget"


@dataclass(frozen=True)
class State:
    memory: NodeMemory
    budget_bytes: int
    calm_ticks: int = 0
    verdict: str = ""
    use: Mapping[str, int] = field(default_factory=dict)
    shares: Mapping[str, int] = field(default_factory=dict)
    blind: bool = False
    next_tick_s: float = 0.0


def reserve_bytes(memory: NodeMemory) -> int:
    return min(memory.total_bytes // 10, MAX_RESERVE_BYTES)


def advance(state: State) -> State:
    memory = state.memory
    total, reserve, budget = memory.total_bytes, reserve_bytes(memory), state.budget_bytes
    calm_ticks = 0
    if memory.available_bytes < reserve:
        budget, verdict = budget - total // 10, "falling: available memory is below the reserve"
    elif memory.available_bytes <= 2 * reserve:
        verdict = "holding: available memory is near the reserve"
    elif state.calm_ticks < CALM_TICKS:
        calm_ticks, verdict = state.calm_ticks + 1, "calm: it rises 1% a minute, up to 80%"
    else:
        budget, verdict = budget + total // 100, "calm: it rises 1% a minute, up to 80%"
    budget = min(max(budget, total * 3 // 10), total * 8 // 10)
    return replace(state, budget_bytes=budget, calm_ticks=calm_ticks, verdict=verdict)


def brake(state: State, use: Mapping[str, int]) -> State:
    """Under pressure offline work stops growing at once.

    The steps alone would take 25 s to get from 80% to the floor, most of it spent on a part of the
    budget that nobody uses.
    """
    holds = max(sum(use.values()), state.memory.total_bytes * 3 // 10)
    growing = any(size > state.use.get(group, size) for group, size in use.items())
    if not growing or holds >= state.budget_bytes:
        return state
    return replace(state, budget_bytes=holds, verdict="cut to what it holds: memory is short")


class Fssr(Policy[DynMemory, State]):
    interval_s = INTERVAL_S

    def probe(self, view: NodeView) -> Support:
        if view.supports(MEMORY_ASYNC_RATIO):
            return Support("native", "memory.high, with background reclaim")
        if view.supports(MEMORY_HIGH):
            return Support("native", "memory.high; offline work reclaims for itself")
        return Support("unavailable", "no cgroup has memory.high", "use cgroup v2, or openEuler")

    def step(self, view: NodeView, state: State | None) -> State | None:
        memory = view.readings.measure(NODE_MEMORY)
        if memory is None:
            return state and replace(state, blind=True)
        state = state or State(memory, _inherited(view, memory))
        short = memory.available_bytes < reserve_bytes(memory)
        if view.now_s < state.next_tick_s and not short:
            return state
        state = replace(state, memory=memory, blind=False)
        if view.now_s >= state.next_tick_s:
            state = replace(advance(state), next_tick_s=view.now_s + TICK_S - INTERVAL_S / 2)
        use = {}
        for group in _groups(view):
            measured = view.readings.measure(WORKING_SET_BYTES, group)
            use[group] = state.use.get(group, 0) if measured is None else measured
        state = replace(brake(state, use) if short else state, use=use)
        shares = steady(state.shares, _split(view, state), memory.total_bytes // 100)
        return replace(state, shares=shares)

    def is_news(self, before: State | None, after: State | None) -> bool:
        return after is not before

    def decide(self, view: NodeView, state: State | None) -> Decision:
        shares = state.shares if state else {}
        if state and shares.keys() != set(_groups(view)):
            shares = _split(view, state)
        wants, problems = [], []
        for workload in view.offline:
            group, target = workload.cgroup, Target(MEMORY_HIGH, workload.cgroup)
            if not view.has(MEMORY_HIGH, group):
                problems.append(Problem("its cgroup has no memory.high", workload))
                continue
            high = shares.get(group) or held(view, target)
            # At the pod's own limit, memory.high would turn a clean OOM kill into a stall.
            if high is not None and high < _own_limit(view, group):
                span = (0, state.memory.total_bytes if state else high)
                wants.append(Want(target, high, REASON, workload, span))
                if view.has(MEMORY_ASYNC_RATIO, group):
                    ratio = Target(MEMORY_ASYNC_RATIO, group)
                    wants.append(Want(ratio, ASYNC_RATIO, "reclaim before the cap", workload))
        if state is None or state.blind:
            problems.append(Problem("cannot read the node's memory from /proc/meminfo; holding"))
        if state is None:
            return Decision(wants, problems, "holding: node memory unknown")
        figures = {
            "available_bytes": state.memory.available_bytes,
            "reserve_bytes": reserve_bytes(state.memory),
            "offline_bytes": sum(state.use.values()),
            "budget_bytes": state.budget_bytes,
        }
        percent = round(100 * state.budget_bytes / state.memory.total_bytes)
        return Decision(wants, problems, f"budget {percent}% of memory; {state.verdict}", figures)


def _groups(view: NodeView) -> list[str]:
    return [workload.cgroup for workload in view.offline if view.has(MEMORY_HIGH, workload.cgroup)]


def _own_limit(view: NodeView, group: str) -> int:
    limit = view.readings.value(Target(MEMORY_MAX, group))
    high = ceiling(view, Target(MEMORY_HIGH, group))
    return min(limit, high) if isinstance(limit, int) else high


def _split(view: NodeView, state: State) -> dict[str, int]:
    groups = _groups(view)
    demands = {group: state.use.get(group, 0) * 5 // 4 + HEADROOM_BYTES for group in groups}
    return split(state.budget_bytes, demands, {group: _own_limit(view, group) for group in groups})


def _inherited(view: NodeView, memory: NodeMemory) -> int:
    """The budget that an earlier agent had reached, so that a restart does not undo a squeeze."""
    caps = {group: held(view, Target(MEMORY_HIGH, group)) for group in _groups(view)}
    start = memory.total_bytes * 8 // 10
    if not any(caps.values()):
        return start
    limits = (_own_limit(view, group) for group, cap in caps.items() if cap is None)
    uncapped = sum(limit for limit in limits if limit < start)
    return min(sum(filter(None, caps.values())) + uncapped, start)
