"""The scheduler's process against a real API server, under the chart's roles."""

import base64
import gzip
import json
import signal
import subprocess
import sys
import time

import pytest

from kube.api import FencedApi
from kube.client import connect
from kube.errors import ApiError
from scheduler import state
from scheduler.core.cluster.history import Displaced, History
from tests.support.controlplane import MERGE_PATCH, ControlPlane, wait_until
from tests.support.crds import create_custom, install_crds, path_of
from tests.support.livescheduler import (
    NAMESPACE,
    Scheduler,
    killing_at_bind,
    overcommitted,
    render,
    scheduler_kubeconfig,
    submit,
)
from tests.support.scheduling import BATCH_CPU, node, offer_lease, pod, pods, queue, thing
from tests.support.tools import conda_tool

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
STATE = f"/api/v1/namespaces/{NAMESPACE}/configmaps/slackwater-scheduler-state"
QUICK = {"leaseDuration": 6, "renewDeadline": 4, "retryPeriod": 0.25}
PREEMPTION = {
    "qos": [{"name": "urgent", "priority": 100, "preempt": ["normal"]}],
    "allowedQos": ["normal", "urgent"],
}


@pytest.fixture(scope="module")
def plane(cluster, tmp_path_factory):
    """A scheduler sees every node, so it cannot share a cluster with other tests."""
    with ControlPlane(tmp_path_factory.mktemp("scheduler")) as own:
        own.scheduler_kubeconfig = scheduler_kubeconfig(own)
        yield own


@pytest.fixture
def start(plane, tmp_path):
    yield lambda name="one", **settings: Scheduler(
        plane.scheduler_kubeconfig, tmp_path / name, **settings
    )
    for each in {p["metadata"]["namespace"] for p in plane.request("GET", "/api/v1/pods")["items"]}:
        plane.request("DELETE", f"/api/v1/namespaces/{each}/pods", {"gracePeriodSeconds": 0})
    for path in ("/api/v1/nodes", LEASES):
        plane.request("DELETE", path)
    plane.request("PATCH", STATE, {"data": None}, content_type=MERGE_PATCH)


def read(plane, name, namespace="default"):
    return plane.request("GET", f"/api/v1/namespaces/{namespace}/pods/{name}")


def bound(plane, name, namespace="default"):
    return wait_until(lambda: read(plane, name, namespace)["spec"].get("nodeName"), f"{name} bound")


def waits(plane, name, reason):
    def condition():
        found = read(plane, name)["status"].get("conditions", [{}])[0]
        return found.get("message", "").startswith(f"{reason}: ") and found

    return wait_until(condition, f"{name} to wait for {reason}")


def event(plane, name, reason):
    return wait_until(
        lambda: [each["message"] for each in plane.events_for(name) if each["reason"] == reason],
        f"an event {reason} on {name}",
    )[0]


def unbound(plane):
    query = {"fieldSelector": "spec.nodeName="}
    return len(plane.request("GET", "/api/v1/pods", query=query)["items"])


