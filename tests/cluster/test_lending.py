"""The offer, its Lease and evictions against a real API server, under the chart's roles."""

import os
import re
import shutil
import time
from pathlib import Path

import psutil
import pytest

from agent.actions import removal
from agent.actions.api_access import ApiAccess
from agent.observe.sources.node import ApiNode
from agent.observe.sources.pods import ApiPods
from kube.client import connect
from kube.fields import Fields
from kube.pods import PodSet, parse_pod
from policies.api.actions import BatchNames
from policies.api.workload import Workload
from scheduler.objects.health import parse_health
from scheduler.objects.leases import parse_offer
from slackwater.cli import main
from tests.support.borrowing import agent_process, chart_kubeconfig, find, offer_on
from tests.support.busynode import CPU, GIB, MEMORY, Machine, VirtualAgent, batch_pod
from tests.support.controlplane import MERGE_PATCH, wait_until

NAMESPACE = "lending"
RATIO = {"policy": "ratio"}


@pytest.fixture(scope="module")
def kubeconfig(cluster):
    return chart_kubeconfig(cluster, NAMESPACE, "lending", "eviction")


class Site:
    """A Node of its own, with a namespace of the same name for its pods."""

    def __init__(self, cluster, kubeconfig, directory, name):
        self.cluster, self.kubeconfig, self.name = cluster, kubeconfig, name
        self.machine = Machine(directory)
        cluster.create_node(name, memory="16Gi")
        self.client = connect(kubeconfig)
        self.pods = ApiPods(self.client, name, lambda: None)
        self.node = ApiNode(self.client, name, lambda: None)
        wait_until(lambda: self.pods.pods() and self.node.node(), "the first lists")

    def agent(self, *features, pods=None, names=None, client=None, **sections):
        access = ApiAccess(
            client=client or self.client, kubeconfig=self.kubeconfig, names=names or BatchNames()
        )
        config = self.machine.config(*features, **sections)
        return VirtualAgent(
            self.machine,
            config,
            node_name=self.name,
            pods=pods or self.pods,
            node=self.node,
            access=access,
        )

    def add(self, name, *amounts, use=None, **options):
        manifest = batch_pod(name, *amounts, node=self.name, namespace=self.name, **options)
        pod = self.cluster.create_pod(manifest)
        if use is not None:
            self.machine.start_pod(pod, **use)
        self.catch_up(name, lambda seen: seen and seen.phase == pod["status"]["phase"])
        return pod

    def delete(self, name):
        self.cluster.delete_pod(name, self.name)
        self.catch_up(name, lambda seen: seen is None)

    def catch_up(self, name, is_current):
        def seen():
            return next((pod for pod in self.pods.pods().pods if pod.name == name), None)

        wait_until(lambda: is_current(seen()), "the pod watch")

    def offer(self, name=CPU):
        amount = offer_on(self.cluster, self.name, name)
        wait_until(lambda: self.node.node().capacity.get(name) == amount, "the node watch")
        return amount

    def lease(self):
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
        return find(self.cluster, f"{leases}/slackwater-offer-{self.name}")

    def pod(self, name):
        return find(self.cluster, f"/api/v1/namespaces/{self.name}/pods/{name}")

    def is_ending(self, name):
        return "deletionTimestamp" in self.pod(name)["metadata"]

    def restore(self, *flags):
        config = self.machine.directory / "restore.json"
        config.write_text(f'{{"agent": {{"cgroupRoot": "{self.machine.root}"}}}}')
        state = f"--state-dir={self.machine.state_dir}"
        return main(["restore", f"--config={config}", state, *flags])


