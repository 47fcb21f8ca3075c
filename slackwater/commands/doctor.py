from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from agent.config.load import load
from agent.config.options import node_name
from agent.daemon import logs
from agent.observe.sources.pods import NoPods, PodFile
from agent.report.doctor import examine
from slackwater import render


def run(args: Namespace) -> int:
    logs.keep_off_stdout()
    name = node_name(args.node_name)
    source = PodFile(args.pods, name) if args.pods else NoPods()
    report = examine(load(args.config, args.supported_features), source.pods(), name)
    render.show_report(report, _lines(report), as_json=args.json)
    return 0


def _lines(report: dict[str, Any]) -> Iterator[str]:
    cgroups = report["cgroups"]
    rows = [("kernel", report["kernel"]), ("cgroups", f"{cgroups['mode']} at {cgroups['root']}")]
    for version in ("v1", "v2"):
        if controllers := cgroups[f"{version}Controllers"]:
            rows.append((f"{version} controllers", " ".join(controllers)))
    if cgroups["driver"]:
        roots = ", ".join(cgroups["kubeletRoots"])
        rows.append(("kubelet", f"{cgroups['driver']} driver at {roots}; pods: {cgroups['pods']}"))
        rows.append(("runtime", ", ".join(cgroups["runtimes"]) or "not told by the cgroups' names"))
    else:
        rows.append(("kubelet", "no kubepods cgroup found"))
    yield from render.columns(rows)
    yield from render.section("Features", render.features(report["features"]))
    weak = render.weak_pairings(report["features"], only_present=False)
    yield from render.section("Weak pairings", weak)
    findings = [f"{finding['message']}; {finding['remedy']}" for finding in report["findings"]]
    yield from render.section("Warnings", [*findings, *report["warnings"]])