def slackwater(*args):
    done = subprocess.run(
        [sys.executable, "-m", "slackwater", *map(str, args)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_binds_its_own_pods_and_says_why_the_others_wait(plane, start, tmp_path):
    secret = pod("large", 3)
    secret["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    submit(plane, node("a", 4), pod("theirs", schedulerName="default-scheduler"))
    submit(plane, pod("first", 2, schedulerName="volcano"), pod("huge", 64))
    submit(plane, pod("odd", annotations={"slackwater.io/nice": "-5"}))
    submit(plane, pod("gated", 0, schedulingGates=[{"name": "example.com/wait"}]))
    with start(schedulerNames=["slackwater", "volcano"]) as scheduler:
        assert bound(plane, "first") == "a"
        assert event(plane, "first", "Scheduled") == "Successfully assigned default/first to a"
        submit(plane, secret)
        condition = waits(plane, "large", "Resources")
        assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
        assert "free 1 cpu on a" in condition["message"]
        assert event(plane, "large", "FailedScheduling") == condition["message"]
        waits(plane, "huge", "NoNodeLargeEnough")
        assert waits(plane, "odd", "Malformed")["reason"] == "Malformed"
        assert scheduler.get("/readyz") == (200, "leading\n")
        assert scheduler.get("/healthz")[0] == 200
        wait_until(lambda: 'reason="Resources"} 1.0' in scheduler.get("/metrics")[1], "metrics")
        wait_until(lambda: "data" in plane.request("GET", STATE), "the published config")

        # Neither is given the config: `first` is ours only by the one that was published.
        access, saved = f"--kubeconfig={plane.admin_kubeconfig}", tmp_path / "snapshot.json"
        report = json.loads(slackwater("explain", "large", access, "--json"))
        assert report["message"] in condition["message"]
        assert report["nodes"][0]["short"] == {"cpu": 1000}
        slackwater("snapshot", access, "--out", saved)
        assert "hunter2" not in saved.read_text()
        assert "default  cpu       2" in slackwater("explain", "large", "--snapshot", saved)

        plane.patch_pod("first", {"status": {"phase": "Succeeded"}}, subresource="/status")
        assert bound(plane, "large") == "a"
        assert read(plane, "gated")["status"]["conditions"][0]["reason"] == "SchedulingGated"
        plane.patch_pod("gated", {"spec": {"schedulingGates": None}})
        assert bound(plane, "gated") == "a"
        assert "nodeName" not in read(plane, "theirs")["spec"]
    assert scheduler.process.returncode == 0
    assert "level=warning" not in scheduler.log()


def test_preempts_once_and_delays_the_replacement_across_a_restart(plane, start):
    settings = PREEMPTION | {"preemption": {"requeueDelay": "1h"}}
    submit(plane, node("a", 4), node("b", 4))
    submit(plane, pod("low-a", 4, on="a", owner="job"), pod("low-b", 4, on="b", owner="job"))
    with start(**settings):
        submit(plane, pod("urgent", 2, qos="urgent"))
        waits(plane, "urgent", "Preempting")
        nominated = read(plane, "urgent")["status"]["nominatedNodeName"]
        assert "requeued" in event(plane, f"low-{nominated}", "Preempted")
        submit(plane, pod("again", 1, owner="job"))
        waits(plane, "again", "BeginTime")
    usage = json.loads(plane.request("GET", STATE)["data"]["state.json"])["history"]["usage"]
    with start(**settings):
        submit(plane, pod("probe", 64))
        waits(plane, "probe", "NoNodeLargeEnough")
        listed = plane.request("GET", "/api/v1/pods")["items"]
        ending = [p["metadata"]["name"] for p in listed if "deletionTimestamp" in p["metadata"]]
        assert ending == [f"low-{nominated}"]
        assert "nodeName" not in read(plane, "urgent")["spec"]
        plane.delete_pod(ending[0])
        assert bound(plane, "urgent") == nominated
        waits(plane, "again", "BeginTime")
        for name in ("low-a", "low-b", "urgent"):
            if name != ending[0]:
                plane.delete_pod(name)
    later = json.loads(plane.request("GET", STATE)["data"]["state.json"])["history"]["usage"]
    assert later["default"] > usage["default"] > 0
    assert "nodeName" not in read(plane, "again")["spec"]


def test_a_refused_eviction_spares_that_pod_and_takes_another(plane, start):
    submit(plane, node("a", 4), node("b", 4))
    submit(plane, pod("kept", 4, on="a", labels={"app": "kept"}), pod("other", 4, on="b"))
    plane.patch_pod("kept", {"status": {"phase": "Running"}}, subresource="/status")
    # Each allows an eviction, but the server refuses a pod that two budgets cover.
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    for name in ("one", "two"):
        spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "kept"}}}
        plane.request("POST", budgets, {"metadata": {"name": name}, "spec": spec})
        status = {"status": {"disruptionsAllowed": 1}}
        plane.request("PATCH", f"{budgets}/{name}/status", status, content_type=MERGE_PATCH)
    with start(**PREEMPTION):
        submit(plane, pod("hasty", 4, qos="urgent"))
        assert "cannot evict default/kept" in event(plane, "hasty", "FailedPreemption")
        assert "no owner" in event(plane, "other", "Preempted")
        plane.delete_pod("other")
        assert bound(plane, "hasty") == "b"
    assert "deletionTimestamp" not in read(plane, "kept")["metadata"]


