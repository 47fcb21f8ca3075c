"""Pausing under a real kubelet, with the agent as the chart's DaemonSet."""

import os
import signal
import time
from types import SimpleNamespace

import pytest

from tests.node.chart import agent_process, agent_total, install_chart, uninstall_chart
from tests.node.cluster import NODE
from tests.node.guarded import BUSY, CONFIG, OBJECTIVE, events, is_frozen, serve_for
from tests.node.lab.calls import call_host
from tests.node.machine import V2, Cgroup, sh, unit_property, wait_for

pytestmark = [pytest.mark.v1, pytest.mark.timeout(600)]

BEST_EFFORT = Cgroup("kubepods.slice/kubepods-besteffort.slice")
RELEASE_PODS = "/api/v1/namespaces/slackwater/pods"


@pytest.fixture(scope="module")
def release(api, kubelet):
    install_chart(api, config=CONFIG)
    yield
    uninstall_chart("--ignore-not-found", "--no-hooks")
    wait_for(lambda: not api.get(RELEASE_PODS)["items"], "the release's pods to go", every_s=1)


@pytest.fixture
def web(release, run_pod):
    """A new one for each test, since the guard may excuse a workload for minutes."""
    pod = run_pod("web", annotations=OBJECTIVE)
    with serve_for(pod) as service:
        wait_for(lambda: service.looks > 1, "the agent to read the page")
        yield SimpleNamespace(pod=pod, service=service)


@pytest.fixture
def paused(web, run_pod):
    def start(name, **spec):
        job = run_pod(name, BUSY, offline=True, resources={}, **spec)
        cgroup = job.container_cgroup()
        web.service.is_harmed = lambda: not is_frozen(cgroup)
        wait_for(lambda: is_frozen(cgroup), "the pause")
        return job, cgroup

    yield start
    web.service.is_harmed = lambda: False


def test_a_paused_pod_outlives_its_liveness_probe_and_is_drained_gracefully(
    api, web, paused, report
):
    # A TCP connection would be accepted by the kernel. This needs the process to run.
    serve = "mkdir /tmp/w; echo ok >/tmp/w/index.html; httpd -p 8080 -h /tmp/w; "
    probe = {"httpGet": {"port": 8080}, "periodSeconds": 5, "timeoutSeconds": 4}
    container = {"livenessProbe": probe | {"failureThreshold": 4}}
    container["command"] = ["sh", "-c", serve + BUSY]
    job, cgroup = paused("probed", container=container, terminationGracePeriodSeconds=300)
    looks = []
    for _ in range(45):  # Without its breaks it would be killed within 24 s.
        looks.append(is_frozen(cgroup))
        time.sleep(1)
    report(f"frozen in {sum(looks)} of {len(looks)} looks")
    assert 0 < sum(looks) < len(looks)
    assert (job.container()["restartCount"], "Killing" in events(api, job)) == (0, False)
    assert "default/web's requests miss its objective" in events(api, job)["GuardPaused"]
    assert "default/probed paused" in events(api, web.pod)["GuardPaused"]

    api.request("PATCH", job.path, {"metadata": {"labels": {"drain": "yes"}}})
    with open(job.log_files()[0]) as log:
        wait_for(lambda: is_frozen(cgroup), "the next pause")
        began_s = time.monotonic()
        drain = ["drain", NODE, "--force", "--pod-selector=drain=yes", "--timeout=100s"]
        try:
            status, output, errors = call_host("client", "kubectl", drain, "")
        finally:
            call_host("client", "kubectl", ["uncordon", NODE], "")
        assert status == 0, output + errors
        assert "stopped cleanly" in log.read()
    report(f"a paused pod was drained in {time.monotonic() - began_s:.0f} s")


def test_a_killed_agent_leaves_nothing_frozen_and_the_kubelet_restarts_without_it(
    api, paused, run_pod, report
):
    job, cgroup = paused("job")
    if V2:  # systemd is seen to reset the tier when a pod comes, and at the latest in a minute.
        wait_for(lambda: BEST_EFFORT.read("cpu.idle") == "1", "the idle tier")
        assert os.sched_getscheduler(cgroup.pids()[0]) == os.SCHED_BATCH
    agent = agent_process(api)
    sh("systemctl", "stop", "kubelet")  # So that no new agent can be what thaws.
    try:
        wait_for(lambda: is_frozen(cgroup), "a pause")
        agent.send_signal(signal.SIGKILL)
        killed_s = time.monotonic()
        wait_for(lambda: not is_frozen(cgroup), "the thaw", timeout_s=30, every_s=0.02)
        report(f"thawed {time.monotonic() - killed_s:.2f} s after kill -9")
        assert BEST_EFFORT.read("cpu.idle") == ("1" if V2 else "0")
        uninstall_chart("--no-hooks")
    finally:
        sh("systemctl", "start", "kubelet")
    run_pod("after", resources={})
    assert (unit_property("kubelet", "NRestarts"), job.container()["restartCount"]) == ("0", 0)
    assert "Failed to start ContainerManager" not in sh("journalctl", "-u", "kubelet")
    assert BEST_EFFORT.read("cpu.idle") == "0"


@pytest.mark.slow
def test_the_accounts_have_the_time_that_the_kernel_held_it_frozen(api, web, paused, report):
    before_s = agent_total(api, "offline_paused_seconds_total")
    _, cgroup = paused("timed")
    frozen_s, began_s = 0.0, time.monotonic()
    now_s = began_s
    while (frozen := is_frozen(cgroup)) or now_s < began_s + 45:
        if now_s >= began_s + 40:
            web.service.is_harmed = lambda: False
        time.sleep(0.05)
        last_s, now_s = now_s, time.monotonic()
        frozen_s += frozen * (now_s - last_s)
    *_, after_s = (agent_total(api, "offline_paused_seconds_total") for _ in range(3))
    report(f"frozen for {frozen_s:.1f} s; the accounts have {after_s - before_s:.1f} s")
    assert frozen_s > 20
    assert after_s - before_s == pytest.approx(frozen_s, rel=0.1)
