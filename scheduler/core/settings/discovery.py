"""HyperNodes worked out from node labels, and the settings for that."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field, field_validator

from scheduler.core.model.gangs import HyperNodeSpec
from scheduler.core.model.objects import Node
from scheduler.core.settings.values import Name, Seconds, Section

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9]{0,18}[A-Za-z0-9])?")


class Level(Section):
    node_label: Name


class Levels(Section):
    network_topology_types: Annotated[Mapping[str, tuple[Level, ...]], Field(min_length=1)]

    @field_validator("network_topology_types")
    @classmethod
    def _usable(cls, types: Mapping[str, tuple[Level, ...]]) -> Mapping[str, tuple[Level, ...]]:
        for name, levels in types.items():
            labels = [level.node_label for level in levels]
            if not _NAME.fullmatch(name):
                raise ValueError(f"{name[:40]!r} is not a name of up to 20 letters, digits and -")
            if len(set(labels)) < len(labels):
                raise ValueError(f"{name} lists a label twice")
            if len(labels) < 2 or "kubernetes.io/hostname" in labels[:-1]:
                raise ValueError(
                    f"{name}: list the widest level first, and last kubernetes.io/hostname, "
                    "which stands for the node itself"
                )
        return types


class Discovery(Section):
    source: Literal["label"] = "label"
    enabled: bool = True
    interval: Seconds | None = None  # Has no use: labels are watched.
    config: Levels


def discover(sources: Iterable[Discovery], nodes: list[Node]) -> dict[str, HyperNodeSpec]:
    found: dict[str, HyperNodeSpec] = {}
    for source in sources:
        for name, levels in source.config.network_topology_types.items() if source.enabled else ():
            found.update(_of_one(name, [level.node_label for level in levels[-2::-1]], nodes))
    return found


def _of_one(
    topology: str, labels: list[str], nodes: list[Node]
) -> Iterator[tuple[str, HyperNodeSpec]]:
    """`labels` go from tier 1 upward."""
    by_path: dict[tuple[str | None, ...], list[str]] = {}
    for node in nodes:
        by_path.setdefault(tuple(map(node.labels.get, labels)), []).append(node.name)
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
