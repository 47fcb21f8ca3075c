"""Slurm's Fair Tree: rank users so that all of an underserved account come before the next's."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from scheduler.core.settings.schema import ROOT, Settings


@dataclass
class Member:
    shares: int
    user: str = ""  # Empty for an account.
    usage: float = 0
    account: str = ""  # Empty for a user.
    level: float = 0
    members: list["Member"] = field(default_factory=list)


def fair_share(
    settings: Settings, usage: Mapping[str, float], present: Iterable[str]
) -> dict[str, float]:
    """Each user's factor."""
    users = {*settings.user_by_name, *usage, *present}
    return _ranks(share_tree(settings, usage, users), len(users))


def share_tree(settings: Settings, usage: Mapping[str, float], users: Iterable[str]) -> Member:
    """The root. A user that the config does not list has one share under it."""
    accounts = {ROOT: Member(1, account=ROOT)}
    accounts |= {each.name: Member(each.shares, account=each.name) for each in settings.accounts}
    parents = {each.name: each.parent for each in settings.accounts}
    for name, parent in parents.items():
        accounts[parent].members.append(accounts[name])
    for name in sorted(users):
        listed, used = settings.user_by_name.get(name), usage.get(name, 0)
        account, shares = (listed.account, listed.shares) if listed else (ROOT, 1)
        accounts[account].members.append(Member(shares, name, used))
        while account:
            accounts[account].usage += used
            account = parents.get(account, "")
    for each in accounts.values():
        shares = sum(member.shares for member in each.members)
        for member in each.members:
            if member.shares:
                part = member.shares / shares
                member.level = part * each.usage / member.usage if member.usage else math.inf
    return accounts[ROOT]


def _ranks(root: Member, count: int) -> dict[str, float]:
    factors: dict[str, float] = {}
    stack = _ties(root.members)
    shared: tuple[int, int] | None = None  # A rank, and the depth of the stack that it ends at.
    while stack:
        tied = stack.pop()
        users = [member.user for member in tied if member.user]
        rank = shared[0] if shared and len(stack) >= shared[1] else count - len(factors)
        factors |= dict.fromkeys(users, rank / count if users else 0)
        # Tied accounts are merged, and users tied with them rank with their best user.
        below = _ties([inner for member in tied for inner in member.members])
        if users:
            shared = (rank, len(stack)) if below else None
        stack += below
    return factors


def _ties(members: list[Member]) -> list[list[Member]]:
    """Lowest level first."""

    def level(member: Member) -> float:
        return float(f"{member.level:.12g}")

    return [list(tied) for _, tied in itertools.groupby(sorted(members, key=level), level)]
