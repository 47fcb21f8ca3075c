"""What the real agent costs in CPU and memory, under a real API server."""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from agent.config.features import FEATURES
from agent.write import journal
from benchmarks import harness
from benchmarks.lived_in import LivedInNode, lived_in_node, typical_pod
from benchmarks.podnet import PodNetwork
from host.perf import raise_file_limit
from slackwater.demo.errors import DemoError
from slackwater.demo.load import cpu_seconds
from slackwater.demo.scratch import idlest_cpus
from tests.support.controlplane import ControlPlane
from tests.support.tools import conda_tool

SCRAPE_S = 15
CHURN_BATCH = 110
SETTLE_S = 5
ALL = {"agent": {"enabledFeatures": [feature.name for feature in FEATURES]}}
CONFIGS: dict[str, dict[str, Any]] = {"default": {}, "all": ALL}
HEADINGS = ("Features", "Pods", "Of a core", "RSS", "Writes/s", "Unavailable")


def resident_mib(process: subprocess.Popen[str]) -> float:
    return psutil.Process(process.pid).memory_info().rss / 2**20


def admin(cluster: Any) -> Any:
    """One account for every feature. The cluster tests are what check the chart's roles."""
    cluster.create_account("bench", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])
    return cluster.kubeconfig("bench", {"token": cluster.token("bench")})


def wander(seconds: float, chance: random.Random) -> None:
    """Use another share of one CPU every second, so that the loops have a load to follow."""
    end_s = time.monotonic() + seconds
    while (began_s := time.monotonic()) < end_s:
        busy_until_s = min(began_s + chance.uniform(0, 0.5), end_s)
        while time.monotonic() < busy_until_s:
            pass
        time.sleep(max(min(began_s + 1, end_s) - time.monotonic(), 0))


def series(node: LivedInNode) -> list[str]:
    lines = node.agent.get("/metrics")[1].decode().splitlines()
    return [line for line in lines if not line.startswith("#")]


def writes(node: LivedInNode) -> float:
    counters = (line for line in series(node) if line.startswith("slackwater_writes_total"))
    return sum(float(line.split()[-1]) for line in counters)


def unavailable(node: LivedInNode, pods: int) -> str:
    """Fails unless the agent has done its work: an idle one would be cheap."""
    status = node.status()
    if len(status["workloads"]) != pods:
        raise node.agent.failure(f"found {len(status['workloads'])} of {pods} pods")
    for workload in status["workloads"] if node.network else ():
        shaped = any(s["knob"] == "net.shaped" and not s["failed"] for s in workload["settings"])
        if shaped != (workload["class"] == "offline"):
            raise node.agent.failure(f"got the shaping of {workload['name']} wrong")
    idle = [each["name"] for each in status["features"] if each["support"] == "unavailable"]
    return ", ".join(idle) or "none"


def at_rest(
    cluster: Any, kubeconfig: Any, network: PodNetwork, pods: int, seconds: float
) -> list[list[str]]:
    """A row for each config. Their agents run at once, so that they meet the same machine."""
    with ExitStack() as stack:
        networks = {"all": stack.enter_context(network.for_one_agent())}
        nodes = [
            stack.enter_context(lived_in_node(cluster, f"{name}-{pods}", pods, networks.get(name)))
            for name in CONFIGS
        ]
        chance = random.Random(0)

        def start() -> list[subprocess.Popen[str]]:
            pairs = zip(nodes, CONFIGS.values(), strict=True)
            return [node.start_agent(config, kubeconfig) for node, config in pairs]

        # The events of the first marks would go out for minutes, at five a second. The agents
        # that are measured adopt the marks, as after an upgrade.
        first = start()
        wander(SETTLE_S, chance)
        first_mib = [resident_mib(agent) for agent in first]
        for agent in first:
            agent.terminate()
        for agent in first:
            agent.wait()
        agents = start()
        wander(SETTLE_S, chance)
        written = [writes(node) for node in nodes]
        before, began = [cpu_seconds([agent]) for agent in agents], time.monotonic()
        while (left_s := began + seconds - time.monotonic()) > 0:
            wander(min(SCRAPE_S, left_s), chance)
            for node in nodes:
                node.agent.get("/metrics")
        after, elapsed_s = [cpu_seconds([agent]) for agent in agents], time.monotonic() - began
        return [
            [
                name,
                str(pods),
                f"{100 * (after[n] - before[n]) / elapsed_s:.2f}%",
                f"{max(first_mib[n], resident_mib(agents[n])):.1f} MiB",
                f"{(writes(nodes[n]) - written[n]) / elapsed_s:.0f}",
                unavailable(nodes[n], pods),
            ]
            for n, name in enumerate(CONFIGS)
        ]


