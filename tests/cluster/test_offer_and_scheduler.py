"""The agent and the scheduler on one API server: what one says of a node, the other heeds."""

import json
import subprocess
import sys
import time

import pytest

from agent.actions.api_access import ApiAccess
from agent.observe.sources.node import ApiNode
from agent.observe.sources.pods import ApiPods
from kube.client import connect
from tests.support.borrowing import chart_kubeconfig, offer_on
from tests.support.busynode import CPU, GIB, MEMORY, Machine, VirtualAgent
from tests.support.controlplane import MERGE_PATCH, ControlPlane, wait_until
from tests.support.livescheduler import NAMESPACE, Scheduler, scheduler_kubeconfig, submit
from tests.support.scheduling import pod

NODE = "lender"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/slackwater-offer-{NODE}"
OUTLASTS_THE_OUTAGE = {"leaseDuration": 200, "renewDeadline": 180, "retryPeriod": 1}


class Lender:
    """An agent that moves only when told to, so that the scheduler wins every race."""

    def __init__(self, plane, directory):
        self.plane, self.machine = plane, Machine(directory)
        plane.create_node(NODE, memory="16Gi")
        client = connect(chart_kubeconfig(plane, NAMESPACE, "lending", "eviction"))
        self.pods, self.node = (kind(client, NODE, lambda: None) for kind in (ApiPods, ApiNode))
        wait_until(lambda: self.pods.pods() and self.node.node(), "the first lists")
        lending = {"policy": "ratio", "ratio": 50}
        config = self.machine.config("overSubscription", "eviction", overSubscription=lending)
        self.agent = VirtualAgent(
            self.machine,
            config,
            node_name=NODE,
            pods=self.pods,
            node=self.node,
            access=ApiAccess(client=client),
        )

    def run(self, seconds):
        wait_until(lambda: len(self.pods.pods().pods) == len(self.bound()), "the pod watch")
        for _ in range(seconds // 10):
            self.agent.run(10)
            wait_until(lambda: self.node.node().capacity.get(CPU) == self.offer(), "the node watch")

    def offer(self):
        return offer_on(self.plane, NODE, CPU)

    def all_pods(self):
        return self.plane.request("GET", "/api/v1/pods")["items"]

    def bound(self):
        return [
            each["metadata"]["name"] for each in self.all_pods() if each["spec"].get("nodeName")
        ]

    def wait_for_reason(self, name, text):
        def told():
            (found,) = (each for each in self.all_pods() if each["metadata"]["name"] == name)
            assert "nodeName" not in found["spec"]
            return text in str(found["status"])

        wait_until(told, f"{name} to be told that {text}")


def batch(name):
    return pod(name, None, more={CPU: 1000, MEMORY: GIB})


@pytest.fixture
def lender(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBE_POD_NAMESPACE", NAMESPACE)
    with ControlPlane(tmp_path / "plane") as plane:
        kubeconfig = scheduler_kubeconfig(plane)
        lender = Lender(plane, tmp_path / "node")
        with Scheduler(kubeconfig, tmp_path / "one", leaderElection=OUTLASTS_THE_OUTAGE) as leader:
            lender.scheduler = leader
            lender.run(20)
            submit(plane, [batch(f"job-{number}") for number in range(6)])
            wait_until(lambda: len(lender.bound()) == 4, "the offer of 4000 to be spent")
            yield lender
        lender.pods.close()
        lender.node.close()


@pytest.mark.parametrize("why", ["held", "shrunk"])
def test_gap_that_an_ended_pod_leaves_at_the_floor_is_not_refilled(lender, why):
    if why == "held":
        lender.machine.memory["system"] = 15 * GIB
    else:
        lender.machine.cpu["system"] = 4000
    lender.run(50)
    submit(lender.plane, batch("witness"))
    lender.wait_for_reason("witness", "stopped batch placement" if why == "held" else "short of")

    for name in lender.bound()[:2]:
        lender.plane.delete_pod(name)
    submit(lender.plane, batch("after"))
    lender.wait_for_reason("after", "stopped batch placement" if why == "held" else "short of")
    assert (len(lender.bound()), lender.offer()) == (2, 4000)
    accounts = [
        'wait_seconds_count{queue="default"} 4.0',
        'waiting_demand{queue="default",resource="cpu"} 4000.0',
        *(['idle_lent{cause="held",resource="cpu"} 2000.0'] if why == "held" else []),
    ]
    wait_until(lambda: all(a in lender.scheduler.get("/metrics")[1] for a in accounts), "accounts")
    get = [
        "-m",
        "slackwater",
        "get",
        "nodes",
        "--json",
        "--kubeconfig",
        lender.plane.admin_kubeconfig,
    ]
    (told,) = json.loads(subprocess.check_output([sys.executable, *get]))["nodes"]
    assert (told["state"], told["requested"]["cpu"]) == (
        "held" if why == "held" else "offering",
        2000,
    )
    assert (told["used"], told["paused"]) == ({"cpu": 0, "memory": 0}, 0)

    lender.machine.cpu["system"] = lender.machine.memory["system"] = 0
    lender.run(150)
    wait_until(lambda: len(lender.bound()) == 4, "placement to resume")


def test_lease_that_ran_out_during_an_outage_is_given_time_to_be_renewed(lender):
    plane = lender.plane
    for each in lender.all_pods():
        plane.delete_pod(each["metadata"]["name"])
    lender.run(20)
    brief = {"spec": {"leaseDurationSeconds": 5}}  # Spares a minute's wait.
    plane.request("PATCH", LEASE, brief, content_type=MERGE_PATCH)
    time.sleep(1)  # Or the server may die before it has told the scheduler's watch.
    plane.stop_apiserver()
    lender.scheduler.wait_for('event=fault subject="watching Lease"')
    wait_until(lambda: lender.pods.error, "the agent to notice")
    lender.agent.run(90)
    assert "the API server has not told" in lender.agent.status()["offer"]["reason"]
    time.sleep(6)
    plane.start_apiserver()

    submit(plane, batch("next"))
    lender.wait_for_reason("next", "Lease has expired")
    time.sleep(2)  # Two of the scheduler's rounds of withdrawals.
    assert lender.offer() == 4000
    wait_until(lambda: not lender.pods.error, "the agent's watch")
    lender.agent.run(1, step_s=1)
    wait_until(lambda: lender.bound() == ["next"], "placement to resume")
    assert (lender.offer(), "offer_withdrawn" in lender.scheduler.log()) == (4000, False)
