"""Lent room that no pod requests, divided among the causes.

A cause is charged with the room that pods would take if it were lifted: room on nodes where one of
its pods fits, and no more than those pods request. So one small pod over its quota does not explain
an idle fleet.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.node_table import NodeTable
from scheduler.core.model.amounts import CPU, MEMORY, PODS, add
from scheduler.core.model.columns import Mask, Scores
from scheduler.core.plugins.offers import closed
from scheduler.live.accounts.demand import CONSTRAINTS, GANG, IN_LINE, QUOTA, RESERVED, Size, Want

NO_DEMAND, HELD, TOO_SMALL = "no_demand", "held", "too_small"
CAUSES = (NO_DEMAND, HELD, RESERVED, QUOTA, GANG, TOO_SMALL, CONSTRAINTS)

# A pod in the line that has the room on a node, and yet waits, is barred from that node.
_CHARGED = {RESERVED: RESERVED, QUOTA: QUOTA, GANG: GANG, CONSTRAINTS: CONSTRAINTS}
_CHARGED |= {IN_LINE: CONSTRAINTS}
_MOST_WANTS = 32  # Each takes a step over all nodes. The rarer ones go by batch resources alone.


class _Pods(NamedTuple):
    obstacle: str
    sizes: Scores  # By resource and size.
    counts: Scores
    nodes: Mask  # Those that have what they request of other resources.


def idle_room(
    cluster: Cluster,
    waiting: Mapping[Want, Mapping[Size, int]],
    reserved_nodes: Collection[str],
    now: float,
) -> dict[tuple[str, str], int]:
    """By `cpu` or `memory`, and cause. A node whose Lease has expired lends nothing."""
    table, batch = cluster.table, cluster.settings.batch_resources
    free = np.maximum(np.array([table.free[batch.cpu], table.free[batch.memory]], np.float64), 0)
    expired, held = np.logical_or(
        closed(cluster, batch.cpu, now), closed(cluster, batch.memory, now)
    )
    free[:, expired] = 0
    idle, charged = free.sum(axis=1), {cause: np.zeros(2) for cause in CAUSES}
    charged[HELD], free[:, held] = free[:, held].sum(axis=1), 0

    groups, reserved = list(_grouped(table, waiting)), table.only(reserved_nodes)
    for pods in (each for each in groups if each.obstacle in (IN_LINE, RESERVED)):
        # A reservation costs nothing until it keeps a pod out.
        kept = reserved & pods.nodes & _covers_any(free, pods.sizes)
        charged[RESERVED] += free[:, kept].sum(axis=1)
        free[:, kept] = 0

    left, unserved = free.copy(), np.zeros(2)
    for pods in groups:
        usable = pods.nodes & _covers_any(free, pods.sizes)
        fitting = _covers_any(-pods.sizes, -free[:, usable])
        room = left[:, usable].sum(axis=1)
        taken = np.minimum(room, pods.sizes @ (pods.counts * fitting))
        left[:, usable] *= (1 - taken / np.maximum(room, 1))[:, None]
        charged[_CHARGED[pods.obstacle]] += taken
        unserved += pods.sizes @ pods.counts - taken
    charged[TOO_SMALL] = np.minimum(left.sum(axis=1), unserved)

    found = {}
    for line, resource in enumerate((CPU, MEMORY)):
        rest = int(idle[line])
        for cause in CAUSES[1:]:
            found[resource, cause] = min(round(charged[cause][line]), rest)
            rest -= found[resource, cause]
        found[resource, NO_DEMAND] = rest
    return found


def _grouped(table: NodeTable, waiting: Mapping[Want, Mapping[Size, int]]) -> Iterator[_Pods]:
    """In the order in which their obstacles are charged."""
    merged: dict[Want, dict[Size, int]] = {}
    for place, want in enumerate(sorted(waiting, key=lambda each: -sum(waiting[each].values()))):
        kept = want if place < _MOST_WANTS else Want(want.obstacle, ((PODS, 1),))
        add(merged.setdefault(kept, {}), waiting[want])
    order = list(_CHARGED)
    for want in sorted(merged, key=lambda each: (order.index(each.obstacle), each.besides)):
        nodes = table.everywhere.copy()
        for resource, amount in want.besides:
            nodes &= table.free[resource] >= amount
        sizes, counts = list(merged[want]), list(merged[want].values())
        yield _Pods(want.obstacle, np.array(sizes, np.float64).T, np.array(counts, float), nodes)


def _covers_any(points: Scores, others: Scores) -> Mask:
    """Which points are at least as large as one of the others, in both lines."""
    first, second = others[:, np.argsort(others[0])]
    least = np.concatenate([[np.inf], np.minimum.accumulate(second)])
    covers: Mask = least[np.searchsorted(first, points[0], side="right")] <= points[1]
    return covers