def test_a_failed_bind_is_shown_frees_the_room_and_is_retried(plane, start):
    api = "/apis/admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "request.name != 'denied'", "message": "not today"}],
    }
    binding = {"policyName": "deny", "validationActions": ["Deny"]}
    for plural, spec in (("policies", policy), ("policybindings", binding)):
        body = {"metadata": {"name": "deny"}, "spec": spec}
        plane.request("POST", f"{api}/validatingadmission{plural}", body)
    submit(plane, node("a", 4), pod("denied", 4))

    def is_denied():
        body = {"metadata": {"name": "denied"}, "target": {"name": "a"}}
        path = "/api/v1/namespaces/default/pods/denied/binding"
        try:
            plane.request("POST", path, body, query={"dryRun": "All"})
        except ApiError:
            return True

    wait_until(is_denied, "the policy")
    with start():
        assert "not today" in waits(plane, "denied", "SchedulerError")["message"]
        submit(plane, pod("next", 4))
        assert bound(plane, "next") == "a"
        plane.request("DELETE", f"{api}/validatingadmissionpolicybindings/deny")
        plane.delete_pod("next")
        assert bound(plane, "denied") == "a"


def test_a_node_whose_kubelet_refuses_a_pod_is_avoided(plane, start):
    def fail(name, reason, namespace="default", **more):
        status = {"status": {"phase": "Failed", "reason": reason, **more}}
        plane.patch_pod(name, status, namespace, subresource="/status")

    def home(name, namespace="default"):
        submit(plane, pod(name, user=namespace))
        return bound(plane, name, namespace)

    submit(plane, node("a", 64), node("b", 4))
    with start():
        assert home("ran") == "a"
        ran = {"name": "main", "containerID": "containerd://1", "ready": False, "restartCount": 0}
        fail("ran", "Evicted", containerStatuses=[ran | {"image": "job", "imageID": "job"}])
        assert home("refused") == "a"
        fail("refused", "TopologyAffinityError")
        assert (home("replacement"), home("other", "team")) == ("b", "a")
        fail("other", "OutOfcpu", "team")
        assert home("third", "third") == "b"


def test_reserved_room_is_lent_and_a_new_leader_takes_it_back(plane, start):
    submit(plane, node("a", 4), pod("old", on="a"), pod("big", 4))
    with start():
        waits(plane, "big", "Resources")
        submit(plane, pods("small", 3, owner="job"))
        assert [bound(plane, f"small-0{n}") for n in range(3)] == ["a"] * 3
    marks = read(plane, "small-00")["metadata"]["annotations"]
    assert marks["slackwater.io/borrows"] == f"default/big:{read(plane, 'big')['metadata']['uid']}"
    with start():
        submit(plane, pod("probe", 64))
        waits(plane, "probe", "NoNodeLargeEnough")
        plane.patch_pod("small-00", {"metadata": {"annotations": {"slackwater.io/borrows": None}}})
        plane.delete_pod("old")
        for name in ("small-00", "small-01", "small-02"):
            assert "which default/big now needs" in event(plane, name, "Preempted")
            plane.delete_pod(name)
        assert bound(plane, "big") == "a"


def test_a_truncated_state_is_set_aside_and_a_huge_one_is_cut_down(plane, start):
    api = FencedApi(connect(plane.scheduler_kubeconfig), lambda: True, 10)
    displaced = tuple(Displaced(f"{n:036}", n, "requeue") for n in range(12_000))
    state.store(api, NAMESPACE, state.State(history=History(1, {"team": 5}, displaced)))
    kept = state.fetch(api, NAMESPACE).history
    assert (kept.usage, kept.displaced[-3000:]) == ({"team": 5}, displaced[-3000:])

    cut = plane.request("GET", STATE)["data"]["state.json"][:-9]
    plane.request("PATCH", STATE, {"data": {"state.json": cut}}, content_type=MERGE_PATCH)
    submit(plane, node("a"), pod("job"))
    with start() as scheduler:
        assert bound(plane, "job") == "a"
    aside = plane.request("GET", STATE)["binaryData"]["unreadable.json.gz"]
    assert gzip.decompress(base64.b64decode(aside)).decode() == cut
    assert "state_set_aside" in scheduler.log()
    assert state.fetch(api, NAMESPACE).history.displaced == ()


