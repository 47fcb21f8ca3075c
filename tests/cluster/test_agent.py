"""The real agent between a real API server and this machine's kernel."""

from pathlib import Path

import pytest
from inotify_simple import INotify, flags

from tests.support.daemon import eventually, is_idle, kernel_host
from tests.support.pods import pod_manifest
from tests.support.rig import OFFLINE


@pytest.fixture
def host(tmp_path):
    with kernel_host(tmp_path) as host:
        yield host


def run_pod(cluster, host, name, node, annotations=None):
    stored = cluster.create_pod(pod_manifest(name, node=node, annotations=annotations))
    return host.make_pod(stored)


def contents(path):
    names = ("cpu.idle", "cpu.shares", "cpu.weight", "cpu.cfs_quota_us", "cpu.max")
    return {file: file.read_text() for name in names for file in path.rglob(name)}


def test_marks_repairs_rests_and_outlasts_the_api_server(cluster, host):
    cluster.create_node("agent-1")
    web = run_pod(cluster, host, "agent-web", "agent-1")
    elsewhere = run_pod(cluster, host, "agent-elsewhere", "agent-other", OFFLINE)
    untouched = contents(web) | contents(elsewhere)
    host.configure({"reconcileInterval": 1})
    host.start("--kubeconfig", cluster.agent_kubeconfig, RUBIK_NODE_NAME="agent-1")

    batch = run_pod(cluster, host, "agent-batch", "agent-1", OFFLINE)
    run_pod(cluster, host, "agent-typo", "agent-1", {"volcano.sh/preemptable": "ture"})
    eventually(lambda: is_idle(batch))
    (batch / "cpu.idle").write_text("0")
    eventually(lambda: host.logged("knob_repaired"))
    assert is_idle(batch)

    with INotify() as inotify:  # The kernel's word, not the agent's, that nothing is written.
        for path in (host.cgroups, *filter(Path.is_dir, host.cgroups.rglob("*"))):
            inotify.add_watch(path, flags.CLOSE_WRITE)
        assert inotify.read(timeout=3500) == []
    assert contents(web) | contents(elsewhere) == untouched
    for name, reason in (("agent-batch", "Managed"), ("agent-typo", "UnclearClass")):
        events = eventually(lambda name=name: cluster.events_for(name))
        assert [event["reason"] for event in events] == [reason]

    cluster.stop_apiserver()  # Losing the source neither ends nor blinds the agent.
    try:
        eventually(host.problems)
        (batch / "cpu.idle").write_text("0")
        eventually(lambda: is_idle(batch))
        assert host.get("/healthz")[0] == 200
    finally:
        cluster.start_apiserver()
    cluster.patch_pod(
        "agent-batch", {"metadata": {"annotations": {"volcano.sh/preemptable": None}}}
    )
    eventually(lambda: (batch / host.weight_file).read_text() == "102\n")


def test_node_labels_choose_the_settings(cluster, host):
    cluster.create_node("agent-2")
    batch = run_pod(cluster, host, "labelled-batch", "agent-2", OFFLINE)
    override = {
        "selector": {"matchLabels": {"pool": "a"}},
        "config": {"agent": {"enabledFeatures": ["CPUQoS"]}},
    }
    host.configure({"enabledFeatures": []}, nodeOverrides=[override])
    host.start("--kubeconfig", cluster.agent_kubeconfig, "--node-name", "agent-2")
    assert not is_idle(batch)

    def label(labels):
        patch = {"metadata": {"labels": labels}}
        cluster.request(
            "PATCH", "/api/v1/nodes/agent-2", patch, content_type="application/merge-patch+json"
        )

    label({"pool": "a"})
    eventually(lambda: is_idle(batch))
    label({"volcano.sh/colocation": "false"})
    eventually(lambda: not is_idle(batch))
    assert host.status()["featuresOffByLabel"] == ["preemption.cpu"]


def test_once_names_a_missing_verb(cluster, host):
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}]
    cluster.create_account("podless", rules)
    kubeconfig = cluster.kubeconfig("podless", {"token": cluster.token("podless")})
    result = host.run("agent", "--once", "--kubeconfig", kubeconfig, KUBE_NODE_NAME="agent-1")
    assert result.returncode == 1
    assert "list" in result.stderr
    assert "pods" in result.stderr
    assert "Traceback" not in result.stderr
