"""Victims, the budget that all evicting features share, and Rubik's three."""

from types import SimpleNamespace

import pytest

from agent.actions.removal import evict_pod
from agent.config.load import parse
from basics.errors import InputError
from policies.api.actions import Pressure, Use
from policies.api.workload import Workload
from policies.eviction.settings import Eviction
from policies.eviction.victims import choose, justify
from tests.support.busynode import GIB, batch_pod, offline_pod
from tests.support.pods import pod_manifest

MIB = 2**20
ALL_PSI = {"resource": ["cpu", "memory", "io"]}


def use(name, amount, request=0, **facts):
    return Use(Workload(name=name, offline=True, cgroup=name, **facts), amount, request)


@pytest.mark.parametrize(
    ("need", "uses", "victims"),
    [
        pytest.param(5, [use("a", 3), use("b", 3), use("c", 6)], "c", id="one-large"),
        pytest.param(8, [use("a", 1), use("b", 3), use("c", 6)], "cb", id="two-needed"),
        pytest.param(2, [use("a", 3), use("b", 9, priority=1)], "a", id="low-priority-first"),
        pytest.param(8, [use("a", 3), use("b", 9, priority=1)], "b", id="needless-is-spared"),
        pytest.param(1, [use("a", 3, 100), use("b", 3, 8000)], "b", id="then-batch-request"),
        pytest.param(1, [use("a", 3), use("b", 3, started_at=9)], "b", id="then-youngest"),
        pytest.param(1, [use("b", 3), use("a", 3)], "a", id="then-name"),
        pytest.param(10, [use("a", 3), use("b", 2)], "ab", id="partial-relief"),
        pytest.param(100, [use("a", 3), use("b", 2)], "", id="no-real-relief"),
    ],
)
def test_fewest_victims_in_rank_order(need, uses, victims):
    assert "".join(each.workload.name for each in choose(need, uses)) == victims


@pytest.mark.parametrize(
    ("feature", "settings"), [("Eviction", {}), ("memoryevict", {"memoryevict": {"threshold": 90}})]
)
def test_memory_is_relieved_at_the_next_sample_and_one_victim_suffices(
    api, machine, feature, settings
):
    api.add(batch_pod("big", spec={"terminationGracePeriodSeconds": 45}), memory=3 * GIB)
    api.add(batch_pod("small"), memory=2 * GIB)
    agent = api.agent(feature, **settings)
    agent.run(2, step_s=1)
    machine.memory["system"] = 10 * GIB
    agent.run(1, step_s=1)
    assert api.evicted() == ["big"]
    assert list(api.evictions[0]["deleteOptions"]) == ["preconditions"]

    agent.run(40, step_s=5)
    machine.memory["big"], machine.memory["system"] = 0, 13 * GIB  # Freed, as the node was read.
    agent.run(1, step_s=1)
    machine.memory["system"] = 10 * GIB
    api.remove("big")
    agent.run(10, step_s=5)
    assert api.evicted() == ["big"]


def test_second_victim_goes_when_the_first_no_longer_suffices_or_never_ends(api, machine):
    for name, gib in (("a", 2), ("b", 1.5), ("c", 1)):
        api.add(batch_pod(name), memory=int(gib * GIB))
    machine.memory["system"] = 10 * GIB
    agent = api.agent("memoryevict")
    agent.run(10, step_s=5)
    machine.memory["system"] += 5 * GIB // 4
    agent.run(5, step_s=5)
    assert api.evicted() == ["a"]
    agent.run(60)
    assert api.evicted() == ["a", "b", "c"]


def test_protected_pods_are_filtered_and_a_refusal_moves_on(api, machine):
    mirror = {"kubernetes.io/config.mirror": "x"}
    api.add(batch_pod("system", namespace="kube-system"), memory=2 * GIB)
    api.add(batch_pod("critical", spec={"priority": 2_000_000_000}), memory=2 * GIB)
    api.add(batch_pod("static", annotations=mirror), memory=2 * GIB)
    api.add(pod_manifest("online"), memory=6 * GIB)
    api.add(batch_pod("guarded"), memory=2 * GIB)
    api.add(batch_pod("free"), memory=GIB)
    api.refusals["guarded"] = 429
    agent = api.agent("memoryevict")
    assert api.evicted() == ["free"]
    assert [(event["name"], event["reason"]) for event in agent.events] == [
        ("free", "Evicted"),
        ("guarded", "EvictionRefused"),
    ]


def test_a_conflict_means_that_the_pod_has_gone_only_if_a_namesake_has_its_place(api):
    api.add(batch_pod("job"), memory=GIB)
    same = SimpleNamespace(namespace="default", name="job", uid=api.pods().pods[0].uid)
    api.refusals["eviction"] = 409
    assert evict_pod(api, same, None).outcome == "refused"
    api.manifests["job"]["metadata"]["uid"] = "another"
    assert evict_pod(api, same, None).outcome == "gone"


