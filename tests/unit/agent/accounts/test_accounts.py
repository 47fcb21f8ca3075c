"""The accounts, as a scrape shows them, against what the test's node really did."""

import json
import random
import shutil
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent.accounts import handover
from agent.accounts.book import LAPSES_S, YIELDS_S, Book
from agent.accounts.catalogue import ACCOUNTS, CPU_USED, LOSSES, OTHER, WAITED_BESIDE
from agent.report.metrics import Metrics
from agent.report.progress import Progress
from kube import offer_lease
from kube.pods import parse_pod
from tests.support.busynode import CPU, GIB, FakeApi, Machine, batch_pod, offline_pod
from tests.support.guarded import GuardedNode
from tests.support.pods import pod_manifest
from tests.support.rig import OFFLINE

USED, LOST = "offline_cpu_seconds", "offline_lost_cpu_seconds"
DISRUPTED = {"type": "DisruptionTarget", "status": "True"}


@pytest.fixture
def api(tmp_path):
    return FakeApi(Machine(tmp_path))


def scrape(agent):
    agent.engine.accounts.settle(agent.now_s)
    text = Metrics(agent.engine, Progress(0), "0").render().decode()
    names = {each.metric: each for each in ACCOUNTS}
    return {
        (account.name, *(sample.labels[label] for label in account.labels)): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if (account := names.get(sample.name))
    }


def totals(agent):
    assert agent.engine.accounts.error is None
    scrape(agent), scrape(agent)
    return scrape(agent)


def named(found, name):
    return {
        key[1:]: pytest.approx(value) for key, value in found.items() if key[0] == name and value
    }


def owned(manifest, kind, name):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def test_use_and_requests_go_to_the_namespace_and_online_use_to_none(api):
    api.add(pod_manifest("web"), cpu=2000, memory=GIB)
    api.add(batch_pod("a", 500, "2Gi", namespace="etl"), cpu=1500, memory=GIB)
    api.add(offline_pod("b", namespace="ml"), cpu=250)
    agent = api.agent("preemption")
    agent.run(100)
    found = totals(agent)
    assert named(found, USED) == {("etl",): 150, ("ml",): 25}
    assert named(found, "offline_requested_cpu_seconds") == {("etl",): 50, ("ml",): 10}
    assert named(found, "offline_memory_byte_seconds") == {("etl",): 100 * GIB}
    assert found["offline_requested_memory_byte_seconds", "etl"] == 200 * GIB
    assert found[("node_cpu_seconds",)] / found[("node_cpu_capacity_seconds",)] == 3750 / 8000
    assert found[("node_memory_byte_seconds",)] == 200 * GIB
    assert found[("accounted_seconds",)] == 100


def test_what_a_pod_used_before_the_first_agent_is_not_counted_as_won(api):
    api.add(batch_pod("old"), cpu=1000)
    api.machine.advance(5)
    agent = api.agent("preemption")
    agent.run(10)
    assert named(totals(agent), USED) == {("default",): 10}


def test_jobs_shorter_than_any_reading_are_counted_whole(api):
    api.add(pod_manifest("neighbour", qos="BestEffort"), cpu=700)
    agent = api.agent("preemption")
    for number in range(12):
        api.add(batch_pod(f"job-{number}", namespace=f"team-{number % 2}"), cpu=1000 + number % 2)
        agent.run(1, 1)
        api.machine.advance(3)
        api.remove(f"job-{number}")
        agent.look(3)
    assert named(totals(agent), USED) == {("team-0",): 24, ("team-1",): 24.024}


def test_an_online_pod_that_ends_with_a_job_keeps_its_own_time(api):
    api.add(pod_manifest("neighbour", qos="BestEffort"), cpu=3000)
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent("preemption")
    agent.run(20)
    api.machine.advance(8)
    api.remove("job"), api.remove("neighbour")
    agent.look(8)
    assert named(totals(agent), USED) == {("default",): 28}


