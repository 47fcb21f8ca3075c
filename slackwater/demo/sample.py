"""Without the right to make cgroups: the real agent's writes to a node made of plain files."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cgroupfs.spelling import millicores_to_shares, shares_to_weight
from slackwater.demo.confined import ConfinedAgent
from slackwater.demo.pods import Pod, tier_shares
from slackwater.demo.scratch import PREFIX

CPUS = 16
PODS = (
    Pod("database", "Guaranteed", millicores=4000),
    Pod("web", "Burstable", millicores=2000),
    Pod("training", "Burstable", offline=True, millicores=6000),
    Pod("transcode", "BestEffort", offline=True),
)


@dataclass(frozen=True)
class Change:
    subject: str  # A pod's name, or the path of a cgroup above the pods.
    file: str
    before: str
    after: str
    reason: str


def sample_files() -> dict[tuple[str, str], str]:
    """A cgroup v2 node as the kubelet leaves it: the text of each file, by cgroup and name."""
    weights = tier_shares(PODS, CPUS)
    for pod in PODS:
        weights[pod.group] = weights[pod.container_group] = millicores_to_shares(
            pod.request_millicores
        )
    files = {("", "cgroup.controllers"): "cpu"}
    for group, cpu_shares in weights.items():
        files[group, "cgroup.controllers"] = "cpu"
        files[group, "cgroup.procs"] = ""
        files[group, "cpu.idle"] = "0"
        files[group, "cpu.max"] = "max 100000"
        files[group, "cpu.weight"] = str(shares_to_weight(cpu_shares))
    return files


def sample_changes() -> list[Change]:
    before = sample_files()
    with tempfile.TemporaryDirectory(prefix=PREFIX) as directory:
        root = Path(directory, "cgroup")
        for (group, name), text in before.items():
            (root / group).mkdir(parents=True, exist_ok=True)
            (root / group / name).write_text(f"{text}\n")
        agent = ConfinedAgent(Path(directory))
        command = [*agent.prepare(root, PODS, {"agent": {"logFormat": "json"}}), "--once"]
        with agent.log.open("w") as log:
            status = subprocess.run(command, stdout=log, stderr=log).returncode
        if status:
            raise agent.failure(f"ended with status {status}")
        after = {key: root.joinpath(*key).read_text().strip() for key in before}
        events = [
            json.loads(line) for line in agent.log.read_text().splitlines() if line[:1] == "{"
        ]
    reasons = {each["group"]: each["reason"] for each in events if each["event"] == "knob_written"}
    names = {pod.group: pod.name for pod in PODS}
    return [
        Change(names.get(group, group), name, text, after[group, name], reasons[group])
        for (group, name), text in before.items()
        if after[group, name] != text
    ]
