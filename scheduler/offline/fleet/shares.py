"""Each account and user: shares, past usage, and the fair-share factor that follows from them."""

import math
from collections import Counter
from collections.abc import Iterator

from kube.fields import Json
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.history import History
from scheduler.core.model.amounts import PODS
from scheduler.core.model.decision import Decision
from scheduler.core.order.fair_tree import Member, share_tree


def shares(cluster: Cluster, history: History, decision: Decision) -> list[Json]:
    """Each account before its members, whose figures it includes."""
    running, waiting = Counter[str](), Counter(pod.user for pod in cluster.waiting.values())
    for (_, user), held in cluster.by_user.items():
        running[user] += held.get(PODS, 0)
    root = share_tree(cluster.settings, history.usage, decision.fair_share)

    def rows(member: Member, parent: Member | None, siblings_shares: int) -> Iterator[Json]:
        total, inner = sum(each.shares for each in member.members), member.members
        below = [list(rows(each, member, total)) for each in sorted(inner, key=_order)]
        pods = {
            state: counts[member.user] + sum(each[0]["pods"][state] for each in below)
            for state, counts in (("running", running), ("waiting", waiting))
        }
        yield {
            "name": member.user or member.account,
            "kind": "user" if member.user else "account",
            "account": parent.account if parent else None,
            "shares": member.shares,
            "normalizedShares": member.shares / siblings_shares if siblings_shares else None,
            "usage": member.usage,
            "effectiveUsage": member.usage / parent.usage if parent and parent.usage else None,
            "level": member.level if parent and member.level < math.inf else None,
            "fairShare": decision.fair_share.get(member.user),
            "pods": pods,
        }
        yield from (row for each in below for row in each)

    return list(rows(root, None, 0))


def _order(member: Member) -> tuple[str, str]:
    return member.account, member.user