def holdings(node: LivedInNode, agent: subprocess.Popen[str]) -> dict[str, str]:
    """All that could grow."""
    watches = 0
    for path in Path(f"/proc/{agent.pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            watches += path.read_text().count("inotify wd:")
    journal_bytes = (node.scratch.directory / "state" / journal.FILE).stat().st_size
    return {
        "RSS, MiB": f"{resident_mib(agent):.1f}",
        "Open files": str(psutil.Process(agent.pid).num_fds()),
        "inotify watches": str(watches),
        "Journal, KiB": f"{journal_bytes / 1024:.0f}",
        "Metric series": str(len(series(node))),
    }


def wait_for_workloads(node: LivedInNode, count: int) -> None:
    deadline = time.monotonic() + 60
    while count != sum(
        float(line.split()[-1]) for line in series(node) if line.startswith("slackwater_workloads{")
    ):
        if time.monotonic() > deadline:
            raise DemoError(f"the agent did not come to know of just {count} pods")
        time.sleep(0.02)


def churn(node: LivedInNode, agent: subprocess.Popen[str], total: int) -> str:
    """What it holds after every fifth of the pods. The agent has met each pod before it goes."""
    resting = len(node.status()["workloads"])

    def settled() -> dict[str, str]:
        time.sleep(SETTLE_S)
        return holdings(node, agent)

    readings = {0: settled()}
    for first in range(0, total, CHURN_BATCH):
        done = min(first + CHURN_BATCH, total)
        pods = [typical_pod(f"churn-{n}", n) for n in range(first, done)]
        started = node.start_pods(pods, processes=False)
        wait_for_workloads(node, resting + len(pods))
        node.stop_pods(started)
        wait_for_workloads(node, resting)
        if done * 5 // total > first * 5 // total:
            readings[done] = settled()
            print(f"{done} pods: {readings[done]}", file=sys.stderr, flush=True)
    unavailable(node, resting)
    rows = [[name, *(each[name] for each in readings.values())] for name in readings[0]]
    return harness.markdown_table(["Pods started and stopped", *map(str, readings)], rows)


def help_s() -> float:
    def once() -> float:
        began = time.monotonic()
        subprocess.run(
            [Path(sys.executable).with_name("slackwater"), "--help"],
            capture_output=True,
            check=True,
        )
        return time.monotonic() - began

    return statistics.median(once() for _ in range(11))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, nargs="*", default=[110, 1100])
    parser.add_argument("--seconds", type=harness.positive(float), default=60)
    parser.add_argument(
        "--churn",
        type=int,
        default=10_000,
        help="pod starts and stops, some 40 a second; 0 for none",
    )
    args = parser.parse_args()
    print(f"`slackwater --help`: {help_s():.2f} s, the median of 11.\n")
    for program in ("etcd", "kube-apiserver"):
        conda_tool(program)  # While there is still a network to fetch it from.
    raise_file_limit(65536)  # A pod takes up to three.
    network = PodNetwork()
    with tempfile.TemporaryDirectory() as directory, ControlPlane(Path(directory)) as cluster:
        kubeconfig = admin(cluster)
        rows = [
            row
            for pods in args.pods
            for row in at_rest(cluster, kubeconfig, network, pods, args.seconds)
        ]
        if rows:
            print(harness.markdown_table(HEADINGS, rows), flush=True)
        if args.churn > 0:
            # In memory, since making and removing the plain files on a disk would take minutes.
            with lived_in_node(cluster, "churn-node", 110, network, "/dev/shm") as node:
                print(f"\n{churn(node, node.start_agent(ALL, kubeconfig), args.churn)}")
    print(f"\n{harness.this_machine(idlest_cpus())}.")


if __name__ == "__main__":
    harness.run(main)
