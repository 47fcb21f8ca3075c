"""The offer, from the node's counters to the Node and the Lease."""

import errno
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from agent.actions.api_access import batch_names
from agent.actions.offer_api import lease_name
from agent.report.metrics import Metrics
from agent.report.progress import Progress
from basics.errors import InputError
from cgroupfs.files import Directory
from policies.lending.publishing import to_publish
from tests.support.busynode import CPU, GIB, MEMORY, batch_pod, offline_pod
from tests.support.pods import container_id, pod_manifest

RATIO = {"policy": "ratio"}


def lend(api, settings=RATIO, *features, **options):
    agent = api.agent("OverSubscription", *features, overSubscription=settings, **options)
    agent.run(20)
    return agent


@pytest.mark.parametrize(
    ("policy", "used", "cpu", "memory"),
    [
        ("ratio", 2000, 3600, 6442450944),
        ("ratio", 1001, 4199, 6442450944),
        ("ratio", 8000, 0, 6442450944),
        ("threshold", 2000, 2800, 4724464025),  # 60% and 65%, less the use.
        ("threshold", 5500, 0, 4724464025),
        ("forecast", 2000, 3600, 2 * GIB),  # 80% less 10 and 30 points, while it has no history.
    ],
)
def test_each_policy_offers_its_share(api, machine, policy, used, cpu, memory):
    machine.cpu["system"], machine.memory["system"] = used, 6 * GIB
    machine.advance(0)
    lend(api, {"policy": policy})
    assert (api.offer(), api.offer(MEMORY)) == (cpu, memory)


