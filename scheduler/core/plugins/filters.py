"""Hard constraints. Each yields the nodes that it bars, under a cause that a person can read."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kube.selectors import matches
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.node_table import Column, Mask, NodeTable
from scheduler.core.model.objects import Node, NodeRules, NodeTerm, Pod, Spread, Taint
from scheduler.core.plugins.nodegroup import node_groups


class Bar(NamedTuple):
    cause: str
    nodes: Mask
    resource: str = ""  # Set if the nodes have too little of it.


def in_term(node: Node, term: NodeTerm) -> bool:
    """An empty term matches nothing."""
    named = matches(term.fields, {"metadata.name": node.name})
    return bool(term.labels or term.fields) and named and matches(term.labels, node.labels)


def in_any(table: NodeTable, terms: tuple[NodeTerm, ...] | None) -> Mask:
    if terms is None:
        return table.everywhere
    return table.memo(
        ("terms", terms), lambda: table.where(lambda node: any(in_term(node, t) for t in terms))
    )


def untolerated(table: NodeTable, rules: NodeRules, *effects: str) -> Iterator[tuple[Taint, Mask]]:
    def by_taint() -> dict[Taint, Mask]:
        holders: dict[Taint, list[str]] = {}
        for node in table.nodes:
            for taint in node.taints:
                holders.setdefault(taint, []).append(node.name)
        return {taint: table.only(holders[taint]) for taint in sorted(holders)}

    for taint, nodes in table.memo("taints", by_taint).items():
        if taint.effect in effects and not any(t.tolerates(taint) for t in rules.tolerations):
            yield taint, nodes


def passing(table: NodeTable, bars: Iterable[Bar]) -> Mask:
    barred = ~table.everywhere
    for bar in bars:
        barred |= bar.nodes
    return ~barred


def node_bars(cluster: Cluster, pod: Pod) -> Iterator[Bar]:
    """What no other pod's coming or going would change."""
    yield from _taint_bars(cluster.table, pod.node_rules)
    yield from _label_bars(cluster.table, pod.node_rules)
    if groups := node_groups(cluster, pod.queue):
        yield Bar(f"outside the node groups of queue {pod.queue}", ~groups[0])


def room_bars(table: NodeTable, pod: Pod) -> Iterator[Bar]:
    for resource, amount in pod.requests.items():
        yield Bar(f"short of {resource}", table.free(resource) < amount, resource)


def peer_bars(cluster: Cluster, pod: Pod) -> Iterator[Bar]:
    table, rules = cluster.table, pod.peer_rules
    for port in rules.ports:
        holders = cluster.ports.get((port.number, port.protocol), {})
        clashing = (node for node, at in holders if not port.address or at in ("", port.address))
        yield Bar(f"host port {port.number}/{port.protocol} in use", table.only(clashing))
    if rules.affinity:
        yield Bar("pod affinity not met", ~_affine(cluster, pod))
    for term in rules.anti_affinity:
        near = _in_domain_of(table.domains(term.topology_key), cluster.peers(term.peers) > 0)
        yield Bar("barred by its pod anti-affinity", near)
    for term, nodes in cluster.repelling.items():
        if cluster.is_among(pod, term.peers):
            near = _in_domain_of(table.domains(term.topology_key), table.only(nodes))
            yield Bar("barred by another pod's anti-affinity", near)
    for spread in rules.spread:
        yield Bar(f"topology spread over {spread.topology_key}", _skewed(cluster, pod, spread))


def _taint_bars(table: NodeTable, rules: NodeRules) -> Iterator[Bar]:
    for taint, nodes in untolerated(table, rules, "NoSchedule", "NoExecute"):
        yield Bar(f"taint {taint.key} not tolerated", nodes)


def _label_bars(table: NodeTable, rules: NodeRules) -> Iterator[Bar]:
    if rules.selector:
        yield Bar("nodeSelector not matched", ~in_any(table, (NodeTerm(rules.selector),)))
    if rules.required is not None:
        yield Bar("node affinity not matched", ~in_any(table, rules.required))


def _in_domain_of(domains: Column, nodes: Mask) -> Mask:
    taken = np.zeros(len(domains) + 1, np.bool_)
    taken[domains[nodes]] = True
    taken[0] = False
    return taken[domains]


def _affine(cluster: Cluster, pod: Pod) -> Mask:
    table, terms = cluster.table, pod.peer_rules.affinity
    met, labelled, anywhere = table.everywhere, table.everywhere, False
    for term in terms:
        domains = table.domains(term.topology_key)
        near = _in_domain_of(domains, cluster.peers(term.peers) > 0)
        met, labelled, anywhere = met & near, labelled & (domains > 0), anywhere or bool(near.any())
    # Otherwise the first pod of a set that wants to be together could never start.
    if not anywhere and all(cluster.is_among(pod, term.peers) for term in terms):
        return labelled
    return met


def _skewed(cluster: Cluster, pod: Pod, spread: Spread) -> Mask:
    table = cluster.table
    bars = [Bar("", table.domains(each.topology_key) == 0) for each in pod.peer_rules.spread]
    if spread.honour_affinity:
        bars += _label_bars(table, pod.node_rules)
    if spread.honour_taints:
        bars += _taint_bars(table, pod.node_rules)
    eligible, domains = passing(table, bars), table.domains(spread.topology_key)
    counts = np.bincount(domains, cluster.peers(spread.peers) * eligible)
    present = np.flatnonzero(np.bincount(domains[eligible]))
    least = counts[present].min() if len(present) >= max(spread.min_domains, 1) else 0
    after = counts[domains] + cluster.is_among(pod, spread.peers)
    skewed: Mask = (domains == 0) | (after - least > spread.max_skew)
    return skewed