def test_queue_objects_count_once_installed_and_a_bad_one_blocks_no_other(plane, start):
    submit(plane, node("a", 8), pod("capped", 2, queue="small"), pod("lost", queue="loop"))
    with start() as scheduler:
        waits(plane, "capped", "InvalidQueue")
        install_crds(plane)
        create_custom(plane, queue("loop", parent="loop"))
        create_custom(plane, queue("small", capability={"cpu": "3"}))
        assert bound(plane, "capped") == "a"
        submit(plane, pod("over", 2, queue="small"))
        assert waits(plane, "over", "QueueCeiling")["reason"] == "QueueCeiling"
        assert "a cycle of parents" in event(plane, "loop", "InvalidQueue")
        patch = {"spec": {"capability": {"cpu": "4"}}}
        plane.request("PATCH", f"{path_of('Queue')}/small", patch, content_type=MERGE_PATCH)
        assert bound(plane, "over") == "a"
        plane.request("DELETE", path_of("Queue"))
        scheduler.wait_for('fault_cleared subject="Queue loop"')


def test_a_dead_agent_lends_nothing_whatever_its_clock_says(plane, start):
    def batch(name, on):
        return pod(name, None, more={BATCH_CPU: 1000}, nodeSelector={"kubernetes.io/hostname": on})

    def offered():
        return plane.request("GET", "/api/v1/nodes/dead")["status"]["allocatable"].get(BATCH_CPU)

    submit(plane, [node(name, more={BATCH_CPU: 4000}) for name in ("dead", "slow", "other")])
    plane.create(offer_lease("slow", renewed=time.time() - 86400, duration_s=600))
    plane.create(offer_lease("other", renewed=0, duration_s=1, namespace="default"))
    with start():
        submit(plane, [batch(f"on-{name}", name) for name in ("dead", "slow", "other")])
        for name in ("dead", "slow", "other"):
            assert bound(plane, f"on-{name}") == name
        plane.create(offer_lease("dead", renewed=time.time() + 86400, duration_s=5))
        wait_until(lambda: offered() == "1k", "the offer to fall to what is bound")
        submit(plane, batch("late", "dead"), batch("later", "other"))
        assert "Lease has expired" in waits(plane, "late", "NoMatchingNode")["message"]
        assert bound(plane, "later") == "other"
        plane.delete_pod("on-dead")
        wait_until(lambda: offered() is None, "the resource to go")
        event(plane, "dead", "OfferWithdrawn")
        described = [conda_tool("kubectl"), f"--kubeconfig={plane.admin_kubeconfig}", "describe"]
        assert "OfferWithdrawn" in subprocess.check_output([*described, "node/dead"], text=True)


def test_killing_the_leader_midway_loses_no_pod_and_overcommits_no_node(plane, start):
    """The pods fill the nodes exactly, so one forgotten bind would show."""
    submit(plane, [node(f"n{index}", 6) for index in range(100)], pods("work", 610))
    with start("one", program=killing_at_bind(100), leaderElection=QUICK) as leader:
        assert leader.process.wait(60) == -signal.SIGKILL
        assert 10 < unbound(plane) < 610
        with start("two", leaderElection=QUICK) as successor:
            successor.wait_for("standing_by")
            assert successor.get("/healthz")[0] == 200
            wait_until(lambda: unbound(plane) <= 10, "every pod that fits", 60)
            submit(plane, pod("last"))
            waits(plane, "last", "Priority")
    assert unbound(plane) == 11
    assert overcommitted(plane) == []


def test_a_leader_that_was_paused_binds_nothing_more(plane, start):
    submit(plane, node("a", 1), pod("before", 0))
    with start("one", leaderElection=QUICK) as leader:
        bound(plane, "before")
        leader.wait_for("event=bound")
        leader.process.send_signal(signal.SIGSTOP)
        try:
            submit(plane, pod("meanwhile"))
            time.sleep(QUICK["renewDeadline"] + 0.1)
        finally:
            leader.process.send_signal(signal.SIGCONT)
        assert leader.process.wait(30) == 1
    assert "lost the Lease" in leader.log()
    assert "nodeName" not in read(plane, "meanwhile")["spec"]


def test_the_chart_is_valid_and_its_config_loads(plane, tmp_path):
    config, deployment = render("scheduler.yaml", "scheduler.config.schedulerNames={volcano}")
    plane.create(thing("Namespace", NAMESPACE))
    path = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
    plane.request("POST", path, deployment, query={"dryRun": "All", "fieldValidation": "Strict"})
    (tmp_path / "scheduler.json").write_text(config["data"]["scheduler.json"])
    assert "volcano" in slackwater("scheduler", "--check", "--config", tmp_path / "scheduler.json")