@pytest.fixture
def site(cluster, kubeconfig, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBE_POD_NAMESPACE", NAMESPACE)
    site = Site(cluster, kubeconfig, tmp_path, f"lend-{os.urandom(4).hex()}")
    yield site
    site.pods.close()
    site.node.close()


@pytest.mark.parametrize("names", [BatchNames(), BatchNames("example.com/cpu", "example.com/mem")])
def test_offer_and_lease_appear_and_restore_removes_both(site, names):
    site.machine.cpu["system"], site.machine.memory["system"] = 2000, 6 * GIB
    agent = site.agent("OverSubscription", names=names, overSubscription=RATIO)
    agent.run(20)

    assert (site.offer(names.cpu), site.offer(names.memory)) == (3600, 6 * GIB)
    first = site.lease()
    assert first["metadata"]["labels"] == {"slackwater.io/offer": "true"}
    assert parse_offer(Fields(first)).quality.heat == {names.cpu: 25, names.memory: 38}
    assert parse_health(Fields(first)).state == "offering"
    for told in ("quality", "health"):
        del first["metadata"]["annotations"][f"slackwater.io/{told}"]
    assert first["metadata"]["annotations"] == {
        "slackwater.io/resources": ",".join(names),
        "slackwater.io/offered": f"{names.cpu}=3600,{names.memory}={6 * GIB}",
        "slackwater.io/held": "",
    }
    assert (first["spec"]["holderIdentity"], first["spec"]["leaseDurationSeconds"]) == (
        site.name,
        60,
    )
    agent.run(20)
    assert site.lease()["spec"]["renewTime"] > first["spec"]["renewTime"]
    assert agent.problems() == []

    assert site.restore() == 0
    assert (site.offer(names.cpu), site.offer(names.memory), site.lease()) == (None, None, None)


def test_offer_stays_at_what_unfinished_pods_request_even_through_restore(site, capsys):
    agent = site.agent("OverSubscription", overSubscription={"policy": "threshold"})
    site.add("running", 2000, use={})
    site.add("pulling", 1000, phase="Pending")
    site.add("finished", 4000, phase="Succeeded")
    site.machine.cpu["system"] = 7000
    agent.run(20)
    assert site.offer() == 3000

    assert site.restore() == 0
    assert (site.offer(), site.offer(MEMORY)) == (3000, 2 * GIB)
    assert "stays at 3000, which its pods request" in capsys.readouterr().out
    assert site.lease()["spec"]["leaseDurationSeconds"] == 1

    site.delete("running")
    site.delete("pulling")
    assert site.restore() == 0
    assert (site.offer(), site.offer(MEMORY), site.lease()) == (None, None, None)


def test_restore_finds_the_offer_by_its_lease_when_the_record_is_lost(site):
    site.agent("OverSubscription").run(20)
    assert site.offer() > 0
    (site.machine.state_dir / "offer.json").write_text("{")

    assert site.restore() == 1
    assert site.restore(f"--kubeconfig={site.kubeconfig}", f"--node-name={site.name}") == 0
    assert (site.offer(), site.lease()) == (None, None)


def test_keys_that_someone_removed_come_back_and_others_keys_stay(site):
    agent = site.agent("OverSubscription", overSubscription=RATIO | {"resource": ["cpu"]})
    agent.run(20)
    changes = {CPU: None, MEMORY: "1Gi"}
    patch = {"status": {"capacity": changes, "allocatable": changes}}
    path = f"/api/v1/nodes/{site.name}/status"
    site.cluster.request("PATCH", path, patch, content_type=MERGE_PATCH)
    assert site.offer() is None

    agent.run(10)
    assert site.offer() == 4800
    agent.reload(site.machine.config())
    agent.run(10)
    assert (site.offer(), site.offer(MEMORY), site.lease()) == (None, GIB, None)


def test_without_the_chart_switches_nothing_is_offered_or_evicted_and_the_verbs_are_named(site):
    site.add("big", use={"memory": 15 * GIB})
    plain = connect(site.cluster.agent_kubeconfig)
    agent = site.agent("OverSubscription", "memoryevict", client=plain)
    agent.run(20)

    assert (site.offer(MEMORY), site.is_ending("big")) == (None, False)
    text = " ".join(agent.problems())
    assert 'the verb "patch" on "nodes/status"' in text
    assert 'the verb "create" on "pods/eviction"' in text


def test_disruption_budget_sends_us_on_to_the_next_victim(site):
    site.machine.memory["system"] = 8 * GIB
    site.add("guarded", use={"memory": 4 * GIB}, labels={"app": "guarded"})
    site.add("next", use={"memory": 2 * GIB}, spec={"terminationGracePeriodSeconds": 60})
    site.add("small", use={"memory": GIB})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    site.cluster.create(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "guard", "namespace": site.name},
            "spec": budget,
        }
    )
    agent = site.agent("memoryevict")

    agent.look()

    assert [site.is_ending(name) for name in ("guarded", "next", "small")] == [False, True, False]
    assert site.pod("next")["metadata"]["deletionGracePeriodSeconds"] == 60
    assert "disruption budget" in agent.problems()[0]