@pytest.mark.parametrize("first_ever", [False, True])
def test_a_job_that_was_never_read_counts_if_a_scrape_is_first_to_miss_it(api, first_ever):
    api.add(pod_manifest("neighbour", qos="BestEffort"), cpu=700)
    if not first_ever:
        api.add(batch_pod("idle"))
    agent = api.agent("preemption")
    api.add(batch_pod("job"), cpu=1000)
    agent.look()
    api.manifests["job"]["status"]["conditions"] = [DISRUPTED]
    api.manifests["job"]["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    api.changed()
    agent.look()
    api.machine.advance(2)
    api.remove("job")
    agent.now_s += 2
    scrape(agent)
    agent.run(100)
    found = totals(agent)
    assert named(found, USED) == {("default",): 2}
    assert named(found, LOST) == {("default", "disrupted"): 2}


@pytest.mark.parametrize("seed", range(10))
def test_pods_that_end_a_second_apart_keep_their_own_time_whenever_scrapes_come(api, seed):
    dice, agent = random.Random(seed), api.agent("preemption")
    running, used = {}, Counter()
    for number in range(80):
        api.machine.advance(1)
        agent.now_s += 1
        for name, (namespace, offline) in running.items():
            used[namespace,] += offline * api.machine.cpu[name] / 1000
        if running and dice.random() < 0.3:
            api.remove(name := dice.choice(sorted(running)))
            del running[name]
        if dice.random() < 0.2:
            scrape(agent)
        if len(running) < 4 and dice.random() < 0.4:
            name, offline = f"pod-{number}", dice.random() < 0.6
            running[name] = (f"team-{number % 7}", offline)
            make = offline_pod if offline else pod_manifest
            manifest = make(name, qos="BestEffort", namespace=running[name][0])
            api.add(manifest, cpu=dice.randrange(100, 2000))
        agent.look()
    assert named(totals(agent), USED) == +used


def test_a_cgroup_that_outlasts_its_pod_takes_nothing_from_a_later_end(api):
    api.add(batch_pod("forced", namespace="etl"), cpu=3000)
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent("preemption")
    del api.manifests["forced"]
    api.changed()
    agent.run(2, 1)
    api.machine.end_pod("forced")
    agent.look()
    agent.run(6, 1)
    api.remove("job")
    agent.look()
    assert named(totals(agent), USED) == {("etl",): 6, ("default",): 8}


def test_an_end_just_after_a_reading_brings_a_pass_within_a_second(api):
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent("quotaBurst")
    api.remove("job")
    agent.look()
    assert agent.engine.due_s() == agent.now_s + 1
    agent.look(1)
    assert agent.engine.due_s() > agent.now_s + 1


@pytest.mark.parametrize("job_ends", [False, True])
def test_a_cgroup_that_has_no_counter_is_not_given_its_parents_time(api, job_ends):
    api.add(batch_pod("job"))
    api.add(pod_manifest("neighbour", qos="BestEffort"), cpu=3000)
    group = api.machine.groups.pop("job")
    (group / "cpu.stat").unlink()
    agent = api.agent("preemption")
    agent.run(20)
    api.machine.advance(10)
    api.remove("neighbour")
    if job_ends:
        shutil.rmtree(group)
    agent.run(30)
    assert named(totals(agent), USED) == {}


def test_an_eviction_loses_all_that_the_pod_used_to_its_end(api):
    api.add(batch_pod("hog", memory="15Gi", namespace="etl"), cpu=2000, memory=GIB)
    api.machine.advance(50)
    agent = api.agent("eviction")
    agent.run(10)
    api.machine.memory["hog"] = int(14.6 * GIB)
    seconds = 60
    while not api.evicted():
        agent.run(1, 1)
        seconds += 1
        assert seconds < 200
    api.manifests["hog"]["status"]["conditions"] = [DISRUPTED]
    api.changed()
    agent.run(20, 1)
    assert named(totals(agent), "offline_losses") == {}
    api.machine.advance(3)
    api.remove("hog")
    agent.look(3)
    agent.run(100)
    found = totals(agent)
    assert named(found, "offline_losses") == {("etl", "evicted"): 1}
    assert named(found, LOST) == {("etl", "evicted"): 2 * (seconds + 23)}


def test_a_dry_run_loses_nothing_and_lends_nothing(api):
    api.add(batch_pod("hog", memory="15Gi"), cpu=2000, memory=int(14.6 * GIB))
    agent = api.agent("eviction", "overSubscription", dry_run=True)
    agent.run(200)
    agent.engine.hand_over(agent.now_s)
    found = totals(agent)
    assert agent.status()["recentEvictions"]
    assert (named(found, "offline_losses"), found[("lent_cpu_seconds",)]) == ({}, 0)
    assert list(api.machine.state_dir.iterdir()) == []


@pytest.mark.parametrize(
    ("status", "deleted", "losses"),
    [
        ({"conditions": [DISRUPTED]}, True, 1),
        ({"conditions": [DISRUPTED], "phase": "Failed"}, False, 1),
        ({"conditions": [DISRUPTED], "phase": "Succeeded"}, True, 0),
        ({"conditions": [DISRUPTED | {"status": "False"}]}, True, 0),
        ({}, True, 0),
    ],
)
def test_an_end_that_someone_else_forced_is_a_disruption(api, status, deleted, losses):
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent("preemption")
    agent.run(30)
    api.machine.end_pod("job")  # The kubelet can be quicker than the watch.
    agent.look(1)
    api.manifests["job"]["status"] |= status
    if deleted:
        api.manifests["job"]["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    api.changed()
    agent.run(100)
    found = totals(agent)
    assert found.get(("offline_losses", "default", "disrupted"), 0) == losses
    assert found.get((LOST, "default", "disrupted"), 0) == 30 * losses


def test_each_oom_kill_loses_the_time_since_the_one_before(api):
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent("preemption")
    for run, seconds in enumerate((30, 20)):
        agent.run(seconds - 1, 1)
        ended = {"terminated": {"reason": "OOMKilled", "containerID": f"run-{run}"}}
        api.manifests["job"]["status"]["containerStatuses"][0]["lastState"] = ended
        api.changed()
        agent.run(1, 1)
    agent.run(40)
    found = totals(agent)
    assert named(found, "offline_losses") == {("default", "oom_killed"): 2}
    assert named(found, LOST) == {("default", "oom_killed"): 50}


def test_lent_time_is_the_offer_that_the_lease_vouches_for(api):
    agent = api.agent("overSubscription")
    agent.run(100)
    before = totals(agent)[("lent_cpu_seconds",)]
    agent.run(20)
    assert api.offer() > 0
    assert totals(agent)[("lent_cpu_seconds",)] - before == pytest.approx(api.offer(CPU) / 50)


def test_a_service_that_waits_is_named_with_the_busiest_job(api):
    web = owned(pod_manifest("web-7d4b-x", namespace="shop"), "ReplicaSet", "web-7d4b")
    web["metadata"]["labels"] = {"pod-template-hash": "7d4b"}
    api.add(web)
    api.add(pod_manifest("calm", namespace="shop"))
    api.machine.waiting.update({("web-7d4b-x", "cpu"): 2, ("calm", "cpu"): 0.5})
    api.machine.advance(0)
    agent = api.agent("preemption")
    agent.run(30)
    api.add(owned(batch_pod("a", namespace="etl"), "Job", "nightly-29453760"), cpu=3000)
    api.add(owned(batch_pod("b", namespace="etl"), "Job", "small"), cpu=100)
    api.machine.waiting["web-7d4b-x", "cpu"] = 20
    agent.run(50)
    found = totals(agent)
    assert named(found, "service_wait_seconds") == {("shop", "web", "cpu"): 10.6}
    assert named(found, "service_spell_seconds") == {("shop", "web", "cpu"): 80}
    assert named(found, "service_wait_beside_seconds") == {
        ("shop", "web", "", ""): 0.6,
        ("shop", "web", "etl", "nightly"): 10,
    }
    assert named(found, "online_wait_seconds") == {("shop", "cpu"): 11}
    assert named(found, "online_seconds") == {("shop",): 160}
    assert found[("online_alone_seconds",)] == 60
    assert found[("online_alone_wait_seconds",)] == pytest.approx(0.75)


@pytest.mark.parametrize("flavour", ["v1", "v2"])
def test_time_paused_is_the_time_that_the_kernel_held_it_frozen(fs, flavour):
    node = GuardedNode(fs, flavour)
    node.add_job("job")
    node.harm = lambda cpus: 50 if cpus["job"] else 0.1
    frozen_s = sum(not tick["job"] for tick in node.run(40)) / 4
    assert frozen_s > 10
    assert totals(node.rig)["offline_paused_seconds", "default"] == pytest.approx(frozen_s, abs=0.3)


def test_the_lease_tells_of_the_nodes_health(api):
    api.add(pod_manifest("web"))
    api.add(batch_pod("job"), cpu=800, memory=GIB)
    api.machine.waiting["web", "cpu"] = 7
    api.agent("overSubscription", "eviction", "dynCache").run(100)
    told = json.loads(api.lease["metadata"]["annotations"][offer_lease.HEALTH])
    assert (told["used"], told["wait"]) == ({"cpu": 800, "memory": GIB}, {"cpu": 7})
    assert (told["state"], told["renewTime"]) == ("offering", api.lease["spec"]["renewTime"])
    assert "dynCache" in told["failed"]
    assert "eviction" not in told["failed"]


def test_nothing_is_lent_once_the_lease_has_run_out(api):
    agent = api.agent("overSubscription")
    agent.run(100)
    api.refusals["/leases"] = 500
    agent.run(100)
    before = totals(agent)[("lent_cpu_seconds",)]
    agent.run(100)
    assert totals(agent)[("lent_cpu_seconds",)] == before > 0


def test_a_pod_that_turns_offline_does_not_lose_its_online_past(api):
    api.add(pod_manifest("job"), cpu=1000)
    agent = api.agent("preemption")
    agent.run(600, 60)
    api.manifests["job"]["metadata"]["annotations"] = OFFLINE
    api.changed()
    agent.look(1)
    agent.run(60)
    api.manifests["job"]["status"] |= {"conditions": [DISRUPTED], "phase": "Failed"}
    api.machine.end_pod("job")
    api.changed()
    agent.run(60)
    found = totals(agent)
    assert found[LOST, "default", "disrupted"] == found[USED, "default"] == 60


@pytest.mark.parametrize(
    ("groups", "used_s"), [([], 100), (["batch"], 200), (["batch", "batch/etl"], 200)]
)
def test_a_change_of_rules_counts_no_cgroup_twice_or_too_long(api, groups, used_s):
    machine = api.machine
    machine.groups["etl"], machine.cpu["etl"] = machine.root / "batch/etl", 1000
    machine.groups["etl"].mkdir(parents=True)
    machine.advance(0)

    def rules(groups):
        return [{"cgroup": group, "offline": True} for group in groups]

    agent = api.agent("preemption", workloads=rules(["batch/etl"]))
    agent.run(100)
    agent.reload(machine.config("preemption", workloads=rules(groups)))
    agent.run(100)
    assert totals(agent)[USED, ""] == pytest.approx(used_s)


# Restarts


def restarted(api, agent, monkeypatch, down_s, meanwhile=lambda: None):
    monkeypatch.setattr("time.time", lambda: 5e8)
    agent.engine.hand_over(agent.now_s)
    api.machine.advance(down_s)
    meanwhile()
    monkeypatch.setattr("time.time", lambda: 5e8 + down_s)
    return api.agent("preemption")


def test_a_restart_loses_nothing_and_counts_nothing_twice(api, monkeypatch):
    api.add(batch_pod("stays"), cpu=1000)
    api.add(batch_pod("ends", namespace="etl"), cpu=500)
    agent = api.agent("preemption")
    agent.run(60)
    scraped = Counter(totals(agent))
    agent.run(10)
    old, agent = agent, restarted(api, agent, monkeypatch, 30, lambda: api.remove("ends"))
    assert scrape(old) == scraped  # It answers for a moment longer.
    agent.run(20)
    scraped.update(scrape(agent))
    assert named(scraped, USED) == {("default",): 120, ("etl",): 50}
    assert scraped[("accounted_seconds",)] == 120
    assert not (api.machine.state_dir / handover.FILE).exists()


@pytest.mark.parametrize(("up_s", "down_s"), [(60, 3600), (3600, 0)])
def test_nothing_old_is_handed_over(api, monkeypatch, up_s, down_s):
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent("preemption")
    agent.run(up_s, 60)
    agent = restarted(api, agent, monkeypatch, down_s)
    agent.run(10)
    assert named(totals(agent), USED) == {("default",): 10}


def test_version_1_of_the_handover_opens(api, monkeypatch):
    api.add(batch_pod("job"), cpu=1000)
    api.machine.advance(9)
    group = str(api.machine.groups["job"].relative_to(api.machine.root))
    tab = {"namespace": "default", "owner": "j", "uid": "u", "grace_s": 30, "at_stake_s": 4.0}
    stored = {"version": 1, "time": 5e8, "node": [0, 0, 8], "tabs": {group: tab}}
    stored |= {"unshown": [[USED, ["etl"], 2.5]], "readings": {group: [4_000_000, 1e6]}}
    (api.machine.state_dir / handover.FILE).write_text(json.dumps(stored))
    monkeypatch.setattr("time.time", lambda: 5e8 + 5)
    assert named(totals(api.agent("preemption")), USED) == {("default",): 5, ("etl",): 2.5}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 2}'])
def test_a_damaged_handover_only_starts_the_accounts_afresh(api, text):
    (api.machine.state_dir / handover.FILE).write_text(text)
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent("preemption")
    agent.run(10)
    assert named(totals(agent), USED) == {("default",): 10}


def test_a_fault_in_the_accounts_stops_nothing_else(api, monkeypatch):
    agent = api.agent("overSubscription")
    monkeypatch.setattr(Book, "advance", lambda *_: 1 / 0)
    agent.run(100)
    assert api.offer() > 0
    assert any("accounts are incomplete" in each for each in agent.problems())


# Bounds


def test_past_the_limit_names_are_pooled_and_nothing_is_lost(api):
    for number in range(30):
        api.add(batch_pod(f"job-{number}", namespace=f"team-{number}"), cpu=100)
    agent = api.agent("preemption")
    agent.run(20)
    used = {key[1]: value for key, value in totals(agent).items() if key[0] == USED}
    assert (len(used), used["(other)"], sum(used.values())) == (21, 20, 60)


def test_a_series_that_stands_still_yields_its_place_and_later_lapses():
    book = Book()
    book.begin(0)
    for number in range(LOSSES.limit + 1):
        book.add(LOSSES, (f"team-{number}", "evicted"), 1)
    assert ("team-20", "evicted") not in book.show(LOSSES)
    book.advance(YIELDS_S)
    book.add(LOSSES, ("late", "evicted"), 1)
    assert ("late", "evicted") in (shown := book.show(LOSSES))
    assert len(shown) == LOSSES.limit + 1
    book.advance(LAPSES_S + 1)
    assert book.show(LOSSES) == {("late", "evicted"): 1, ("(other)", "evicted"): 1}


def test_a_pooled_wait_beside_no_job_stays_so():
    book = Book()
    book.begin(0)
    for number in range(WAITED_BESIDE.limit + 1):
        book.add(WAITED_BESIDE, ("shop", f"web-{number}", "", ""), 1)
    assert [each for each in book.close() if OTHER in each.labels] == [
        (WAITED_BESIDE.name, (OTHER, OTHER, "", ""), 1)
    ]


@pytest.mark.parametrize(
    ("account", "age_s", "shown"),
    [(LOSSES, 10, [0, 0, 1]), (LOSSES, 3600, [1, 1, 1]), (CPU_USED, 10, [1, 1, 1])],
)
def test_a_fresh_loss_rises_from_zero_for_two_scrapers(account, age_s, shown):
    book, labels = Book(), ("etl", "evicted")[: len(account.labels)]
    book.begin(0)
    book.add(account, labels, 1)
    book.advance(age_s)
    assert [book.show(account)[labels] for _ in shown] == shown


def test_ended_jobs_are_forgotten(api):
    agent = api.agent("preemption")
    for number in range(20):
        api.add(batch_pod(f"job-{number}"), cpu=100)
        agent.run(10)
        api.remove(f"job-{number}")
    agent.run(100)
    agent.engine.hand_over(agent.now_s)
    left = handover.take(api.machine.state_dir)
    assert (left.tabs, len(left.readings)) == ({}, 1)
    shutil.rmtree(api.machine.state_dir)
    assert handover.take(api.machine.state_dir) is None


@pytest.mark.parametrize(
    ("metadata", "owner"),
    [
        ({"ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": True}]}, "db"),
        ({"ownerReferences": [{"kind": "Job", "name": "x" * 999, "controller": True}]}, "x" * 63),
        ({"ownerReferences": [{"kind": "Job", "name": "load-2", "controller": True}]}, "load-2"),
        ({"ownerReferences": [{"kind": "Node", "name": "n", "controller": True}]}, ""),
        ({"ownerReferences": [{"kind": "Pod", "name": "driver", "controller": True}]}, ""),
        ({"labels": {"app": "web"}, "generateName": "other-"}, "web"),
        ({"generateName": "step-"}, "step"),
        ({}, ""),
    ],
)
def test_a_pod_goes_by_its_owner_and_never_by_its_own_name(metadata, owner):
    manifest = pod_manifest("secret-1")
    manifest["metadata"] |= metadata
    assert parse_pod(manifest).owner == owner
