"""Install the chart in the guest's cluster, with the image that the lab assembled."""

import json

import psutil

from tests.node.cluster import Pod, helm
from tests.node.machine import sh, wait_for

RELEASE = ("slackwater", "--namespace=slackwater")
FEATURES = ["preemption", "guard", "overSubscription", "resources", "eviction"]  # As recommended.
IMAGE = {"repository": "lab.test/slackwater", "tag": "1", "pullPolicy": "Never"}


def install_chart(api, **values):
    """Install or upgrade, and wait until the agent is Ready."""
    settings = [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
    settings.append(f"--set-json=image={json.dumps(IMAGE)}")
    helm("upgrade", "--install", "--create-namespace", *RELEASE, "packaging/chart", *settings)

    def is_rolled_out():
        daemons = api.get("/apis/apps/v1/namespaces/slackwater/daemonsets/slackwater-agent")
        status = daemons["status"]
        current = status.get("observedGeneration") == daemons["metadata"]["generation"]
        return current and status.get("updatedNumberScheduled") == status["numberReady"] == 1

    wait_for(is_rolled_out, "the agent's pod to be Ready", timeout_s=240, every_s=1)


def uninstall_chart(*flags):
    helm("uninstall", *RELEASE, *flags)


def agent_pod(api):
    selector = "labelSelector=app.kubernetes.io/component%3Dagent"
    (manifest,) = api.get(f"/api/v1/namespaces/slackwater/pods?{selector}")["items"]
    return Pod(api, manifest)


def agent_process(api):
    processes = map(psutil.Process, agent_pod(api).container_cgroup().pids())
    return next(each for each in processes if "agent" in each.cmdline())


def _from_agent(api, path, start):
    """On a full, emulated CPU a pass can last so long that the agent answers 503."""
    fetch = ["busybox", "wget", "-qO-", f"http://127.0.0.1:3300{path}"]

    def answer():
        text = sh("nsenter", "-t", agent_process(api).pid, "-n", *fetch, check=False)
        return text.startswith(start) and text

    return wait_for(answer, f"the agent's {path}", every_s=1)


def agent_status(api):
    return json.loads(_from_agent(api, "/status", "{"))


def agent_total(api, metric, label=""):
    """The sum of the series that have this label, such as cause="evicted"."""
    lines = _from_agent(api, "/metrics", "#").splitlines()
    mine = (line for line in lines if line.startswith(f"slackwater_{metric}{{") and label in line)
    return sum(float(line.rpartition(" ")[2]) for line in mine)
