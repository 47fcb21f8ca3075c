"""The critical memory watermark, on a kernel that has processes to kill."""

import pytest

from tests.support.memorynode import MemoryNode

FEATURES = ["preemption", "eviction"]


def crowded(fs, flavour="v2", **eviction):
    """At 85%, with three batch pods."""
    node = MemoryNode(fs, flavour, FEATURES, eviction=eviction)
    node.online("web", 80, held=60)
    for name, held in (("large", 9), ("middle", 6), ("small", 4.5)):
        node.batch(name, held=held)
    node.tick()
    return node


def grow(node, held, seconds=0.5):
    node.use("web", held=held)
    node.tick(seconds)
    return [name for name in node.pids if not node.is_alive(name)]


@pytest.mark.parametrize("flavour", ["v1", "v2", "hybrid"])
def test_the_fewest_victims_die_at_once_and_are_then_evicted(fs, flavour):
    node = crowded(fs, flavour)
    assert grow(node, 64) == []
    assert grow(node, 67) == ["large"]
    assert (node.api.evicted(), node.kernel.released) == (["large"], [node.pids["large"]])
    assert node.api.evictions[0]["deleteOptions"]["gracePeriodSeconds"] == 1
    ((name, message),) = node.events("Evicted")
    assert (name, message.endswith("it was killed at once")) == ("large", True)


def test_memory_that_is_on_its_way_back_costs_no_second_victim(fs):
    node = crowded(fs)
    grow(node, 67)
    for held in (9, 9, 8.8, 8.6, 8.4, 8.2, 8):
        node.use("large", held=held)
        assert grow(node, 67.5) == ["large"]


@pytest.mark.parametrize(("held", "dead"), [(74, ["large"]), (75, ["large", "middle"])])
def test_a_second_victim_goes_only_if_the_first_would_not_clear_the_watermark(fs, held, dead):
    node = crowded(fs)
    grow(node, 67)
    assert grow(node, held) == dead


def test_neither_cooldown_nor_budget_delays_the_next_victim(fs):
    node = crowded(fs, maxPerMinute=1)
    grow(node, 67)
    node.use("large")
    assert grow(node, 70, 0.1) == ["large"]
    assert grow(node, 76, 0.5) == ["large", "middle"]


def test_a_victim_whose_memory_stays_is_not_waited_for(fs):
    node = crowded(fs)
    grow(node, 67)
    assert grow(node, 67, 2.5) == ["large", "middle"]


def test_a_pod_that_is_ending_already_goes_first_and_loses_its_grace(fs):
    node = crowded(fs)
    node.api.manifests["small"]["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    node.api.publish()
    assert grow(node, 66) == ["small"]


def test_a_pod_with_memory_and_no_process_stands_in_no_other_victims_way(fs):
    node = crowded(fs)
    node.api.manifests["large"]["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    node.api.publish()
    node.kernel.exit(node.pids.pop("large"))
    assert grow(node, 67) == ["middle"]


def test_with_the_api_server_away_the_victim_dies_and_is_evicted_later(fs):
    node = crowded(fs)
    node.api.refusals = {"/": 0}
    assert grow(node, 67) == ["large"]
    node.use("large")
    node.tick(1)
    assert "not yet ended as a disruption" in "".join(node.rig.problems())
    node.api.refusals = {}
    node.tick(1)
    node.tick(1)
    assert (node.api.evicted(), node.rig.problems()) == (["large"], [])


def test_a_frozen_victim_is_thawed_on_v1(fs):
    node = crowded(fs, "v1")
    node.kernel.write(node.rig.groups["large/main"], "freezer.state", "FROZEN")
    grow(node, 67)
    assert node.rig.read("large/main", "freezer.state") == "THAWED"


def test_without_the_right_to_kill_it_is_an_ordinary_eviction_and_a_problem(fs):
    node = crowded(fs, "v1")
    node.kernel.capabilities.discard("KILL")
    assert (grow(node, 67), node.api.evicted()) == ([], ["large"])
    assert "capability KILL" in "".join(node.rig.problems())


def test_a_dry_run_kills_nothing(fs):
    node = crowded(fs)
    node.restart(dry_run=True)
    assert (grow(node, 75), node.api.evicted()) == ([], [])


def test_the_nearer_the_watermark_the_sooner_the_next_look(fs):
    node, paces = crowded(fs), []
    for held in (30, 56, 60, 65):
        grow(node, held, 5)
        paces.append(round(node.rig.engine.runners["eviction"].due_s - node.rig.now_s, 2))
    assert paces == [1, 0.5, 0.25, 0.1]


def test_oom_kills_of_offline_work_are_counted_once_and_reported(fs):
    def kill(name, state):
        (status,) = node.api.manifests[name]["status"]["containerStatuses"]
        status.pop("state", None)
        status[state] = {"terminated": {"reason": "OOMKilled", "containerID": name}}
        node.api.publish()

    node = MemoryNode(fs)
    node.online("web")
    for name in ("before", "job"):
        node.batch(name)
    kill("before", "lastState")
    node.tick()
    node.kernel.rmdir(node.rig.groups["job"])  # The kubelet may be quicker with that.
    del node.uses["job"]
    node.tick()
    for state in ("state", "lastState"):
        kill("job", state)
        kill("web", state)
        node.tick()
    assert [name for name, _ in node.events("OomKilled")] == ["job"]
    assert node.rig.engine.actions.evictions.counts == {("kernel", "memory", "oom_killed"): 1}
    assert [each["workload"] for each in node.rig.status()["recentEvictions"]] == ["default/job"]


def test_a_units_oom_kill_is_told_by_its_cgroup(fs):
    node, unit = MemoryNode(fs), "slackwater_offline.slice/build.service"
    node.kernel.mkdir(unit)
    node.tick()
    node.kernel.set(unit, "memory.events", "oom 1\noom_kill 1")
    node.tick()
    assert [each["workload"] for each in node.rig.status()["recentEvictions"]] == ["build.service"]
