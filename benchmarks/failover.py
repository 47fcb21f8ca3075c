"""Kill the leading scheduler halfway through its binds, against a real etcd and API server.

The pods fill the nodes exactly, and a few more wait, so a bind that the successor did not know of
would overcommit a node. Both replicas have the chart's roles and the default election timing.
"""

import argparse
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness import markdown_table, positive, run

# The tests' helpers have no annotations, so they are kept from mypy.
controlplane, live, manifests = (
    import_module(f"tests.support.{name}")
    for name in ("controlplane", "livescheduler", "scheduling")
)

PODS_PER_NODE = 6
TOO_MANY = 10


def all_pods(plane: Any) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = plane.request("GET", "/api/v1/pods")["items"]
    return items


def node_by_pod(plane: Any) -> dict[str, str]:
    bound = (pod for pod in all_pods(plane) if pod["spec"].get("nodeName"))
    return {pod["metadata"]["uid"]: pod["spec"]["nodeName"] for pod in bound}


def settled(plane: Any) -> bool:
    """Each pod is bound, or has been told why not."""
    return all(pod["status"].get("conditions") for pod in all_pods(plane))


def measure(plane: Any, directory: Path, nodes: int) -> dict[str, int]:
    room = nodes * PODS_PER_NODE
    kubeconfig = live.scheduler_kubeconfig(
        plane, [manifests.thing("Namespace", live.NAMESPACE), *live.render("scheduler-rbac.yaml")]
    )
    live.submit(plane, [manifests.node(f"node-{index}", PODS_PER_NODE) for index in range(nodes)])
    live.submit(plane, manifests.pods("job", room + TOO_MANY))
    with live.Scheduler(kubeconfig, directory / "one") as leader:
        leader.wait_for("event=leading")
        with live.Scheduler(kubeconfig, directory / "two") as successor:
            controlplane.wait_until(
                lambda: leader.log().count("event=bound") >= room // 2, "half of the binds", 120
            )
            leader.process.kill()
            killed, before = time.monotonic(), node_by_pod(plane)
            if len(before) == room:
                raise OSError("the leader had bound everything before it died; use more nodes")
            successor.wait_for("event=bound", 120)
            gap_s = time.monotonic() - killed
            while not settled(plane):
                if time.monotonic() - killed > 240:
                    raise OSError("some pods were neither bound nor given a reason")
                time.sleep(1)
            after = node_by_pod(plane)
    return {
        "Pods that fit": room,
        "Bound at the kill": len(before),
        "Seconds to the next bind": round(gap_s),
        "Bound in the end": len(after),
        "Pods lost": room - len(after) + len(before.items() - after.items()),
        "Nodes overcommitted": len({node for node, _ in live.overcommitted(plane)}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=positive(int), default=500)
    nodes = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as directory, controlplane.ControlPlane(directory) as plane:
        counts = measure(plane, Path(directory), nodes)
    print(markdown_table(list(counts), [[str(count) for count in counts.values()]]))
    if counts["Pods lost"] or counts["Nodes overcommitted"]:
        sys.exit(1)


if __name__ == "__main__":
    run(main)
