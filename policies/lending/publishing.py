"""From an offer to the numbers on the Node: never below what is in use, and not at every wobble."""

from collections.abc import Collection, Mapping

Amounts = dict[str, int | None]
"""By resource name. None: the key is absent."""

REFRESH_S = 60
SHRINK_PERCENT, GROW_PERCENT = 2, 10


def to_publish(
    offered: Mapping[str, int | None],
    ours: Collection[str],
    on_node: Mapping[str, int | None],
    requested: Mapping[str, int],
    *,
    held: Collection[str],
    age_s: float,
) -> Amounts:
    """`ours` are the names published before; those no longer offered are withdrawn.

    A restarting kubelet kills the pods that no longer fit, so `requested` is a floor throughout.
    """
    amounts: Amounts = {name: requested.get(name) or None for name in ours}
    for name, amount in offered.items():
        floor, now = requested.get(name, 0), on_node.get(name)
        if amount is None:
            if name in ours:
                amounts[name] = floor if name in held else max(now or 0, floor)
            continue
        wanted = floor if name in held else max(amount, floor)
        settled = now is not None and now >= floor and name not in held and age_s < REFRESH_S
        amounts[name] = now if settled and _is_near(wanted, now or 0) else wanted
    return amounts


def to_vouch_for(
    offered: Mapping[str, int | None],
    amounts: Amounts,
    requested: Mapping[str, int],
    before: Mapping[str, int],
) -> dict[str, int]:
    """What is really on offer, where the Node shows its floor.

    When a pod ends, the floor stands too high until we have lowered it. The scheduler goes by the
    lower of the two figures, so it never fills that gap.
    """
    vouched = {}
    for name, amount in amounts.items():
        if amount is None:
            continue
        real = offered.get(name)
        if amount > requested.get(name, 0):
            vouched[name] = amount
        elif real is None:
            vouched[name] = 0
        elif name in before and before[name] <= amount and _is_near(real, before[name]):
            vouched[name] = before[name]
        else:
            vouched[name] = min(real, amount)
    return vouched


def no_more_lent(
    amounts: Amounts, on_node: Mapping[str, int | None], requested: Mapping[str, int]
) -> Amounts:
    """The part of a change that invites no new pod: what lowers a key, or lifts it to its floor."""
    safe: Amounts = {}
    for name, amount in amounts.items():
        now = on_node.get(name) or 0
        capped = amount and min(amount, max(now, requested.get(name, 0)))
        if (capped or 0) != now:
            safe[name] = capped
    return safe


def _is_near(wanted: int, now: int) -> bool:
    return -SHRINK_PERCENT * now <= (wanted - now) * 100 <= GROW_PERCENT * now
