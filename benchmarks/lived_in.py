"""A node as the agent would meet it: pods in a real API server, and their cgroups in the kernel."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.netnode import UPLINK
from benchmarks.podnet import PodNetwork
from slackwater.demo.confined import ConfinedAgent
from slackwater.demo.pods import Pod
from slackwater.demo.scratch import ScratchNode, idlest_cpus, scratch_node

# The guard passes over a workload that has not run, so online pods wake four times a second.
_WAKES = ["tail", "---disable-inotify", "--follow", "--sleep-interval=0.25", __file__]
# A benchmark must not set real memory or disk limits, so on v1 plain files stand in for them.
_STAND_INS = {
    "memory": {
        "memory.high": "max",
        "memory.low": "0",
        "memory.min": "0",
        "memory.limit_in_bytes": "-1",
        "memory.usage_in_bytes": "67108864",
        "memory.stat": "".join(f"counter_{n} 0\n" for n in range(39)) + "total_inactive_file 0",
    },
    "blkio": {
        f"blkio.throttle.{way}_{unit}_device": ""
        for way in ("read", "write")
        for unit in ("bps", "iops")
    },
}


@dataclass(frozen=True)
class StoredPod(Pod):
    stored_uid: str = ""

    @property
    def uid(self) -> str:
        return self.stored_uid


def typical_pod(name: str, number: int) -> StoredPod:
    """Of every 11: four are offline, and one each asks for turbo, burst and memory protection."""
    if number % 11 < 4:
        return StoredPod(name, "BestEffort", offline=True)
    annotations = {
        4: {"volcano.sh/quota-turbo": "true"},
        5: {"volcano.sh/enable-quota-burst": "true"},
        6: {"volcano.sh/colocation-config": '{"memoryQos": {"lowRatio": 50}}'},
    }.get(number % 11, {})
    return StoredPod(
        name, "Burstable", millicores=10, limit_millicores=500, annotations=annotations
    )


def stand_in(root: Path, group: str, files: Mapping[str, str]) -> None:
    """Make plain files for a cgroup, and for each above it that has none yet."""
    path = root / group
    if not path.exists():
        if group:
            stand_in(root, os.path.dirname(group), files)
        path.mkdir()
        for file, text in files.items():
            (path / file).write_text(text)


def configure_node_agent(scratch: ScratchNode, config: dict[str, Any]) -> None:
    """`config` cannot lift the confinement."""
    directory = scratch.directory
    confinement = {
        "cgroupRoot": str(scratch.agent_root),
        "sysRoot": str(directory),  # So that it finds no real resctrl or disk.
        "writeSysctls": False,
    }
    if not (directory / "devices").exists():  # But the real CPUs, for the guard.
        (directory / "devices").mkdir()
        (directory / "devices/system").symlink_to("/sys/devices/system")
    config = config | {"agent": config.get("agent", {}) | confinement}
    (directory / "config.new").write_text(json.dumps(config))
    (directory / "config.new").replace(directory / "config.json")


def start_node_agent(
    scratch: ScratchNode, name: str, config: dict[str, Any], kubeconfig: Path, *variables: str
) -> subprocess.Popen[str]:
    """Run the agent of the Node `name`, confined, until it is ready. `variables` are NAME=VALUE."""
    directory, agent = scratch.directory, ConfinedAgent(scratch.directory)
    configure_node_agent(scratch, config)
    command = ["env", *variables, sys.executable, "-P", "-m", "slackwater", "agent"]
    command += [f"--config={directory}/config.json", f"--state-dir={directory}/state"]
    command += [f"--kubeconfig={kubeconfig}", f"--node-name={name}", "--listen=127.0.0.1:0"]
    with agent.log.open("a") as log:
        process = scratch.spawn("system", command, log)
    agent.wait_ready(process)
    return process


class LivedInNode:
    def __init__(
        self, cluster: Any, name: str, scratch: ScratchNode, network: PodNetwork | None
    ) -> None:
        self.cluster, self.name, self.scratch, self.network = cluster, name, scratch, network
        self.agent = ConfinedAgent(scratch.directory)
        cluster.create_node(name, cpu=str(len(scratch.cpus)))

    def start_pods(self, pods: Sequence[StoredPod], *, processes: bool) -> list[StoredPod]:
        if self.network:
            addresses = self.network.plug(len(pods))
            pods = [replace(pod, address=each) for pod, each in zip(pods, addresses, strict=True)]
        with ThreadPoolExecutor(4) as pool:
            stored = list(pool.map(self._create, pods))
        for pod in stored:
            self.scratch.make_for(pod, pod.group)
            self.scratch.make_for(pod, pod.container_group)
            self.scratch.make(f"{pod.group}/sandbox")
            for group in (pod.group, pod.container_group, f"{pod.group}/sandbox"):
                self._stand_in(group)
            if processes:
                self.scratch.spawn(
                    pod.container_group, ["sleep", "3600"] if pod.offline else _WAKES
                )
        return stored

    def stop_pods(self, pods: Sequence[StoredPod]) -> None:
        if self.network:
            self.network.unplug([pod.address for pod in pods])
        for pod in pods:
            self.scratch.remove(pod.group)
            for name in _STAND_INS:
                shutil.rmtree(
                    self.scratch.directory / "cgroup" / name / pod.group, ignore_errors=True
                )
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.cluster.delete_pod, (pod.name for pod in pods)))

    def start_agent(self, config: dict[str, Any], kubeconfig: Any) -> subprocess.Popen[str]:
        link = self.scratch.directory / "class/net" / UPLINK
        link.mkdir(parents=True, exist_ok=True)
        (link / "speed").write_text("10000\n")
        return start_node_agent(self.scratch, self.name, config, kubeconfig)

    def status(self) -> Any:
        return json.loads(self.agent.get("/status")[1])

    def _create(self, pod: StoredPod) -> StoredPod:
        manifest = pod.manifest()
        manifest["metadata"]["namespace"] = "default"
        manifest["spec"]["nodeName"] = self.name
        manifest["spec"]["containers"][0]["image"] = "example.invalid/app:1"
        status = manifest.pop("status")
        del manifest["metadata"]["uid"]
        stored = self.cluster.request("POST", "/api/v1/namespaces/default/pods", manifest)
        self.cluster.patch_pod(pod.name, {"status": status}, subresource="/status")
        return replace(pod, stored_uid=stored["metadata"]["uid"])

    def _stand_in(self, group: str) -> None:
        for name, files in _STAND_INS.items() if self.scratch.version == 1 else ():
            stand_in(self.scratch.agent_root / name, group, files)


@contextmanager
def lived_in_node(
    cluster: Any, name: str, pods: int, network: PodNetwork | None, files_in: str | None = None
) -> Iterator[LivedInNode]:
    with scratch_node([], idlest_cpus(), files_in, guarded=True) as scratch:
        node = LivedInNode(cluster, name, scratch, network)
        node.start_pods([typical_pod(f"{name}-{n}", n) for n in range(pods)], processes=True)
        yield node
