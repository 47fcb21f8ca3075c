from dataclasses import replace
from pathlib import Path

import pytest

from policies.memory.dyn_memory import State, advance, reserve_bytes
from policies.readings.usage import NodeMemory
from tests.support.load import GIB, set_memory
from tests.support.rig import OFFLINE, Rig

ON = {"agent": {"enabledFeatures": ["dynMemory"]}}
TOTAL = 16 * GIB
LOW, EDGE, ROOMY = (NodeMemory(TOTAL, size) for size in (GIB, 3435973836, 8 * GIB))


def budgets(start, readings):
    state = State(ROOMY, start)
    return [(state := advance(replace(state, memory=reading))).budget_bytes for reading in readings]


def test_falls_by_a_tenth_to_the_floor():
    assert budgets(13743895347, [LOW] * 7) == [
        *(12025908429, 10307921511, 8589934593, 6871947675, 5153960757, 5153960755, 5153960755)
    ]


def test_rises_by_a_hundredth_after_an_unbroken_calm_minute():
    assert budgets(5153960755, [ROOMY] * 13)[-2:] == [5153960755, 5325759446]
    assert budgets(5153960755, [ROOMY] * 12 + [EDGE] + [ROOMY] * 12)[-1] == 5153960755
    assert budgets(13743895347, [ROOMY] * 13)[-1] == 13743895347


def test_reserve_is_a_tenth_up_to_10_gib():
    assert [reserve_bytes(NodeMemory(size, 0)) for size in (TOTAL, 512 * GIB)] == [
        1717986918,
        10 * GIB,
    ]


def node(fs, flavour="v2", **use_gib):
    rig = Rig(fs, flavour, ON)
    set_memory(TOTAL, 8 * GIB, free_bytes=0)
    rig.add_pod("web")
    for name, gib in use_gib.items():
        group = rig.add_pod(name, annotations=OFFLINE)
        rig.kernel.set(group, "memory.current" if rig.v2 else "memory.usage_in_bytes", gib * GIB)
    rig.tick()
    return rig


def high(rig, *names):
    return sum(int(rig.read(name, "memory.high")) for name in names) / TOTAL


@pytest.mark.parametrize("flavour", ["v2", "openeuler"])
def test_pods_share_one_budget_judged_by_available_memory(fs, flavour):
    rig = node(fs, flavour, a=1, b=1, hog=5)
    assert (high(rig, "a", "b", "hog"), rig.tick()) == (pytest.approx(0.8, abs=1e-5), [])
    set_memory(TOTAL, GIB)
    for _ in range(6):
        rig.tick()
    assert high(rig, "a", "b", "hog") == pytest.approx(0.3, abs=1e-5)
    assert GIB < high(rig, "a") * TOTAL < high(rig, "hog") * TOTAL < 5 * GIB
    assert rig.read("web", "memory.high") == "max"


def test_growth_under_pressure_is_stopped_within_a_second(fs):
    rig = node(fs, job=5)
    set_memory(TOTAL, GIB)
    assert rig.tick(1) == []
    rig.kernel.set(rig.groups["job"], "memory.current", 6 * GIB)
    assert [text for _, text in rig.tick(1)] == [str(6 * GIB)]


def test_going_online_restores_both_files(fs):
    rig = node(fs, "openeuler", job=1)
    assert rig.read("job", "memory.high_async_ratio") == "80"
    rig.annotate("job", {})
    rig.tick()
    assert [rig.read("job", f"memory.{name}") for name in ("high", "high_async_ratio")] == [
        "max",
        "100",
    ]


def test_squeeze_holds_through_a_failed_reading_and_a_restart(fs):
    rig = node(fs, job=1)
    set_memory(TOTAL, GIB)
    rig.tick()
    Path("/proc/meminfo").write_text("")
    assert rig.tick() == []
    rig.start()
    assert rig.tick() == []
    set_memory(TOTAL, 3 * GIB)
    assert (rig.tick(), high(rig, "job")) == ([], pytest.approx(0.7, abs=1e-5))


def test_pod_below_its_own_limit_is_left_to_that_limit(fs):
    rig = node(fs, job=1)
    rig.kernel.write(rig.groups["job"], "memory.max", 2 * GIB)
    rig.tick()
    assert rig.read("job", "memory.high") == "max"


def test_value_set_after_the_agent_stopped_is_not_ours(fs):
    rig = node(fs, job=1)
    rig.stop()
    rig.kernel.write(rig.groups["job"], "memory.high", 2 * GIB)
    assert rig.restore().restored == []


def test_stock_v1_is_unavailable(fs):
    assert node(fs, "v1", job=1).feature("dynMemory")["support"] == "unavailable"
