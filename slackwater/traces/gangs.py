"""The columns of a trace that make pods a gang, and those that say which nodes are close."""

from dataclasses import replace

from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.gang_membership import GROUP_NAME
from scheduler.core.model.gangs import Gang, HyperNode, HyperNodeSpec, NetworkTopology, PodGroup
from scheduler.offline.simulate import Arrival
from slackwater.tables.sheet import Sheet

TIERS = ("tier1", "tier2", "tier3")
_SPEC = {"min_member": "minmember", "topology_mode": "topologymode", "highest_tier": "highesttier"}
_POD_COLUMNS = {"name": "name|pod", "gang": "gang|podgroup"} | _SPEC


def add_gangs(cluster: Cluster, text: str, source: str, arrivals: list[Arrival]) -> list[Arrival]:
    """Puts a PodGroup in the cluster for each gang, and returns the pods as its members."""
    sheet = Sheet(text, source, _POD_COLUMNS, ("name",))
    rows: dict[str, list[int]] = {}
    cells = {column: sheet.texts(column) for column in _SPEC}
    joined = list(arrivals)
    for row, name in enumerate(sheet.texts("gang")):
        if name:
            pod = arrivals[row].pod
            rows.setdefault(f"{pod.namespace}/{name}", []).append(row)
            member = replace(pod, annotations={**pod.annotations, GROUP_NAME: name})
            joined[row] = arrivals[row]._replace(pod=member)
        elif stray := next((column for column in _SPEC if cells[column][row]), None):
            raise sheet.bad(row, stray, "it needs a name in the gang column")
    least, tiers = sheet.counts("min_member"), sheet.counts("highest_tier")
    modes = [mode.lower() for mode in cells["topology_mode"]]
    columns: tuple[list[int] | list[str], ...] = (least, modes, tiers)
    for key, members in rows.items():
        size, mode, tier = (
            _agreed(sheet, column, [row for row in members if cells[column][row]], values)
            for column, values in zip(_SPEC, columns, strict=True)
        )
        if mode is not None and modes[mode] not in ("hard", "soft"):
            raise sheet.bad(mode, "topology_mode", f"{modes[mode][:40]!r} is neither hard nor soft")
        topology = None if mode is None else NetworkTopology()
        if tier is not None and (mode is None or modes[mode] == "hard"):
            topology = NetworkTopology(tiers[tier])
        minimum = len(members) if size is None else least[size]
        gang = Gang(key, ("PodGroup", key), minimum, network_topology=topology)
        cluster.put("PodGroup", key, PodGroup(key, gang))
    return joined


def _agreed(
    sheet: Sheet, column: str, rows: list[int], values: list[int] | list[str]
) -> int | None:
    """The first of these rows, which must all say the same."""
    for row in rows:
        if values[row] != values[rows[0]]:
            raise sheet.bad(row, column, f"line {sheet.lines[rows[0]]}, of the same gang, differs")
    return rows[0] if rows else None


def add_hypernodes(cluster: Cluster) -> None:
    """From the tier columns, which the nodes carry as labels. A name includes those above it."""
    inside: dict[tuple[int, str], list[str]] = {}
    for node in cluster.nodes.values():
        path = [node.labels.get(tier, "") for tier in TIERS]
        for index in (index for index, value in enumerate(path) if value):
            name = "/".join(reversed(path[index:])).lstrip("/")
            inside.setdefault((index + 1, name), []).append(node.name)
    for (tier, name), nodes in inside.items():
        layout = HyperNodeSpec(tier, nodes=tuple(nodes))
        cluster.put("HyperNode", f"tier{tier}:{name}", HyperNode(name, layout))
