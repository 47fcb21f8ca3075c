"""What must be true of the agent's surroundings, and what to do where it is not."""

import os
from dataclasses import dataclass

from agent.kernel.node import Node
from host.processes import running, sees_all_processes

PEERS = {
    "rubik": "Rubik",
    "vc-agent": "Volcano's agent",
    "volcano-agent": "Volcano's agent",
    "koordlet": "Koordinator's koordlet",
}


@dataclass(frozen=True)
class Finding:
    message: str
    remedy: str
    blocks: bool = False
    """The agent can protect nothing until it is put right."""

    def __str__(self) -> str:
        return f"{self.message}; {self.remedy}"


def check(node: Node) -> list[Finding]:
    findings = []
    root = node.tree.layout.primary.root
    if not os.access(root, os.W_OK) and os.statvfs(root).f_flag & os.ST_RDONLY:
        remedy = "mount the host's /sys/fs/cgroup writable at agent.cgroupRoot"
        findings.append(Finding(f"{root} is mounted read-only", remedy, blocks=True))
    elif not os.access(root, os.W_OK) and os.geteuid() != 0:
        findings.append(Finding(f"no right to write to {root}", "run as root"))
    if not node.proc_root.is_dir():
        remedy = "mount the host's /proc there, or correct agent.procRoot"
        findings.append(Finding(f"{node.proc_root} does not exist", remedy))
    elif not sees_all_processes(node.proc_root):
        remedy = "run in the host's PID namespace (hostPID: true)"
        findings.append(Finding("the node's processes are not visible", remedy))
    findings += [
        Finding(
            f"{PEERS[name]} is also running on this node (PID {pid})",
            "stop it: two agents overwrite each other's values",
        )
        for name, pid in running(node.proc_root, set(PEERS)).items()
    ]
    return findings
