from argparse import Namespace
from pathlib import Path

from kube.client import connect
from scheduler.offline import snapshot
from slackwater.outputs import warn, writing


def run(args: Namespace) -> int:
    taken = from_cluster(args)
    warn(taken.warnings)
    if args.out is None:
        print(taken.dumps())
        return 0
    with writing(args.out):
        args.out.write_text(taken.dumps() + "\n")
    nodes, pods = (len(taken.objects[kind]) for kind in ("Node", "Pod"))
    print(f"saved {nodes} nodes and {pods} pods to {args.out}")
    return 0


def from_cluster(args: Namespace) -> snapshot.Snapshot:
    return snapshot.take(connect(args.kubeconfig), args.scheduler_namespace, args.config)


def is_snapshot(path: Path, text: str) -> bool:
    """As opposed to a table."""
    return path.suffix.lower() == ".json" or text.lstrip().startswith("{")
