"""The guides' own commands, taken from their pages, do what the pages say."""

import contextlib
import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.node.chart import RELEASE, agent_pod
from tests.node.cluster import NODE, helm, pod_runner
from tests.node.guide import Guide
from tests.node.machine import Cgroup, sh, unit_property, wait_for
from tests.node.marks import is_marked

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

DAEMON_SET = "/apis/apps/v1/namespaces/slackwater/daemonsets/slackwater-agent"
RELEASE_PODS = "/api/v1/namespaces/slackwater/pods"
SLEEP = "230"  # clock_nanosleep on x86-64.
WITH_ITS_PODS = {"propagationPolicy": "Background"}


def test_systemd_guide(tmp_path):
    guide, backup = Guide("install-systemd.md", tmp_path), Cgroup("system.slice/backup.service")
    config = Path("/etc/slackwater/config.json")
    config.parent.mkdir(exist_ok=True)
    config.write_text(re.search(r"```json\n(.*?)```", guide.text, re.DOTALL)[1])
    sh("systemd-run", "--unit=backup", "--property=CPUWeight=100", "sleep", "infinity")

    guide.run("cp systemd/")
    assert re.search(r"would_write.*backup\.service", guide.run("--dry-run"))
    assert backup.read("cpu.idle") == "0"
    assert re.search(r"backup\.service +offline", guide.run("enable --now"))
    assert is_marked(backup)
    assert "slackwater_offline.slice" in guide.run("run --offline")
    guide.run("systemctl reload")
    pid = unit_property("slackwater", "MainPID")
    guide.run("systemctl restart")
    assert unit_property("slackwater", "MainPID") not in (pid, "0")
    assert is_marked(backup)

    spec = Path("packaging/slackwater.spec").read_text()
    on_removal = re.search(r"^%preun\n(.*?)^%", spec, re.DOTALL | re.MULTILINE)[1]
    sh("sh", "-c", on_removal, "rpm", "1")  # An upgrade.
    assert is_marked(backup)
    sh("sh", "-c", on_removal, "rpm", "0")
    assert backup.read("cpu.idle") == "0"

    guide.run("enable --now")
    assert is_marked(backup)
    assert "0 failed" in guide.run("disable --now")
    assert backup.read("cpu.idle") == "0"

    # They need an index.
    assert guide.not_run() == ["sudo dnf", "sudo python3", "sudo micromamba", "make completion"]
    sh("systemctl", "stop", "backup", "slackwater_offline.slice")
    config.unlink()
    shutil.rmtree("/var/lib/slackwater")


@pytest.fixture(scope="module")
def batch(api, kubelet):
    """An offline pod, on a node that has pulled the image that the guides push."""
    pushed = re.search(r"podman push (\S+)", Path("docs/install-kubernetes.md").read_text())[1]
    sh("ctr", "-n", "k8s.io", "images", "tag", "--force", "lab.test/slackwater:1", pushed)
    with pod_runner(api) as run:
        yield run("batch", offline=True)


def label_node(api, labels):
    api.request("PATCH", f"/api/v1/nodes/{NODE}", {"metadata": {"labels": labels}})


def wait_for_mark(pod, value):
    wait_for(lambda: pod.cgroup.read("cpu.idle") == value, f"cpu.idle {value}", every_s=1)


def wait_until_gone(api):
    wait_for(lambda: not api.get(RELEASE_PODS)["items"], "the release's pods to go", every_s=1)


def interrupt_once_shown(container):
    """Press Ctrl-C in `status --watch`, once it sleeps after its first screen."""

    def watcher():
        for pid in container.pids():
            with contextlib.suppress(OSError):
                watches = b"--watch" in Path(f"/proc/{pid}/cmdline").read_bytes()
                if watches and Path(f"/proc/{pid}/syscall").read_text().split()[0] == SLEEP:
                    return pid
        return None

    os.kill(wait_for(watcher, "the first screen", every_s=1), signal.SIGINT)


def test_rollout_guide(api, batch, tmp_path):
    guide, undo = Guide("rollout.md", tmp_path), Guide("undo.md", tmp_path)
    assert re.search(r"preemption\.cpu +fallback", guide.run("helm install"))
    assert "default/batch" in guide.run("would_write")
    assert batch.cgroup.read("cpu.idle") == "0"

    guide.run("dryRun=false")
    wait_for_mark(batch, "1")
    with ThreadPoolExecutor() as pool:
        pool.submit(interrupt_once_shown, agent_pod(api).container_cgroup())
        assert re.search(r"default/batch +offline", guide.run("--watch"))

    # A node that loses its agent keeps its marks, until they are restored there.
    label_node(api, {"slackwater": None, "pool": "batch"})
    wait_until_gone(api)
    assert batch.cgroup.read("cpu.idle") == "1"
    undo.run("slackwater restore")
    assert batch.cgroup.read("cpu.idle") == "0"

    guide.run("pool=batch")
    assert "slackwater" not in api.get(DAEMON_SET)["spec"]["template"]["spec"]["nodeSelector"]
    assert f"on {NODE}: ready" in guide.run("--field-selector")

    undo.run("colocation=false")
    wait_for_mark(batch, "0")
    label_node(api, {"volcano.sh/colocation": None})
    wait_for_mark(batch, "1")
    guide.run("helm uninstall")
    assert batch.cgroup.read("cpu.idle") == "0"
    assert guide.not_run() == undo.not_run() == []
    wait_until_gone(api)


def test_kubernetes_guide(api, batch, tmp_path):
    guide = Guide("install-kubernetes.md", tmp_path)
    assert re.search(r"preemption\.cpu +fallback", guide.run("helm install"))
    wait_for_mark(batch, "1")

    # A node that is down fails the uninstall, and the rollback brings the agents back.
    helm(
        "upgrade", *RELEASE, "packaging/chart", "--reuse-values", "--set=uninstall.timeoutSeconds=1"
    )
    guide.run("helm upgrade")
    before = api.get(DAEMON_SET)["spec"]
    down = {"metadata": {"name": "down", "labels": {"kubernetes.io/os": "linux"}}}
    api.request("POST", "/api/v1/nodes", down)
    assert "Error" in guide.run("helm uninstall", check=False)
    assert api.get(DAEMON_SET)["spec"] != before
    api.request("DELETE", "/api/v1/nodes/down")
    guide.run("helm rollback")
    assert api.get(DAEMON_SET)["spec"] == before
    assert json.loads(helm("status", *RELEASE, "--output=json"))["info"]["status"] == "deployed"
    helm("uninstall", *RELEASE, "--no-hooks")
    job = "/apis/batch/v1/namespaces/slackwater/jobs/slackwater-uninstall"
    api.request("DELETE", job, WITH_ITS_PODS)
    wait_until_gone(api)

    guide.run("packaging/slackwater.yaml | kubectl apply")
    wait_for(lambda: api.get(DAEMON_SET)["status"]["numberReady"], "the agent", every_s=1)
    wait_for_mark(batch, "1")
    guide.run("packaging/uninstall.yaml | kubectl apply")
    assert batch.cgroup.read("cpu.idle") == "0"
    assert api.get("/api/v1/namespaces/slackwater") is None
    assert guide.not_run() == ["podman build"]
