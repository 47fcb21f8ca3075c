"""CPU time for the scheduler's core to place one large gang under a hard topology."""

import argparse
import random
import statistics
import time
from dataclasses import replace

from benchmarks.harness import markdown_table, positive, run
from scheduler import config
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.gang_membership import GROUP_NAME
from scheduler.core.cluster.history import History
from scheduler.core.cycle import decide
from scheduler.core.model.gangs import Gang, NetworkTopology, PodGroup
from scheduler.core.model.objects import Node, Pod

GPU, GIB = "nvidia.com/gpu", 1 << 30
RACK, SPINE = 25, 250  # In nodes.
LEVELS = [{"nodeLabel": label} for label in ("spine", "rack", "kubernetes.io/hostname")]
SETTINGS = {
    "networkTopologyDiscovery": [{"config": {"networkTopologyTypes": {"net": LEVELS}}}],
    "qos": [{"name": "urgent", "priority": 100, "preempt": ["normal"]}],
    "allowedQos": ["normal", "urgent"],
}
CASES = {"placed": (0, 4), "blocked": (5, 8), "preempting": (5, 8)}  # GPUs in use on each node.


def build(nodes: int, pods: int, case: str) -> Cluster:
    cluster, chance = Cluster(config.parse(SETTINGS, "the benchmark").settings), random.Random(1)
    size = {"cpu": 96_000, "memory": 768 * GIB, GPU: 8, "pods": 110}
    for index in range(nodes):
        name = f"node-{index:05}"
        labels = {"spine": str(index // SPINE), "rack": str(index // RACK)}
        cluster.put("Node", name, Node(name, size, labels))
        if gpus := chance.randint(*CASES[case]):
            busy = Pod("other", name, name, {"cpu": 8000 * gpus, GPU: gpus}, node=name, started=0)
            cluster.put("Pod", busy.key, busy)
    spec = Gang(
        "default/gang", ("PodGroup", "default/gang"), pods, network_topology=NetworkTopology(2)
    )
    cluster.put("PodGroup", spec.key, PodGroup("gang", spec))
    marks = {GROUP_NAME: "gang", "slackwater.io/qos": "urgent" if case == "preempting" else ""}
    member = Pod("default", "", "", {"cpu": 8000, "memory": 64 * GIB, GPU: 1}, annotations=marks)
    for index in range(pods):
        pod = replace(member, name=f"gang-{index}", uid=str(index))
        cluster.put("Pod", pod.key, pod)
    return cluster


def measure(nodes: int, pods: int, case: str) -> float:
    """The first cycle, which also builds the node table and discovers the HyperNodes."""
    cluster = build(nodes, pods, case)
    started = time.process_time()
    decision = decide(cluster, History(), 1000)
    spent = time.process_time() - started
    hosts = [
        *decision.nodes.values(),
        *(n for plan in decision.preemptions for _, n in plan.assignments),
    ]
    spines = {cluster.nodes[node].labels["spine"] for node in hosts}
    found = "placed" if decision.bindings else "preempting" if decision.preemptions else "blocked"
    if found != case or (hosts and (len(hosts), len(spines)) != (pods, 1)):
        raise SystemExit(f"expected {case}, got {found}: {len(hosts)} pods in {len(spines)} spines")
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=positive(int), nargs="+", default=[500, 1000, 2500, 5000])
    parser.add_argument("--repeats", type=positive(int), default=3)
    args = parser.parse_args()
    rows = []
    for nodes in args.nodes:
        runs = [[measure(nodes, 1000, case) for _ in range(args.repeats)] for case in CASES]
        rows.append([str(nodes), *(f"{statistics.median(each):.2f} s" for each in runs)])
    print(markdown_table(["Nodes", *(case.capitalize() for case in CASES)], rows))
    print(f"\nCPU time of one cycle for a gang of 1,000 pods; median of {args.repeats}.")


if __name__ == "__main__":
    run(main)
