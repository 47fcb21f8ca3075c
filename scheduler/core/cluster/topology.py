"""The HyperNodes, given or discovered from labels, as sets of rows of the node table."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kube.selectors import matches
from scheduler.core.cluster.node_table import NodeTable
from scheduler.core.model.columns import Mask
from scheduler.core.model.gangs import HyperNode, HyperNodeSpec, NetworkTopology
from scheduler.core.model.grouping import grouped
from scheduler.core.model.objects import Node
from scheduler.core.settings.schema import Discovery

_NAMES_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Domain:
    name: str  # Empty for the whole cluster.
    tier: int
    rows: NDArray[np.intp]


class Topology:
    """Lasts until a HyperNode changes, or the table does."""

    def __init__(
        self, table: NodeTable, objects: Mapping[str, HyperNode], sources: Iterable[Discovery]
    ) -> None:
        self.table = table
        given = {name: each for name, each in objects.items() if not each.discovered}
        self.discovered = {
            name: spec
            for name, spec in _discover(sources, table.nodes).items()
            if name not in given
        }
        self.faults = {name: each.problem for name, each in given.items() if each.problem}
        self.notes: dict[str, str] = {}  # Mistakes that leave it in use.
        self._specs = self.discovered | {name: each.spec for name, each in given.items()}
        self._children = {name: self._children_of(name) for name in self._specs}
        self._check_tiers()
        own = {name: self._own_rows(spec) for name, spec in self._specs.items()}
        self.domains = [
            Domain(name, spec.tier, np.unique(np.concatenate([own[n] for n in self._under(name)])))
            for name, spec in sorted(self._specs.items())
            if name not in self.faults
        ]
        tiers = [domain.tier for domain in self.domains] or [0]
        self.root = Domain("", max(tiers) + 1, np.arange(len(table.names)))
        self._lowest = min(tiers)
        self.holding: list[list[Domain]] = [[] for _ in table.names]  # By row.
        for domain in self.domains:
            for row in domain.rows.tolist():
                self.holding[row].append(domain)

    def highest_tier(self, wanted: NetworkTopology) -> int | None:
        """None if no HyperNode has the tier's name."""
        if not wanted.tier_name:
            return self.root.tier if wanted.tier is None else wanted.tier
        named = (d.tier for d in self.domains if self._specs[d.name].tier_name == wanted.tier_name)
        return max(named, default=None)

    def allowed(self, wanted: NetworkTopology | None, rows: Iterable[int]) -> list[Domain]:
        """Where a gang may be that has pods on these rows already."""
        if wanted is None:
            return [self.root]
        highest = self.highest_tier(wanted)
        found = [each for each in self.domains if highest is not None and each.tier <= highest]
        for row in rows:
            found = [each for each in self.holding[row] if each in found]
        return found if wanted.hard else [*found, self.root]

    def mask(self, domain: Domain) -> Mask:
        mask = ~self.table.everywhere
        mask[domain.rows] = True
        return mask

    def closeness(self, domain: Domain) -> float:
        """From 0 to 100, for two nodes that share nothing lower."""
        return 100 * (self.root.tier - domain.tier) / (self.root.tier - self._lowest)

    def _children_of(self, name: str) -> list[str]:
        spec = self._specs[name]
        if missing := [child for child in spec.children if child not in self._specs]:
            self.notes[name] = f"there is no HyperNode {', '.join(missing[:_NAMES_SHOWN])}"
        matched = {n for n in _matching(spec.child_patterns, self._specs) if n != name}
        return sorted(matched | ({*spec.children} - {*missing}))

    def _own_rows(self, spec: HyperNodeSpec) -> NDArray[np.intp]:
        table = self.table
        names = [*spec.nodes, *_matching(spec.node_patterns, table.names)]
        for selector in spec.node_selectors:
            names += (node.name for node in table.nodes if matches(selector, node.labels))
        return np.array([table.row[name] for name in names if name in table.row], np.intp)

    def _under(self, name: str) -> dict[str, str]:
        """Itself and all below it, each with the one through which it was reached."""
        reached, todo = {name: name}, [name]
        while todo:
            for child in self._children[parent := todo.pop()]:
                if child not in reached:
                    reached[child] = parent
                    todo.append(child)
        return reached

    def _check_tiers(self) -> None:
        """Every cycle has a step that does not go down a tier, so only those need following."""
        for name, spec in sorted(self._specs.items()):
            for child in self._children[name]:
                if (tier := self._specs[child].tier) < spec.tier or name in self.faults:
                    continue
                if name not in (reached := self._under(child)):
                    why = f"its member {child} has tier {tier}, which is not below its own"
                    self.faults[name] = f"spec.tier: {why}"
                    continue
                ring = [name]
                while ring[-1] != child:
                    ring.append(reached[ring[-1]])
                shown = " > ".join([name, *reversed(ring)][:_NAMES_SHOWN])
                self.faults |= dict.fromkeys(ring, f"it is in a cycle of members: {shown}")


def _discover(sources: Iterable[Discovery], nodes: list[Node]) -> dict[str, HyperNodeSpec]:
    found: dict[str, HyperNodeSpec] = {}
    for source in sources:
        for name, levels in source.config.network_topology_types.items() if source.enabled else ():
            found.update(_of_one(name, [level.node_label for level in levels[-2::-1]], nodes))
    return found


def _of_one(
    topology: str, labels: list[str], nodes: list[Node]
) -> Iterator[tuple[str, HyperNodeSpec]]:
    """`labels` go from tier 1 upward."""
    by_path = grouped((tuple(map(node.labels.get, labels)), node.name) for node in nodes)
    members: dict[tuple[str, int], set[str]] = {}
    for path, inside in by_path.items():
        known = path[: path.index(None)] if None in path else path
        below = inside
        for tier in range(1, len(known) + 1):
            # The values above count too, or every cluster's rack 1 would be the same rack.
            digest = hashlib.sha256(repr((topology, known[tier - 1 :])).encode()).hexdigest()
            name = f"hypernode-{topology.lower()}-tier{tier}-{digest[:12]}"
            members.setdefault((name, tier), set()).update(below)
            below = [name]
    for (name, tier), names in members.items():
        listed, label = tuple(sorted(names)), labels[tier - 1]
        yield name, HyperNodeSpec(tier, label, *((listed, ()) if tier == 1 else ((), listed)))


def _matching(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    return [name for pattern in patterns for name in filter(re.compile(pattern).search, names)]