def test_failed_call_starts_no_cooldown(api):
    api.add(batch_pod("job"), memory=15 * GIB)
    api.refusals["eviction"] = None
    agent = api.agent("memoryevict", memoryevict={"cooldown": 600})
    assert agent.problems() == ["memory pressure lasts, but answered None"]
    api.refusals.clear()
    agent.run(2, step_s=1)
    assert (api.evicted(), agent.problems()) == (["job"], [])


def test_budget_bounds_the_evictions_of_a_minute(api, machine):
    for number in range(5):
        api.add(batch_pod(f"job-{number}"), memory=GIB)
    machine.memory["system"] = 8 * GIB
    machine.advance(0)
    agent = api.agent("memoryevict", memoryevict={"threshold": 50}, eviction={"maxPerMinute": 2})
    agent.run(50)
    assert len(api.evicted()) == 2
    assert agent.problems() == ["memory pressure lasts, but eviction.maxPerMinute is used up"]


@pytest.mark.parametrize(
    "meminfo",
    ["", "MemTotal: 0 kB\nMemAvailable: 0 kB", "MemTotal: 100 kB\nMemAvailable: 101 kB"],
)
def test_missing_or_impossible_node_readings_evict_nothing(api, machine, meminfo):
    api.add(batch_pod("job"), memory=15 * GIB)
    machine.write("", "meminfo", meminfo)
    agent = api.agent("memoryevict")
    assert api.evicted() == []
    assert agent.problems() == [
        "the node's memory use cannot be read, so nothing is evicted for it"
    ]


def test_cgroup_figures_above_the_nodes_size_evict_nothing(api, machine):
    api.add(batch_pod("job"), memory=GIB)
    agent = api.agent("memoryevict")
    (machine.root / "memory.current").write_text(str(70 * GIB))
    for used in (8 * GIB, 15 * GIB):
        machine.memory["system"] = used - GIB
        machine.advance(1)
        machine.write("job", "memory.current", 70 * GIB)
        agent.look(1)
    assert api.evicted() == []


def test_page_cache_is_neither_pressure_nor_relief(api, machine):
    api.add(batch_pod("cached"), memory=GIB)
    api.add(batch_pod("anonymous"), memory=2 * GIB)
    machine.write("cached", "memory.stat", f"inactive_file {6 * GIB}\nactive_file {2 * GIB}")
    agent = api.agent("Eviction", eviction={"sustain": 0})
    for system, evicted in ((0, []), (11 * GIB, ["anonymous"])):
        machine.memory["system"] = system
        machine.advance(1)
        machine.write("cached", "memory.current", 9 * GIB)
        agent.look(1)
        assert api.evicted() == evicted


@pytest.mark.parametrize(("millicores", "evicted"), [(4800, ["job"]), (4792, [])])
def test_cpuevict_acts_from_its_threshold_without_a_cooldown_after_idle_checks(
    api, machine, millicores, evicted
):
    api.add(offline_pod("job"))
    agent = api.agent("cpuevict")
    agent.run(3, step_s=1)
    machine.cpu["job"] = millicores
    agent.run(1, step_s=1)
    assert api.evicted() == []
    agent.run(1, step_s=1)
    assert api.evicted() == evicted


def stalling(api, machine, **sections):
    api.add(pod_manifest("web"))
    api.add(offline_pod("x"), cpu=2000, memory=100 * MIB)
    api.add(offline_pod("y"), cpu=500, memory=900 * MIB)
    for resource in ALL_PSI["resource"]:
        machine.stall("web", resource, 0)
    for name in "xy":
        machine.write(name, "io.stat", "8:0 rbytes=0 wbytes=0")
    agent = api.agent("psi", psi=ALL_PSI, **sections)
    machine.write("x", "io.stat", f"8:0 rbytes=0 wbytes={100 * MIB}")
    return agent


@pytest.mark.parametrize(
    ("stalls", "evicted"),
    [
        ({"cpu": 5}, []),
        ({"cpu": 5.01}, ["x"]),
        ({"io": 9}, ["x"]),
        ({"memory": 9}, ["y"]),
        ({"memory": 900}, []),
        ({"cpu": 9, "memory": 9, "io": 9}, ["y"]),
    ],
)
def test_psi_evicts_one_pod_that_uses_what_is_short(api, machine, stalls, evicted):
    agent = stalling(api, machine)
    for resource, percent in stalls.items():
        machine.stall("web", resource, percent)
    agent.run(20)
    assert api.evicted() == evicted


def test_psi_spares_pods_that_use_nothing(api, machine):
    agent = stalling(api, machine)
    machine.cpu.clear()
    machine.stall("web", "cpu", 50)
    agent.run(10)
    assert api.evicted() == []
    assert "would bring relief" in agent.problems()[0]


