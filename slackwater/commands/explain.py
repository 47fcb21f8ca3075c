from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from scheduler.core.model.amounts import describe, spell
from scheduler.offline.explain import explain_named
from slackwater.commands.snapshot import opened
from slackwater.render import columns, section, show_report

NEAREST = 10


def run(args: Namespace) -> int:
    named = f"{args.pod}/{args.name}" if args.name else args.pod
    with opened(args) as (taken, cluster):
        report = explain_named(taken, cluster, named, args.namespace)
        show_report(report, _lines(report, all_nodes=args.all_nodes), as_json=args.json)
    return 0


def _lines(report: dict[str, Any], *, all_nodes: bool) -> Iterator[str]:
    waits = f" waits ({report['reason']})" if "reason" in report else ""
    if job := report.get("job"):
        name = "{namespace}/{kind}/{name}".format(**job)
        if not report["pod"]:
            yield f"{name}{waits}: {report['message']}"
            return
        yield "{}: of its {all} pods, {running} run and {waiting} wait".format(name, **job["pods"])
    yield f"{report['pod']}{waits}: {report['message']}"
    yield from (f"  {line}" for line in columns([row for row in _facts(report) if row[1]]))
    if "terms" not in report:
        return
    place = f", number {report['placeInLine']} in line" if report["placeInLine"] else ""
    terms = [
        (term["name"], f"{term['weight']} x {term['factor']:.6f}", f"= {term['value']:.3f}")
        for term in report["terms"]
    ]
    if value := report["priorityClassValue"]:
        place += f"; its PriorityClass, of value {value}, counts first"
    yield from section(f"Priority {report['priority']}{place}", columns(terms))
    yield from section(f"Queues (calculator: {report['calculator']})", _queues(report))
    if report["gang"] and (domains := report["gang"]["hyperNodes"]):
        title = "HyperNodes at its turn, with room for how many of its gang's waiting pods"
        yield from section(title, _hypernodes(domains if all_nodes else domains[:NEAREST]))
    nodes = report["nodes"] if all_nodes else report["nodes"][:NEAREST]
    rows = [(node["name"], _node(node)) for node in nodes]
    if more := len(report["nodes"]) - len(nodes):
        rows.append(("...", f"{more} more; --all-nodes lists them"))
    yield from section("Nodes at its turn, nearest first", columns(rows))


def _facts(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "remedy", report.get("remedy", "")
    if report["state"] == "waiting":
        bound = report["notBefore"] and f"not before {report['notBefore']}"
        yield "start", report["start"] or bound or "unknown"
        yield "evicts", ", ".join(f"{v['pod']} ({v['mode']})" for v in report["victims"])
        for limit in report["limits"]:
            if limit["message"] != report["message"]:
                yield "also", f"{limit['reason']}: {limit['message']}"
    if "qos" in report:
        declared, granted = describe(report["declared"]), describe(report["granted"])
        yield "request", granted + (f" (it declares {declared})" if declared != granted else "")
        yield "queue", report["queue"]
        yield "user", report["user"]
        yield "QOS", f"{report['qos']['name']}, from {report['qos']['origin']}"
        yield from (("note", note) for note in report["notes"])
    if gang := report.get("gang"):
        counts = f"needs {gang['minMember']}, {gang['placed']} placed, {gang['waiting']} waiting"
        yield "gang", f"{gang['name']}, from {gang['from']}: {counts}"
        yield "per task", ", ".join(f"{n} {task}" for task, n in gang["minTaskMember"].items())
        yield "in all", describe(gang["minResources"])
        inside = gang["within"] and "; now in {name} (tier {tier})".format(**gang["within"])
        yield "topology", gang["topology"] and gang["topology"] + (inside or "")
        yield from (("note", note) for note in gang["notes"])


def _hypernodes(domains: list[dict[str, Any]]) -> list[str]:
    keys = ("name", "tier", "nodes", "room", "drained")
    rows = [tuple(str(domain[key]) for key in keys) for domain in domains]
    return columns([("name", "tier", "nodes", "now", "without our other pods"), *rows])


def _queues(report: dict[str, Any]) -> list[str]:
    figures = ("used", "guarantee", "share", "ceiling")
    rows = [
        (
            q["name"],
            r,
            *(spell(r, q[f].get(r, 0)) if r in q[f] or f == "used" else "-" for f in figures),
        )
        for q in report["queues"]
        if q["name"] != "root" or q["ceiling"]
        for r in sorted(report["granted"])
    ]
    return columns([("queue", "resource", *figures), *rows] if rows else [])


def _node(node: dict[str, Any]) -> str:
    short = [f"short of {spell(r, amount)} {r}" for r, amount in sorted(node["short"].items())]
    return "; ".join(node["barredBy"] + short) or f"fits, with score {node['score']:.1f}"