def test_batch_use_is_not_charged_twice_but_other_offline_use_counts(api, machine):
    machine.cpu["system"] = 1500
    api.add(offline_pod("native"), cpu=500)
    agent = lend(api)
    api.add(batch_pod("job", 3000, "4Gi"), cpu=3000, memory=4 * GIB)
    agent.run(70)
    assert (api.offer(), api.offer(MEMORY)) == (3600, 16 * GIB * 60 // 100)


def test_use_of_a_pod_that_ended_is_not_booked_to_the_system(api, machine):
    machine.cpu["system"] = 500
    api.add(batch_pod("a"), cpu=1000)
    api.add(batch_pod("b"), cpu=1000)
    agent = lend(api)
    machine.advance(7)
    api.remove("b")
    machine.advance(3)
    agent.look(10)
    assert agent.status()["features"][0]["figures"]["cpu_non_batch_percent"] == 6.25
    assert api.offer() == 4500


def test_spike_between_samples_is_seen(api, machine):
    agent = lend(api)
    machine.cpu["system"] = 8000
    machine.advance(5)
    machine.cpu["system"] = 0
    machine.advance(5)
    agent.look(10)
    assert agent.status()["features"][0]["figures"]["cpu_non_batch_percent"] == 50


@pytest.mark.parametrize(
    ("request_cpus", "cpuset", "offer"),
    [("2", "2-3", 3600), ("2", "0-7", 4500), ("1500m", "2-3", 4500)],
)
def test_only_cpus_that_are_really_exclusive_are_reserved(
    api, machine, request_cpus, cpuset, offer
):
    limits = {"cpu": request_cpus, "memory": "1Gi"}
    pod = pod_manifest(
        "db", qos="Guaranteed", containers=[{"name": "db", "resources": {"limits": limits}}]
    )
    api.add(pod, cpu=500)
    inner = container_id(pod["metadata"]["uid"], "db")
    machine.write("db", f"{inner}/cpuset.cpus", cpuset)
    machine.write("db", f"{inner}/cpu.stat", "usage_usec 0")
    agent = api.agent("OverSubscription", overSubscription=RATIO)
    machine.write("db", f"{inner}/cpu.stat", "usage_usec 5000000")
    agent.run(10)
    assert api.offer() == offer


def test_offer_follows_load_down_to_the_requests_and_rises_at_once_to_a_new_pod(api, machine):
    api.add(batch_pod("running", 1000))
    agent = lend(api)
    machine.cpu["system"] = 8000
    agent.run(100)
    assert api.offer() == 1000
    api.add(batch_pod("no-cgroup-yet", "500m", phase="Pending"), started=False)
    agent.look(0.1)
    assert api.offer() == 1001


def test_missing_readings_hold_then_withdraw_and_report(api, machine):
    api.add(batch_pod("job", 1000, None))
    agent = lend(api)
    (machine.proc / "stat").unlink()
    agent.look(50)
    assert (api.offer(), agent.engine.blocker) == (4800, None)

    agent.look(20)
    assert (api.offer(), api.offer(MEMORY)) == (1000, None)
    assert "no usable reading of cpu use (/proc/stat)" in agent.engine.blocker
    api.remove("job")
    agent.look(10)
    assert (api.offer(), api.lease) == (None, None)

    agent.run(20)
    assert (api.offer(), agent.engine.blocker, agent.problems()) == (4800, None, [])


def test_while_the_pods_are_out_of_date_nothing_is_lowered_or_vouched_for(api, machine):
    agent = lend(api)
    api.error, machine.cpu["system"] = "the watch broke", 8000
    api.calls.clear()
    agent.run(100)
    assert api.calls == []
    assert "the API server has not told of the node's pods" in agent.engine.blocker


def test_without_a_lease_the_offer_only_falls_or_meets_its_floor(api, machine):
    machine.cpu["system"] = 4000
    agent = lend(api)
    api.refusals["leases"], machine.cpu["system"] = 403, 0
    agent.run(100)
    assert (api.offer(), agent.problems()) == (2400, ["answered 403"])
    machine.cpu["system"] = 8000
    agent.run(160)
    assert api.offer() == 0
    api.add(batch_pod("late", 700))
    agent.run(20)
    assert api.offer() == 700


def test_restart_keeps_the_offer_and_a_restart_without_lending_withdraws_it(api):
    lend(api)
    api.agent("OverSubscription", overSubscription=RATIO)
    assert api.offer() == 4800
    api.agent("psi")
    assert (api.offer(), api.offer(MEMORY), api.lease) == (None, None, None)


def test_renamed_resource_replaces_the_old_key(api):
    lend(api)
    lend(api, names=batch_names("example.com/cpu", ""))
    assert (api.offer(), api.offer("example.com/cpu")) == (None, 4800)
    listed = api.lease["metadata"]["annotations"]["slackwater.io/resources"]
    assert listed == f"example.com/cpu,{MEMORY}"


def test_switching_off_and_on_writes_no_label_and_evicts_nobody(api):
    api.add(batch_pod("job", 1000), cpu=1000)
    agent = lend(api, RATIO, "Eviction")
    api.raw_node["metadata"]["labels"] = {"volcano.sh/oversubscription": "false"}
    agent.run(10)
    assert api.offer() == 1000
    api.raw_node["metadata"]["labels"] = {}
    agent.run(30)
    assert api.offer() == 4800
    assert {path for _, path in api.calls if "/leases" not in path} == {
        "/api/v1/nodes/node-1/status"
    }


def test_another_reporters_keys_are_left_alone_when_we_do_not_lend(api):
    for part in api.raw_node["status"].values():
        part[CPU] = "3k"
    api.agent("Resources", "Eviction").run(30)
    assert (api.offer(), api.calls) == (3000, [])


@pytest.mark.parametrize(
    ("types", "offered", "faults"), [(" CPU", [CPU], 0), ("cpu,gpu", [CPU, MEMORY], 1)]
)
def test_node_annotation_chooses_the_resources(api, types, offered, faults):
    api.raw_node["metadata"]["annotations"] = {"volcano.sh/oversubscription-types": types}
    agent = lend(api)
    assert [name for name in (CPU, MEMORY) if api.offer(name)] == offered
    assert len(agent.problems()) == faults


def test_forecast_lends_nothing_that_eviction_would_take_back(api):
    lend(api, {}, "Eviction", "cpuevict", cpuevict={"threshold": 70})
    assert (api.offer(), api.offer(MEMORY)) == (8000 * (70 - 10) // 100, 16 * GIB * 50 // 100)


def test_dry_run_decides_but_sends_and_stores_nothing(api, machine):
    agent = lend(api, dry_run=True)
    assert agent.status()["offer"]["published"][CPU] == 4800
    assert (api.calls, list(machine.state_dir.iterdir())) == ([], [])


def test_history_outlives_a_restart_and_a_damaged_one_is_set_aside(api, machine):
    lend(api, {})
    path = machine.state_dir / "history.json"
    stored = json.loads(path.read_text())
    stored["cpu"]["peaks"] = [0] * 400
    path.write_text(json.dumps(stored))
    lend(api, {})
    assert api.offer() == 8000 * 78.75 / 100

    path.write_text('{"version": 1, "cpu": {"size": 8000, "lastSlot": 1, "peaks": [-5]}}')
    agent = api.agent("OverSubscription")
    agent.run(20)
    assert api.offer() == 5600
    assert "-5" in path.with_name("history.json.damaged-1").read_text()


def test_metrics_tell_the_offer(api):
    api.add(batch_pod("job", 1000))
    text = Metrics(lend(api).engine, Progress(0), "1").render().decode()
    assert f'slackwater_batch_published{{resource="{CPU}"}} 4800.0' in text
    assert f'slackwater_batch_requested{{resource="{CPU}"}} 1000.0' in text
    assert 'slackwater_offer{state="offering"} 1.0' in text


@pytest.mark.parametrize(
    ("offered", "age_s", "published"),
    [(1100, 10, 1000), (1101, 10, 1101), (980, 10, 1000), (979, 10, 979), (1001, 60, 1001)],
)
def test_small_changes_wait_for_the_next_minute(offered, age_s, published):
    amounts = to_publish({CPU: offered}, [CPU], {CPU: 1000}, {}, held=(), age_s=age_s)
    assert amounts == {CPU: published}


@pytest.mark.parametrize(
    "name", ["cpu", "Example.com/cpu", "a/b/c", "requests.a/b", "a/b,c", "a/" + "b" * 64, MEMORY]
)
def test_invalid_resource_name_is_explained(name):
    with pytest.raises(InputError, match="--extend-resource-cpu-name"):
        batch_names(name, None)


def test_longest_node_names_get_valid_lease_names_of_their_own():
    one, other = lease_name("a" * 253), lease_name("a" * 252 + "b")
    assert one != other
    assert len(one) == 253


def figures(agent):
    return next(f for f in agent.status()["features"] if f["name"] == "overSubscription")["figures"]


def on_lease(api, key):
    return api.lease["metadata"]["annotations"][f"slackwater.io/{key}"]


def stored_peaks(agent, resource):
    agent.run(300)  # Saved once a slot.
    return json.loads((agent.machine.state_dir / "history.json").read_text())[resource]["peaks"]


def test_offline_use_outside_the_offer_narrows_it_while_it_lasts_and_leaves_no_trace(api, machine):
    machine.cpu["system"], machine.memory["system"] = 800, 2 * GIB
    machine.advance(0)
    agent = lend(api, {})
    alone = api.offer(), api.offer(MEMORY)
    api.add(offline_pod("ordinary"), cpu=2000, memory=GIB)
    api.add(batch_pod("greedy", 100, "1Gi", limited=False), cpu=3000, memory=2 * GIB)
    agent.run(120)
    assert (api.offer(), api.offer(MEMORY)) == (alone[0] - 2000, alone[1] - 2 * GIB)

    for name in ("ordinary", "greedy"):
        api.remove(name)
    agent.run(130)
    assert (api.offer(), api.offer(MEMORY)) == alone
    assert (set(stored_peaks(agent, "cpu")), set(stored_peaks(agent, "memory"))) == ({10}, {12.5})


def test_batch_pods_that_come_and_go_between_samples_are_not_booked_to_online_work(api, machine):
    api.add(pod_manifest("proxy", qos="BestEffort"), cpu=400)
    machine.start_pod(pod_manifest("unknown", qos="BestEffort"), cpu=400)
    agent = lend(api, {})
    for number in range(12):
        api.add(batch_pod(f"short-{number}", limited=False), cpu=6000)
        machine.advance(8)
        api.remove(f"short-{number}")
        machine.advance(2)
        agent.look(10)
        assert figures(agent)["cpu_protected_percent"] == 10


def test_use_of_an_online_pod_that_ended_in_the_batch_tier_stays_online_use(api, machine):
    api.add(pod_manifest("proxy", qos="BestEffort"), cpu=4000)
    api.add(batch_pod("job"), cpu=1000)
    agent = lend(api, {})
    machine.advance(10)
    api.remove("proxy")
    agent.look(10)
    assert figures(agent)["cpu_protected_percent"] == 50


def test_lease_tells_the_real_offer_where_the_node_shows_its_floor(api, machine):
    api.add(batch_pod("job", 3000, None))
    agent = lend(api, RATIO | {"resource": ["cpu"]})
    assert (api.offer(), on_lease(api, "offered")) == (4800, f"{CPU}=4800")
    machine.cpu["system"] = 6000
    agent.run(150)
    assert (api.offer(), on_lease(api, "held")) == (3000, "")
    assert 1200 <= int(on_lease(api, "offered").removeprefix(f"{CPU}=")) <= 1224

    agent.reload(machine.config())
    agent.look(5)
    assert (api.offer(), on_lease(api, "offered")) == (3000, f"{CPU}=0")


def test_hold_reaches_the_lease_at_once_though_the_nodes_figures_stay(api, machine):
    api.add(batch_pod("job", 8000, "16Gi"))
    agent = lend(api, RATIO, "eviction")
    machine.memory["system"] = 15 * GIB
    agent.run(1, step_s=1)
    assert on_lease(api, "held") == MEMORY


@pytest.mark.parametrize("outage_s", [30, 90, 900])
@pytest.mark.parametrize("restarted", [False, True])
def test_offer_resumes_unbroken_when_the_api_server_returns(api, outage_s, restarted):
    agent, pods = lend(api), api.pods()
    api.error = "cannot reach the API server"
    if restarted:
        api._pods = None
        agent = api.agent("OverSubscription", overSubscription=RATIO)
    agent.run(outage_s)
    assert "/proc" not in json.dumps([agent.status()["offer"], agent.problems()])

    api.error, api._pods = None, pods
    api.calls.clear()
    for _ in range(30):
        agent.run(1, step_s=1)
        assert (api.offer(), agent.engine.blocker) == (4800, None)
        assert any("/leases" in path for _, path in api.calls)


def fill_the_disk(monkeypatch, machine):
    full = os.statvfs_result((4096, 4096, 1000, 10, 0, 1000, 500, 500, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: full)
    return "nearly full"


def refuse_the_journal(monkeypatch, machine):
    (machine.state_dir / "journal.json.new").mkdir()
    return "cannot save the journal"


def refuse_the_limit(monkeypatch, machine):
    def refuse(*_):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Directory, "write", refuse)
    return "Permission denied"


@pytest.mark.parametrize("fault", [fill_the_disk, refuse_the_journal, refuse_the_limit])
def test_what_cannot_be_limited_is_not_lent(api, machine, monkeypatch, fault):
    agent = lend(api)
    cause = fault(monkeypatch, machine)
    api.add(batch_pod("job", 1000, "1Gi"))
    agent.run(10, step_s=5)
    assert (api.offer(), api.offer(MEMORY), on_lease(api, "held")) == (1000, GIB, f"{CPU},{MEMORY}")
    assert cause in agent.status()["offer"]["reason"]
    assert any(cause in problem for problem in agent.problems())

    monkeypatch.undo()
    shutil.rmtree(machine.state_dir / "journal.json.new", ignore_errors=True)
    agent.run(20, step_s=5)
    assert (api.offer(), on_lease(api, "held")) == (4800, "")
    assert (machine.groups["job"] / "cpu.max").read_text().split()[0] == "100000"


def test_limit_that_one_pod_makes_the_kernel_refuse_holds_nothing(api, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    agent = lend(api)
    monkeypatch.setattr(Directory, "write", refuse)
    api.add(batch_pod("job", 1000, "1Gi"))
    agent.run(20, step_s=5)
    assert (api.offer(), on_lease(api, "held")) == (4800, "")


def test_resource_without_a_limit_in_the_kernel_is_not_lent(api, machine):
    for path in machine.root.rglob("memory.max"):
        path.unlink()
    agent = lend(api)
    assert (api.offer(), api.offer(MEMORY)) == (4800, 0)
    assert "no cgroup has a memory limit" in agent.problems()[0]


RELEASED_HISTORY = Path(__file__).with_name("history-v1.json")


@pytest.mark.parametrize("pool_gib", [0, 16])
def test_history_of_the_first_release_is_carried_over(api, machine, pool_gib):
    released = json.loads(RELEASED_HISTORY.read_text())
    expected = {name: released[name]["peaks"] for name in ("cpu", "memory")}
    if pool_gib:  # That release counted the pools as part of the node, and as used.
        machine.huge_pages = pool_gib * GIB
        released["memory"]["size"] *= 2
        released["memory"]["peaks"] = [p and 50 + p / 2 for p in expected["memory"]]
    for name in expected:
        released[name]["lastSlot"] = int(time.time() // 300) - 1
    (machine.state_dir / "history.json").write_text(json.dumps(released))
    machine.advance(0)

    agent = lend(api, {})

    for name, peaks in expected.items():
        assert figures(agent)[f"{name}_history_seconds"] >= 86_400
        assert stored_peaks(agent, name)[: len(peaks)] == pytest.approx(peaks, abs=0.011)
    assert agent.problems() == []