def test_features_share_the_cooldown(api, machine):
    api.add(offline_pod("x"), cpu=5000)
    api.add(offline_pod("y"), memory=15 * GIB)
    agent = api.agent("cpuevict", "memoryevict")
    agent.run(19, step_s=1)
    assert api.evicted() == ["y"]
    agent.run(1, step_s=1)
    assert api.evicted() == ["y", "x"]


@pytest.mark.parametrize(
    ("resource", "file", "text"),
    [
        ("cpu", "cpu.stat", "usage_usec 0\nnr_throttled 90\nthrottled_usec 4000000"),
        ("memory", "memory.events", "high 0\nmax 12"),
    ],
)
def test_stall_at_a_pods_own_limit_is_not_blamed_on_neighbours(api, machine, resource, file, text):
    agent = stalling(api, machine)
    machine.advance(10)
    machine.stall("web", resource, 40, 4_000_000)
    machine.write("web", file, text)
    agent.look(10)
    assert api.evicted() == []


def test_sudden_memory_stall_counts_before_the_average_rises_but_not_while_it_fades(api, machine):
    agent = stalling(api, machine, eviction={"cooldown": 1})
    machine.stall("web", "memory", 0, 600_000)
    agent.engine.runners["psi"].due_s = 0  # What a trigger does.
    agent.run(1, step_s=1)
    assert api.evicted() == ["y"]

    machine.stall("web", "memory", 60, 6_000_000)
    agent.run(10)
    api.remove("y")
    for percent in (22, 8):
        machine.stall("web", "memory", percent, 6_000_000)
        agent.run(10)
    assert api.evicted() == ["y"]


def test_dry_run_names_the_victim_and_sends_nothing(api):
    api.add(batch_pod("job"), memory=15 * GIB)
    agent = api.agent("memoryevict", dry_run=True)
    assert (api.calls, agent.status()["recentEvictions"][0]["workload"]) == ([], "default/job")


@pytest.mark.parametrize(
    ("annotations", "marks", "faults"),
    [
        ({"evicting-cpu-high-watermark": "90"}, (90, 20), 0),
        ({"oversubscription-evicting-cpu-low-watermark": " 10"}, (70, 10), 0),
        ({"evicting-cpu-high-watermark": "15"}, (15, 15), 0),
        ({"evicting-cpu-high-watermark": "800", "evicting-cpu-low-watermark": "5"}, (70, 5), 1),
        ({"evicting-cpu-low-watermark": "75"}, (70, 20), 1),
        ({"evicting-memory-high-watermark": "50"}, (70, 20), 0),
    ],
)
def test_watermark_annotations_override_one_field_each(annotations, marks, faults):
    settings = Eviction(cpu_high_watermark=70, cpu_low_watermark=20)
    found = settings.watermarks("cpu", {f"volcano.sh/{k}": v for k, v in annotations.items()})
    assert (found[:2], len(found.faults)) == (marks, faults)


@pytest.mark.parametrize("setting", ['"cpuHighWatermark": 800', '"cpuLowWatermark": 81'])
def test_impossible_watermarks_are_refused(setting):
    with pytest.raises(InputError, match=setting.split('"')[1]):
        parse(f'{{"eviction": {{{setting}}}}}', None)


@pytest.mark.parametrize(("high", "low"), [(85, 82), (60, 57), (95, 82), (2, 1)])
def test_low_memory_watermark_that_is_not_given_lies_below_where_evictions_end(high, low):
    loaded = parse(f'{{"eviction": {{"memoryHighWatermark": {high}}}}}', None)
    assert loaded.config.eviction.watermarks("memory", {})[:2] == (high, low)


@pytest.mark.parametrize(
    ("victim", "rivals", "why"),
    [
        (use("a", 30), [], "is the only one that may go"),
        (use("a", 30), [use("b", 90, priority=1)], "has the lowest priority of the 2 that may go"),
        (use("a", 30), [use("b", 20), use("c", 25)], "uses the most of the 3 that may go"),
        (use("a", 30, 200), [use("b", 30, 100)], "requests the most of the 2 that may go"),
        (use("a", 30, started_at=9), [use("b", 30)], "started last of the 2 that may go"),
        (use("a", 30), [use("b", 30)], "comes first by name of the 2 that may go"),
        (use("a", 30, priority=1), [use("b", 20)], "brings the relief that those before it"),
    ],
)
def test_each_victim_is_told_what_set_it_apart(victim, rivals, why):
    pressure = Pressure(resource="cpu", reason="harm", felt="by", measured_s=0, need=1, uses=())
    assert justify(victim, pressure, rivals).startswith(f"harm; by; it uses 30m of CPU, and {why}")
