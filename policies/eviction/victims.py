"""Who is evicted: the fewest workloads that bring the relief that is needed."""

import math
from collections.abc import Collection, Sequence

from policies.api.actions import Pressure, Resource, Use
from policies.api.workload import Workload, is_spared
from policies.eviction.elastic import Role, cost, stand_ins

# A workload that uses less is not what anyone is short of.
LEAST_USE: dict[Resource, int] = {"cpu": 20, "memory": 16 << 20, "io": 64 << 10}
# If all candidates together free less than this part of the need, online work is the cause.
LEAST_SHARE = 0.1


def identity(workload: Workload) -> str:
    return workload.uid or workload.cgroup


def still_needed(pressure: Pressure, earlier: Sequence[Use], leaving: Collection[str]) -> int:
    """The need, less the relief that is on its way.

    A workload that is leaving, or has just left, counts with the larger of its last two readings:
    the node's figure and its own are not taken at the same instant.
    """
    present = {identity(use.workload) for use in pressure.uses}
    relief: dict[str, int] = {}
    for use in (*earlier, *pressure.uses):
        who = identity(use.workload)
        if who in leaving or who not in present:
            relief[who] = max(use.amount, relief.get(who, 0))
    coming = sum(relief.values())
    if pressure.need is None:
        return 0 if coming >= LEAST_USE[pressure.resource] else 1
    if pressure.enough is not None and coming >= pressure.enough:
        return 0  # Had they been quicker, there would be no pressure, and nobody else would go.
    return max(pressure.need - coming, 0)


def candidates(pressure: Pressure, excluded: Collection[str]) -> list[Use]:
    least = 0 if pressure.cause == "starvation" else LEAST_USE[pressure.resource]
    return [
        use
        for use in pressure.uses
        if use.amount >= least
        and not is_spared(use.workload)
        and (pressure.cause == "critical" or not use.workload.terminating)
        and identity(use.workload) not in excluded
    ]


def fewest(need: int, uses: Sequence[Use], enough: int | None = None) -> list[Use]:
    """Take victims in rank order until the need is met, then spare each that is not needed.

    However small a part of the need they free, they go if that is `enough`.
    """
    chosen, freed = [], 0
    for use in sorted(uses, key=_rank):
        if freed >= need:
            break
        chosen.append(use)
        freed += use.amount
    return [] if freed < min(need * LEAST_SHARE, enough or need) else _needed(need, chosen)


def choose(
    need: int, uses: Sequence[Use], enough: int | None = None, *, harm: bool = False
) -> list[Use]:
    """The fewest, each swapped for any that costs less.

    With `harm` there is no telling how much is needed, so a stand-in must use about as much.
    """
    ranked, chosen = sorted(uses, key=_rank), fewest(need, uses, enough)
    for victim in sorted(chosen, key=lambda use: cost(use, harm=harm), reverse=True):
        rest = [use for use in chosen if use is not victim]
        if (part := need - sum(use.amount for use in rest)) > 0:
            others = [use for use in ranked if use not in chosen]
            chosen = rest + stand_ins(victim, part, others, harm=harm)
    # The budget, or the first one's end, may yet spare the last.
    chosen.sort(key=lambda use: _turn(use, harm=harm))
    return _needed(need, chosen)


def _needed(need: int, uses: list[Use]) -> list[Use]:
    """Without those that the rest make needless, of which the last is spared first."""
    kept, freed = list(uses), sum(use.amount for use in uses)
    for use in reversed(uses):
        if freed - use.amount >= need:
            kept.remove(use)
            freed -= use.amount
    return kept


def justify(victim: Use, pressure: Pressure, rivals: Sequence[Use]) -> str:
    """The harm, who felt it, and why this victim and not one of the others that may go."""
    starves = pressure.cause == "starvation"
    own = (
        f"it requests {math.ceil(victim.request)}m"
        if starves
        else f"it uses {_show(victim.amount, pressure.resource)}"
    )
    among = f"of the {len(rivals) + 1} that may go"
    if not rivals:
        why = "is the only one that may go"
    elif grounds_to_swap := _stands_in(victim, min(rivals, key=_rank), pressure):
        why = f"{grounds_to_swap}, {among}"
    elif (rank := _rank(victim)) > (next_rank := min(map(_rank, rivals))):
        why = f"brings the relief that those before it, {among}, would not"
    else:
        most = "requests the most" if starves else "uses the most"
        grounds = (
            "is ending already",
            "has the lowest priority",
            most,
            "requests the most",
            "started last",
        )
        differing = (text for text, a, b in zip(grounds, rank, next_rank, strict=False) if a != b)
        why = f"{next(differing, 'comes first by name')} {among}"
    return "; ".join(filter(None, (pressure.reason, pressure.felt, f"{own}, and {why}")))


def _stands_in(victim: Use, first: Use, pressure: Pressure) -> str:
    """Why it goes in place of the first by rank, if it does."""
    mine, theirs = (cost(use, harm=pressure.need is None) for use in (victim, first))
    if _rank(victim) < _rank(first) or victim.amount > first.amount or mine >= theirs:
        return ""
    if mine.blameless != theirs.blameless:
        return "exceeds its request, unlike the largest"
    if mine.role == theirs.role:
        return "loses the least work among those that would do"
    if mine.role == Role.SURPLUS:
        return "is above its group's minimum, unlike the largest"
    return "stops no group, unlike the largest"


def _show(amount: int, resource: Resource) -> str:
    if resource == "cpu":
        return f"{amount}m of CPU"
    return f"{amount / 2**20:.1f} MiB{' of memory' if resource == 'memory' else '/s of disk I/O'}"


def _turn(use: Use, *, harm: bool) -> tuple[object, ...]:
    """Among the chosen, those that are to blame keep their rank, and the rest go by role."""
    rank, price = _rank(use), cost(use, harm=harm)
    return *rank[:2], price.blameless, price.blameless and price.role, *rank[2:]


def _rank(use: Use) -> tuple[bool, int, int, float, float, str]:
    workload = use.workload
    started_at = workload.started_at or 0.0  # The youngest loses the least work.
    stays = not workload.terminating
    return stays, workload.priority, -use.amount, -float(use.request), -started_at, workload.key
