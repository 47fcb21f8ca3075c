"""What the command line tells the agent."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from basics.errors import InputError
from policies.api.actions import BatchNames

_NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


@dataclass(frozen=True, kw_only=True)
class Options:
    version: str
    config: Path | None = None
    supported_features: str | None = None
    node_name: str = ""
    kubeconfig: Path | None = None
    pods: Path | None = None
    state_dir: Path
    listen: tuple[str, int]
    once: bool = False
    dry_run: bool = False
    batch_names: BatchNames = field(default_factory=BatchNames)

    def uses_api(self) -> bool:
        """A node name or credentials mean Kubernetes. With neither, this is bare metal."""
        in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ
        if self.pods or not (self.node_name or self.kubeconfig or in_cluster):
            return False
        if not self.node_name:
            raise InputError("no node name: give --node-name, RUBIK_NODE_NAME or KUBE_NODE_NAME")
        if not _NODE_NAME.fullmatch(self.node_name):
            raise InputError(f"{self.node_name!r} is not a node name: see `kubectl get nodes`")
        return True


def node_name(flag: str | None) -> str:
    name = flag or os.environ.get("RUBIK_NODE_NAME") or os.environ.get("KUBE_NODE_NAME") or ""
    return name.strip()
