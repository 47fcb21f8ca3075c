"""`slackwater get`, as a whole command, on snapshots of a large cluster.

The easy case is a fleet that lends and runs nothing yet. In the hard one each node runs ten pods,
and five more for each node wait. In the last, no two batch pods have the same labels either.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import markdown_table, positive, run
from benchmarks.scale.stand_in import StandIn
from benchmarks.scale.workload import QUEUES, Size, Workload
from scheduler.objects.kinds import KINDS
from scheduler.offline.snapshot import Snapshot
from scheduler.state import State

VIEWS = ("nodes", "queues", "jobs", "shares")
CASES = {
    "easy": "No pods",
    "hard": "Full, with a backlog",
    "indexed": "The same, all labels differ",
}
_SERVICES_PER_NODE = 2


def save(path: Path, nodes: int, case: str) -> int:
    """Returns how many pods the snapshot holds."""
    server = StandIn()
    try:
        workload = Workload(server, Size(nodes, _SERVICES_PER_NODE, case == "indexed"), writers=1)
        workload.add_nodes()
        if case != "easy":
            workload.add_running_pods()
            workload.submit_backlog("slackwater")
        listed = ((kind, server.page(kind.resource.plural, {})["items"]) for kind in KINDS)
        objects = {kind.name: list(map(kind.trimmed, items)) for kind, items in listed}
    finally:
        server.close()
    config = {"queues": [{"name": name} for name in QUEUES]}
    path.write_text(Snapshot(time.time(), State(config), objects, "").dumps())
    return len(objects["Pod"])


def measure(path: Path, view: str) -> tuple[float, float]:
    """Seconds by the clock, and of CPU."""
    command = [sys.executable, "-m", "slackwater", "get", view, f"--snapshot={path}"]
    started, before = time.monotonic(), sum(os.times()[2:4])
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise OSError(f"get {view}: {done.stderr.strip()}")
    return time.monotonic() - started, sum(os.times()[2:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append", help="may be repeated")
    parser.add_argument("--nodes", type=positive(int), default=5000)
    parser.add_argument("--rounds", type=positive(int), default=3, help="the median is shown")
    args = parser.parse_args()
    if args.nodes < 25:
        parser.error("--nodes must be at least 25")
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "snapshot.json"
        for case in args.only or CASES:
            pods = save(path, args.nodes, case)
            rows.append([CASES[case], f"{pods:,}", f"{path.stat().st_size / (1 << 20):.0f}"])
            for view in VIEWS:
                clock, cpu = zip(*(measure(path, view) for _ in range(args.rounds)), strict=True)
                rows[-1].append(f"{median(clock):.1f} ({median(cpu):.1f})")
    headings = [f"{args.nodes:,} nodes", "Pods", "MiB", *(f"`{view}`, s (CPU)" for view in VIEWS)]
    print(markdown_table(headings, rows))


if __name__ == "__main__":
    run(main)
