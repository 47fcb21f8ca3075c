"""The tables of `slackwater get`. No cell is empty, and only a row's last may hold a space."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from kube.fields import Json
from scheduler.core.model.amounts import CPU, MEMORY, is_bytes
from scheduler.core.settings.schema import Settings
from slackwater.render import columns

UNKNOWN, NONE = "unknown", "-"

Row = dict[str, str]  # By heading.


@dataclass(frozen=True)
class Style:
    settings: Settings
    now: float
    wide: bool

    def amount(self, resource: str, amount: float | None, otherwise: str = NONE) -> str:
        """CPU in cores, whether it is lent or not."""
        if amount is None:
            return otherwise
        if resource in self.settings.cpus:
            return _short(amount / 1000, 3 if amount < 1000 else 1)
        if resource in self.settings.memories or is_bytes(resource):
            for unit, shift in (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)):
                if amount >= 1 << shift:
                    return _short(amount / (1 << shift), 1) + unit
        return _short(amount, 0)


def lines(view: str, items: list[Json], style: Style, *, headers: bool) -> Iterator[str]:
    make = {"nodes": _nodes, "queues": _queues, "jobs": _jobs, "shares": _shares}[view]
    rows = list(make(items, style))
    cells = [list(row.values()) for row in rows]
    yield from columns([list(rows[0]), *cells] if headers else cells)
    if headers and view == "nodes" and len(items) > 1:
        yield from ("", *_totals(items, style))


def _nodes(nodes: list[Json], style: Style) -> Iterator[Row]:
    for node in nodes:
        row = {"NAME": node["name"], "STATE": ",".join([node["state"], *node["conditions"]])}
        for resource, heading in ((CPU, "CPU"), (MEMORY, "MEM")):
            row[f"{heading}-OFFER"] = style.amount(resource, node["offered"][resource])
            row[f"{heading}-REQ"] = style.amount(resource, node["requested"][resource])
            row[f"{heading}-USED"] = style.amount(resource, node["used"][resource], UNKNOWN)
        row["PODS"] = str(node["batchPods"])
        row["PAUSED"] = UNKNOWN if node["paused"] is None else str(node["paused"])
        row["HARM"] = _harm(node["waitPercent"], wide=style.wide)
        row["PROTECTION"] = _protection(node)
        yield row | ({"REASON": node["reason"] or NONE} if style.wide else {})


def _harm(waits: dict[str, float | None], *, wide: bool) -> str:
    known = [(percent, resource) for resource, percent in waits.items() if percent is not None]
    shown = known if wide or not known else [max(known, key=lambda each: each[0])]
    return ",".join(f"{resource}:{_short(percent, 1)}%" for percent, resource in shown) or UNKNOWN


def _protection(node: Json) -> str:
    faults = [f"{how}:{','.join(node[how])}" for how in ("failed", "weak") if node[how]]
    return ";".join(faults) or (UNKNOWN if None in (node["failed"], node["weak"]) else "ok")


def _totals(nodes: list[Json], style: Style) -> Iterator[str]:
    states = Counter(node["state"] for node in nodes).most_common()
    yield f"{len(nodes)} nodes: {', '.join(f'{count} {state}' for state, count in states)}"
    for resource, word in ((CPU, "CPU"), (MEMORY, "Memory")):
        offered, requested, used = (
            [node[figure][resource] for node in nodes if node[figure][resource] is not None]
            for figure in ("offered", "requested", "used")
        )
        use = f"{style.amount(resource, sum(used))} used" if used else "use unknown"
        use += f" on the {len(used)} that tell" if 0 < len(used) < len(nodes) else ""
        lent, asked = (style.amount(resource, sum(each)) for each in (offered, requested))
        yield f"{word}: {lent} offered, {asked} requested, {use}"


def _queues(queues: list[Json], style: Style) -> Iterator[Row]:
    for queue in queues:
        reasons = list(queue["reasons"].items())[: None if style.wide else 2]
        for resource, figures in queue["resources"].items():
            amounts = {name: style.amount(resource, amount) for name, amount in figures.items()}
            yield {
                "NAME": queue["name"],
                "PARENT": queue["parent"] or NONE,
                "STATE": queue["state"],
                "RUNNING": str(queue["pods"]["running"]),
                "WAITING": str(queue["pods"]["waiting"]),
                "RESOURCE": resource.removeprefix("kubernetes.io/"),
                "USED": amounts["used"],
                "DEMAND": amounts["waiting"],
                "GUARANTEE": amounts["guarantee"],
                "SHARE": amounts["share"],
                "CEILING": amounts["ceiling"],
                "REASONS": ",".join(f"{reason}:{count}" for reason, count in reasons) or NONE,
            } | ({"MESSAGE": queue["message"] or NONE} if style.wide else {})


def _jobs(jobs: list[Json], style: Style) -> Iterator[Row]:
    has_classes = any(job["priorityClassValue"] for job in jobs)
    for job in jobs:
        pods, waits = job["pods"], job["pods"]["waiting"] or job["state"] == "waiting"
        row = {
            "NAMESPACE": job["namespace"],
            "NAME": f"{job['kind']}/{job['name']}",
            "QUEUE": job["queue"],
            "STATE": job["state"],
            "PODS": f"{pods['running']}/{pods['running'] + pods['waiting']}",
            "AGE": _age(job["created"], style.now),
            **({"CLASS": _figure(job["priorityClassValue"], 0)} if has_classes else {}),
            "PRIORITY": _figure(job["priority"], 0),
            "REASON": job["reason"] or NONE,
            "START": job["start"] or (UNKNOWN if waits else NONE),
        }
        if style.wide:
            asked = (
                f"{resource.removeprefix('kubernetes.io/')}={style.amount(resource, amount)}"
                for resource, amount in job["requests"].items()
            )
            row |= {"USER": job["user"] or NONE, "QOS": job["qos"] or NONE}
            row |= {"REQUESTS": ",".join(asked) or NONE, "MESSAGE": job["message"] or NONE}
        yield row


def _shares(members: list[Json], style: Style) -> Iterator[Row]:
    for member in members:
        is_idle = member["account"] and member["level"] is None
        yield {
            "NAME": member["name"],
            "KIND": member["kind"],
            "ACCOUNT": member["account"] or NONE,
            "SHARES": str(member["shares"]),
            "NORM-SHARES": _figure(member["normalizedShares"], 3),
            "USAGE-HOURS": _figure(member["usage"] / 3600, 1),
            "EFFECTIVE-USAGE": _figure(member["effectiveUsage"], 3),
            "LEVEL": "inf" if is_idle else _figure(member["level"], 3),
            "FAIR-SHARE": _figure(member["fairShare"], 3),
            "RUNNING": str(member["pods"]["running"]),
            "WAITING": str(member["pods"]["waiting"]),
        }


def _age(created: str | None, now: float) -> str:
    """A pod that cannot be read has no time of creation, which shows as the epoch."""
    since = datetime.fromisoformat(created).timestamp() if created else 0
    if not since:
        return UNKNOWN
    seconds = max(int(now - since), 0)
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    return next((f"{seconds // s}{unit}" for unit, s in units if seconds >= 2 * s), f"{seconds}s")


def _figure(value: float | None, digits: int) -> str:
    return NONE if value is None else f"{value:.{digits}f}"


def _short(value: float, digits: int) -> str:
    text = f"{value:.{digits}f}"
    return text.rstrip("0").rstrip(".") if digits else text
