"""Where the agent and the scheduler keep their own Leases and state."""

import os
from pathlib import Path

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def own_namespace() -> str:
    if name := os.environ.get("KUBE_POD_NAMESPACE", "").strip():
        return name
    try:
        return (SERVICE_ACCOUNT_DIR / "namespace").read_text().strip() or "kube-system"
    except OSError:
        return "kube-system"
