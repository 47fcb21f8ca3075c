import gc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kube.client import connect
from scheduler.core.cluster.cluster import Cluster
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
    client = connect(args.kubeconfig, args.context)
    return snapshot.take(client, args.scheduler_namespace, args.config)


@contextmanager
def opened(args: Namespace) -> Iterator[tuple[snapshot.Snapshot, Cluster]]:
    """From `--snapshot`, or else from the cluster."""
    # A cluster is millions of maps, none of them garbage, which the collector would go through
    # again and again.
    gc.disable()
    try:
        if args.snapshot:
            taken = snapshot.read(args.snapshot).with_config(args.config)
        else:
            taken = from_cluster(args)
        cluster, warnings = taken.cluster()
        warn(warnings)
        yield taken, cluster
        # Freeing them one by one would delay the exit by a second. A frozen cycle is never freed.
        cycle: list[object] = [taken, cluster]
        cycle.append(cycle)
    finally:
        gc.freeze()
        gc.enable()


def is_snapshot(path: Path, text: str) -> bool:
    """As opposed to a table."""
    return path.suffix.lower() == ".json" or text.lstrip().startswith("{")
