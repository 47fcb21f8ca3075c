"""The service and the jobs as pods. No I/O."""

from collections.abc import Sequence
from typing import Any

from benchmarks.day import job as job_script
from benchmarks.day.backlog import Job
from policies.api.actions import BatchNames
from slackwater.demo.scratch import script

NODE = "day"
SERVICE = "service"
PODS_PATH = "/api/v1/namespaces/default/pods"
IMAGE = "example.invalid/app:1"


def service_pod(millicores: int) -> dict[str, Any]:
    """Its servers are started inside it, as by `kubectl exec`, since they talk over pipes."""
    resources = {"requests": {"cpu": f"{millicores}m", "memory": "256Mi"}}
    return _pod(SERVICE, SERVICE, ["sleep", "infinity"], resources, nodeName=NODE)


def job_pod(job: Job, *, borrows: bool) -> dict[str, Any]:
    """A pod that borrows asks slackwater's scheduler for the batch resources."""
    cpu, memory = BatchNames() if borrows else ("cpu", "memory")
    unit = "" if borrows else "m"
    resources = {
        kind: {cpu: f"{millicores}{unit}", memory: f"{job.memory_mib}Mi"}
        for kind, millicores in (
            ("requests", job.request_millicores),
            ("limits", job.limit_millicores),
        )
    }
    arguments = map(str, (job.kind, job.steps, job.workers, job.pause_s))
    command = [*script(job_script.__file__), *arguments]
    scheduler = "slackwater" if borrows else "default-scheduler"
    return _pod(
        job.name,
        f"{job.kind}{'-and-sleep' if job.pause_s else ''}",
        command,
        resources,
        schedulerName=scheduler,
    )


def _pod(
    name: str, app: str, command: Sequence[str], resources: object, **spec: str
) -> dict[str, Any]:
    container = {"name": "main", "image": IMAGE, "command": command, "resources": resources}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": app}},
        "spec": {"containers": [container], "restartPolicy": "Never", **spec},
    }
