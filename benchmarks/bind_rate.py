"""Binds per second beside kube-scheduler, against a real etcd and API server on loopback.

Each arm gets a fresh control plane with the same nodes and waiting pods. Both schedulers elect a
leader and record events. The clock is a watch on bound pods.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from statistics import median
from typing import Any

import psutil
import yaml

from benchmarks.harness import markdown_table, positive, run

# The tests' helpers have no annotations, so they are kept from mypy.
controlplane, live, manifests, tools = (
    import_module(f"tests.support.{name}")
    for name in ("controlplane", "livescheduler", "scheduling", "tools")
)

ARMS = {"kube-scheduler": "default-scheduler", "slackwater": "slackwater"}
RAISED_LIMIT = 5000


@contextlib.contextmanager
def kube_scheduler(plane: Any) -> Iterator["subprocess.Popen[bytes]"]:
    connection = {"kubeconfig": str(plane.admin_kubeconfig), "qps": RAISED_LIMIT}
    config = plane.directory / "kube-scheduler.yaml"
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": connection | {"burst": RAISED_LIMIT},
    }
    config.write_text(yaml.safe_dump(settings))
    command = [tools.conda_tool("kube-scheduler"), f"--config={config}", "--secure-port=0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def slackwater(plane: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """As administrator too, so that the server treats both arms alike."""
    with live.Scheduler(plane.admin_kubeconfig, plane.directory / "slackwater") as scheduler:
        yield scheduler.process


def bind_times(plane: Any, count: int) -> list[float]:
    query = {"fieldSelector": "spec.nodeName!=", "resourceVersion": "0"}
    times: dict[str, float] = {}
    for _ in range(20):  # The server ends a watch that falls behind. A new one starts with all.
        stream = plane.admin.stream("/api/v1/pods", query=query, timeout_s=60)
        with contextlib.closing(stream):
            for event in stream:
                if event["type"] == "ADDED":
                    times.setdefault(event["object"]["metadata"]["name"], time.monotonic())
                if len(times) == count:
                    return list(times.values())
    raise OSError(f"the watch ended after {len(times)} binds")


def scheduled_events(plane: Any) -> int:
    page = plane.request("GET", "/api/v1/namespaces/default/events", query={"limit": 1})
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


def measure(name: str, nodes: int, pods: int) -> tuple[float, list[str]]:
    with tempfile.TemporaryDirectory() as directory, controlplane.ControlPlane(directory) as plane:
        plane.create(manifests.thing("Namespace", live.NAMESPACE))
        live.submit(plane, [manifests.node(f"node-{index}") for index in range(nodes)])
        live.submit(plane, manifests.pods("job", pods, 1, "1Gi", schedulerName=ARMS[name]))
        started = time.monotonic()
        with (slackwater if name == "slackwater" else kube_scheduler)(plane) as process:
            times = bind_times(plane, pods)
            events = scheduled_events(plane)
            while scheduled_events(plane) < pods:
                if time.monotonic() - times[-1] > 120:
                    raise OSError(f"{name} sent only {scheduled_events(plane)} events")
                time.sleep(0.25)
            told = time.monotonic()
            used = psutil.Process(process.pid)
            cpu_s, memory = sum(used.cpu_times()[:2]), used.memory_info().rss
        if over := live.overcommitted(plane):
            raise OSError(f"{name} overcommitted {over}")
    rate = (pods - 1) / (times[-1] - times[0])
    cells = [f"{rate:.0f}", f"{times[-1] - started:.1f}", str(events), f"{told - started:.1f}"]
    print(f"{name}: {rate:.0f} binds/s", file=sys.stderr)
    return rate, [name, *cells, f"{cpu_s:.1f}", str(memory >> 20)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=positive(int), default=500)
    parser.add_argument("--pods", type=positive(int), default=3000)
    parser.add_argument("--rounds", type=positive(int), default=3, help="the order alternates")
    args = parser.parse_args()
    if not 2 <= args.pods <= 8 * args.nodes:
        parser.error("--pods must be from 2 to 8 for each node")
    tools.conda_tool("kube-scheduler")  # Installed before any clock starts.
    order = [name for n in range(args.rounds) for name in sorted(ARMS, reverse=n % 2 == 1)]
    results = [measure(name, args.nodes, args.pods) for name in order]
    rates = {name: median(rate for rate, row in results if row[0] == name) for name in ARMS}
    headings = ["Scheduler", "Binds/s, first to last", "Launch to last bind, s"]
    headings += ["Events by then", "Launch to last event, s", "CPU s", "RSS, MiB"]
    print(markdown_table(headings, [row for _, row in results]))
    print(f"\nratio of median bind rates: {rates['slackwater'] / rates['kube-scheduler']:.2f}")


if __name__ == "__main__":
    run(main)
