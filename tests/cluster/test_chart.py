"""A real API server accepts the chart and the manifests, and their roles grant what they say."""

import json
import subprocess
import sys

import pytest

from kube.client import connect
from kube.errors import ApiError
from tests.support.chart import CHART, SWITCHES, helm
from tests.support.controlplane import AGENT_ACCOUNT, MANIFEST, ControlPlane, wait_until
from tests.support.tools import conda_tool


@pytest.fixture(scope="module")
def own_cluster(cluster, tmp_path_factory):
    """The chart's names are fixed, and other tests rely on the shared cluster's roles."""
    with ControlPlane(tmp_path_factory.mktemp("chart")) as control_plane:
        yield control_plane


def kubectl(cluster, *arguments):
    command = [conda_tool("kubectl"), f"--kubeconfig={cluster.admin_kubeconfig}", *arguments]
    done = subprocess.run(
        [*command, f"--cache-dir={cluster.directory}"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")  # Warnings, as of Pod Security, count too.
    return done.stdout


def test_manifests_apply_strictly_and_without_warnings(own_cluster):
    files = ["-f", MANIFEST, "-f", MANIFEST.with_name("uninstall.yaml")]
    created = kubectl(own_cluster, "apply", "--validate=strict", *files)
    assert "daemonset.apps/slackwater-agent created" in created
    assert "job.batch/slackwater-uninstall created" in created
    kubectl(own_cluster, "delete", "--wait=false", *files)


def test_switches_grant_their_verbs_and_take_them_back(own_cluster):
    release = ["slackwater", "--namespace=agents", f"--kubeconfig={own_cluster.admin_kubeconfig}"]

    def install(switches):
        values = dict.fromkeys(SWITCHES, switches)
        done = helm("upgrade", "--install", "--create-namespace", *release, CHART, values=values)
        assert done.returncode == 0, done.stderr

    def may(verb, resource, **more):
        spec = {
            "user": f"system:serviceaccount:agents:{AGENT_ACCOUNT}",
            "resourceAttributes": {"verb": verb, "resource": resource, **more},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return own_cluster.request("POST", path, {"spec": spec})["status"]["allowed"]

    def optional_rights():
        return {
            may("patch", "nodes", subresource="status"),
            may("create", "pods", subresource="eviction", namespace="default"),
            may("patch", "leases", group="coordination.k8s.io", namespace="agents"),
        }

    install(True)
    wait_until(lambda: optional_rights() == {True}, "the grants")
    assert not may("patch", "leases", group="coordination.k8s.io", namespace="kube-node-lease")
    install(False)
    wait_until(lambda: optional_rights() == {False}, "the grants to go")
    assert may("watch", "pods")
    assert helm("uninstall", "--no-hooks", *release).returncode == 0


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/api/v1/secrets"),
        ("GET", "/api/v1/configmaps"),
        ("DELETE", "/api/v1/namespaces/default/pods/absent"),
    ],
)
def test_account_of_the_cluster_tests_has_only_the_charts_rights(cluster, method, path):
    client = connect(cluster.agent_kubeconfig)
    with pytest.raises(
        ApiError, match=f"system:serviceaccount:slackwater:{AGENT_ACCOUNT}"
    ) as error:
        client.request(method, path)
    assert error.value.status == 403


def test_missing_verb_is_named_with_its_remedy(cluster, tmp_path):
    rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}
    cluster.create_account("blind-to-pods", [rule])
    kubeconfig = cluster.kubeconfig("blind-to-pods", {"token": cluster.token("blind-to-pods")})
    (tmp_path / "cgroup.controllers").write_text("cpu\n")
    (tmp_path / "config.json").write_text(json.dumps({"agent": {"cgroupRoot": str(tmp_path)}}))
    flags = [f"--kubeconfig={kubeconfig}", f"--config={tmp_path / 'config.json'}"]
    command = [sys.executable, "-m", "slackwater", "agent", "--once", "--dry-run", "--node-name=n"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True)
    assert done.returncode == 1
    assert 'the verb "list" on "pods" in a ClusterRole' in done.stderr
    assert "Traceback" not in done.stderr
