from argparse import Namespace
from collections.abc import Callable, Iterator

from basics.errors import InputError
from basics.printable import printable
from kube.fields import Json
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cycle import decide
from scheduler.core.model.decision import Decision
from scheduler.core.model.times import moment
from scheduler.offline.fleet.jobs import ENDED, jobs
from scheduler.offline.fleet.nodes import nodes
from scheduler.offline.fleet.queues import queues
from scheduler.offline.fleet.shares import shares
from scheduler.offline.job_index import index_jobs, parse_target
from scheduler.offline.snapshot import Snapshot
from slackwater import fleet_tables
from slackwater.commands.snapshot import opened
from slackwater.outputs import warn
from slackwater.render import show_report

VERSION = 1


def run(args: Namespace) -> int:
    view, name = args.view
    if name and args.name:
        raise InputError(
            f"give one name, and not both {printable(name)} and {printable(args.name)}"
        )
    args.name = name or args.name
    args.namespace = None if args.all_namespaces else args.namespace
    with opened(args) as (taken, cluster):
        rows = _VIEWS[view](args, taken, cluster)
        if args.name and not rows:
            where = f" in namespace {args.namespace}" if args.namespace and view == "jobs" else ""
            raise InputError(printable(f"none of the {view}{where} is named {args.name}"))
        report = {"version": VERSION, "time": moment(taken.time), view: rows}
        as_json = args.json or args.output == "json"
        show_report(report, _lines(args, view, rows, taken, cluster), as_json=as_json)
    return 0


def _lines(
    args: Namespace, view: str, rows: list[Json], taken: Snapshot, cluster: Cluster
) -> Iterator[str]:
    if not rows:
        inside = f" in namespace {args.namespace}" if args.namespace and view == "jobs" else ""
        warn([f"there are no {view}{inside}"])
        return
    style = fleet_tables.Style(cluster.settings, taken.time, wide=args.output == "wide")
    yield from fleet_tables.lines(view, rows, style, headers=not args.no_headers)


def _decide(taken: Snapshot, cluster: Cluster) -> Decision:
    return decide(
        cluster, taken.state.history.advanced(cluster, taken.time), taken.time, survey=True
    )


def _named(rows: list[Json], name: str | None) -> list[Json]:
    return [row for row in rows if row["name"] == name] if name else rows


def _nodes(args: Namespace, taken: Snapshot, cluster: Cluster) -> list[Json]:
    rows, warnings = nodes(cluster, taken.objects.get("Lease", ()), taken.time)
    warn(warnings)
    return _named(rows, args.name)


def _queues(args: Namespace, taken: Snapshot, cluster: Cluster) -> list[Json]:
    return _named(queues(cluster, _decide(taken, cluster)), args.name)


def _shares(args: Namespace, taken: Snapshot, cluster: Cluster) -> list[Json]:
    history = taken.state.history.advanced(cluster, taken.time)
    return _named(shares(cluster, history, _decide(taken, cluster)), args.name)


def _jobs(args: Namespace, taken: Snapshot, cluster: Cluster) -> list[Json]:
    """Every pod takes its turn, whichever are shown."""
    target = parse_target(args.name, args.namespace) if args.name else None
    namespace = target.namespace if target else args.namespace
    ours = (pod for pod in cluster.pods.values() if pod.ours)
    found = index_jobs(cluster, ours, taken.objects.get("PodGroup", ()))
    found = [job for job in found if not namespace or job.namespace == namespace]
    found = list(filter(target.selects, found)) if target else found
    rows = jobs(cluster, _decide(taken, cluster), found, taken.time)
    return [row for row in rows if target or row["state"] != ENDED]


_VIEWS: dict[str, Callable[[Namespace, Snapshot, Cluster], list[Json]]] = {
    "nodes": _nodes,
    "queues": _queues,
    "jobs": _jobs,
    "shares": _shares,
}