@pytest.mark.parametrize("budgeted", [False, True])
def test_a_killed_pod_ends_as_a_disruption_whatever_its_budget(site, budgeted):
    pod = site.add("victim", labels={"app": "guarded" if budgeted else "free"})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    metadata = {"name": "guard", "namespace": site.name}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    site.cluster.create(kind | {"metadata": metadata, "spec": budget})

    def disrupt(uid):
        victim = Workload(namespace=site.name, name="victim", uid=uid, offline=True, cgroup="")
        return removal.disrupt(site.client, None, victim, "memory ran out").outcome

    assert (disrupt("of-a-namesake"), site.is_ending("victim")) == ("gone", False)
    assert (disrupt(pod["metadata"]["uid"]), site.is_ending("victim")) == ("evicted", True)
    (condition,) = site.pod("victim")["status"]["conditions"]
    reason = "NodeOutOfMemory" if budgeted else "EvictionByEvictionAPI"
    assert (condition["type"], condition["reason"]) == ("DisruptionTarget", reason)


def test_a_running_agent_records_its_offer_again(site):
    agent = site.agent("overSubscription", overSubscription=RATIO)
    agent.run(30)
    assert site.offer()
    shutil.rmtree(site.machine.state_dir)
    agent.run(30)
    assert (site.restore(), site.offer()) == (0, None)


def test_the_largest_pods_that_the_api_server_takes_leave_the_agent_small(site):
    junk = {f"k{number:x}": "" for number in range(40_000)}
    for number in range(12):
        manifest = batch_pod(f"big-{number}", node=site.name, namespace=site.name, annotations=junk)
        manifest["spec"]["containers"][0]["resources"]["limits"] = {"ephemeral-storage": "1e100"}
        manifest["spec"]["containers"][0]["resources"]["limits"] |= {CPU: "1000", MEMORY: "1Gi"}
        site.machine.start_pod(site.cluster.create_pod(manifest))
    flags = (f"--kubeconfig={site.kubeconfig}", f"--node-name={site.name}")
    with agent_process(site.machine, site.machine.config("resources"), *flags) as log:
        wait_until(lambda: log.read_text().count("knob=memory.max") == 24, "every pod's limits")
        (agent,) = (each for each in psutil.Process().children() if "agent" in each.cmdline())
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{agent.pid}/status").read_text())
    assert int(peak[1]) < 110 << 10


def test_recreated_pod_of_the_same_name_is_not_evicted(site):
    old = site.add("job", use={"memory": 15 * GIB})

    class Lagging:
        name, error = "lagging", None
        known = PodSet((parse_pod(old),), {})

        def pods(self):
            return self.known

    site.delete("job")
    site.add("job")
    agent = site.agent("memoryevict", pods=Lagging())

    agent.look()

    assert not site.is_ending("job")
    assert +agent.engine.actions.evictions.counts == {("memoryevict", "memory", "gone"): 1}


def test_running_agent_offers_then_evicts_one_pod_and_stops_placement(site):
    machine = site.machine
    site.add("first", 500, "1Gi", use={"memory": 3 * GIB})
    site.add("second", 500, "1Gi", use={"memory": 2 * GIB})
    config = machine.config(
        "OverSubscription",
        "Eviction",
        overSubscription=RATIO | {"interval": 1, "resource": ["memory"]},
        eviction={"gracePeriod": 7, "cooldown": 1},
    )
    flags = (f"--kubeconfig={site.kubeconfig}", f"--node-name={site.name}")
    with agent_process(machine, config, *flags):
        wait_until(lambda: (offer_on(site.cluster, site.name, MEMORY) or 0) > 7 * GIB, "the offer")
        machine.memory["system"] = 10 * GIB
        machine.advance(0)
        wait_until(lambda: site.is_ending("first"), "the eviction")
        wait_until(lambda: offer_on(site.cluster, site.name, MEMORY) == 2 * GIB, "the hold")
        time.sleep(3)  # Three cooldowns, with the pressure still on.

    assert not site.is_ending("second")
    assert site.pod("first")["metadata"]["deletionGracePeriodSeconds"] == 7
    events = [(e["reason"], e["type"]) for e in site.cluster.events_for("first", site.name)]
    assert sorted(events) == [("Evicted", "Warning"), ("Managed", "Normal")]
    assert site.lease() is not None, "an upgrade must not withdraw the offer"
