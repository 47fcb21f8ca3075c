"""The real scheduler against a real API server, under the roles that the chart grants."""

import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from kube.quantity import parse_quantity
from tests.support.controlplane import wait_until
from tests.support.scheduling import flat
from tests.support.tools import conda_tool

CHART = Path(__file__).parents[2] / "packaging" / "chart"
NAMESPACE, ACCOUNT = "slackwater", "slackwater-scheduler"
_KILLING = """
import itertools, os, signal, sys
from scheduler.live import writes
from slackwater.cli import main
number, pid = int(sys.argv.pop(1)), int(sys.argv.pop(1))
numbers, bind = itertools.count(1), writes.bind
def counted(*args):
    if next(numbers) == number:
        os.kill(pid or os.getpid(), signal.SIGKILL)
    bind(*args)
writes.bind = counted
sys.exit(main())
"""


def killing_at_bind(number, pid=0):
    """A `program` that kills `pid`, or else itself, while other binds are under way.

    A kill from outside may come after the last bind: the log trails them.
    """
    return ("-c", _KILLING, str(number), str(pid))


def render(template, *settings):
    command = [conda_tool("helm"), "template", CHART, f"--namespace={NAMESPACE}"]
    command += ["-s", f"templates/{template}"]
    command += [f"--set={each}" for each in ("scheduler.enabled=true", *settings)]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return list(filter(None, yaml.safe_load_all(text)))


def scheduler_kubeconfig(cluster, manifests=None):
    for manifest in manifests or render("scheduler-rbac.yaml"):
        cluster.create(manifest)
    for group, resource in (("", "pods"), ("coordination.k8s.io", "leases")):
        asked = {"group": group, "resource": resource, "verb": "list", "namespace": NAMESPACE}
        spec = {"user": f"system:serviceaccount:{NAMESPACE}:{ACCOUNT}", "resourceAttributes": asked}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(
            lambda p=path, s=spec: cluster.request("POST", p, {"spec": s})["status"]["allowed"],
            "the scheduler's roles",
        )
    return cluster.kubeconfig(ACCOUNT, {"token": cluster.token(ACCOUNT, NAMESPACE)})


class Scheduler:
    """One process. Use as a context manager; keyword arguments are the config's keys."""

    def __init__(
        self, kubeconfig, directory, *, program=("-m", "slackwater"), flags=(), **settings
    ):
        directory.mkdir(exist_ok=True)
        config, self._log = directory / "scheduler.json", directory / "scheduler.log"
        config.write_text(json.dumps(settings))
        command = [sys.executable, *program, "scheduler", "--listen=127.0.0.1:0"]
        command += [f"--kubeconfig={kubeconfig}", f"--config={config}", *flags]
        env = os.environ | {"KUBE_POD_NAMESPACE": NAMESPACE}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env)

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        self.process.terminate()
        self.process.wait(60)
        if failed:
            print(self.log()[-5000:])

    def log(self):
        return self._log.read_text()

    def wait_for(self, pattern, timeout_s=60):
        return wait_until(
            lambda: re.search(pattern, self.log()), f"{pattern} in the log", timeout_s
        )

    def get(self, path):
        address = self.wait_for(r"listen=(\S+)\n")[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{address}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()


def submit(cluster, *manifests):
    """Create nodes and pods, many at a time. The server sets the UIDs and times."""

    def create(manifest):
        metadata = dict(manifest["metadata"], uid=None, creationTimestamp=None)
        inside = f"namespaces/{metadata['namespace']}/" if "namespace" in metadata else ""
        path = f"/api/v1/{inside}{manifest['kind'].lower()}s"
        cluster.request("POST", path, manifest | {"metadata": metadata})

    manifests = list(flat(manifests))
    for name in {each["metadata"].get("namespace") for each in manifests} - {None}:
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, manifests))


def overcommitted(cluster):
    """The nodes and resources of which the bound pods request more than there is."""
    used = Counter()
    for pod in cluster.request("GET", "/api/v1/pods")["items"]:
        if node := pod["spec"].get("nodeName"):
            used[node, "pods"] += 1
            for container in pod["spec"]["containers"]:
                for name, amount in container["resources"].get("requests", {}).items():
                    used[node, name] += parse_quantity(amount)
    nodes = cluster.request("GET", "/api/v1/nodes")["items"]
    has = {node["metadata"]["name"]: node["status"]["allocatable"] for node in nodes}
    return [key for key, amount in used.items() if amount > parse_quantity(has[key[0]][key[1]])]
