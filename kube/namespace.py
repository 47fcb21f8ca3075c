"""Where the agent and the scheduler keep their own Leases and state."""

import os
from pathlib import Path

_OF_THE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def own_namespace() -> str:
    if name := os.environ.get("KUBE_POD_NAMESPACE", "").strip():
        return name
    try:
        return _OF_THE_ACCOUNT.read_text().strip() or "kube-system"
    except OSError:
        return "kube-system"
