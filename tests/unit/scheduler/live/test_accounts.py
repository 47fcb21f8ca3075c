"""Waiting demand, and the causes of idle lent room."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest

from scheduler.live.accounts.demand import Demand
from scheduler.live.accounts.idle_room import CAUSES, idle_room
from scheduler.live.metrics import Metrics
from tests.support.gangs import GROUP, pod_group
from tests.support.lenders import BOTH, GIB, batch, lender
from tests.support.scheduling import (
    BATCH_CPU,
    BATCH_MEMORY,
    GPU,
    NOW,
    World,
    node,
    offer_lease,
    pod,
    queue,
)

CAPPED = {"queues": [{"name": "q", "capability": {BATCH_CPU: 2000}}]}


def accounts(world):
    decision = world.carry_out()
    demand = Demand(world.cluster, decision.verdicts)
    demand.catch_up()
    return demand, idle_room(world.cluster, demand.sizes, decision.reserved_nodes, NOW)


def idle(*manifests, resource="cpu", **config):
    """In cores or GiB, by cause."""
    _, found = accounts(World(*manifests, **config))
    unit = 1000 if resource == "cpu" else GIB
    return {cause: n / unit for (r, cause), n in found.items() if r == resource and n}


def test_with_nothing_waiting_there_is_no_demand():
    assert idle(lender("a"), node("plain"), batch("runs", on="a")) == {"no_demand": 3}
    assert idle(node("plain"), pod("ordinary", 64)) == idle() == {}


def test_a_held_node_is_idle_in_both_resources_and_an_expired_one_lends_nothing():
    held = offer_lease("a", renewed=NOW, resources=BOTH, held=BATCH_MEMORY)
    dead = offer_lease("b", renewed=NOW - 600, resources=BOTH)
    assert idle(lender("a"), lender("b"), lender("c", 1), held, dead) == {"held": 4, "no_demand": 1}


def test_an_offer_below_the_requests_takes_nothing_from_other_nodes():
    shrunk = offer_lease("a", renewed=NOW, offered=f"{BATCH_CPU}=1000")
    assert idle(lender("a"), lender("b"), shrunk, batch("runs", 3, on="a")) == {"no_demand": 4}


def test_a_cause_is_charged_with_no_more_than_its_pods_request():
    jobs = [batch(f"job-{n}", queue="q") for n in range(5)]
    assert idle(lender("a", 100), jobs, **CAPPED) == {"quota": 3, "no_demand": 95}


def test_room_kept_under_a_ceiling_is_a_matter_of_quota():
    jobs = batch("runs", queue="q", on="a"), batch("big", 2, queue="q", priority=9)
    found = idle(lender("a", 10), *jobs, batch("small", queue="q"), **CAPPED)
    assert found == {"quota": 3, "no_demand": 6}


def test_a_pod_over_its_quota_explains_no_room_that_it_would_not_fit():
    jobs = batch("runs", 2, queue="q", on="a"), batch("next", 2, queue="q")
    assert idle(lender("a", 3), *jobs, **CAPPED) == {"too_small": 1}


def test_a_reservation_counts_once_it_keeps_a_pod_out():
    full = lender("a"), batch("runs", 2, on="a", limit=600), batch("big", 4, age=60)
    assert idle(*full) == {"too_small": 2}
    assert idle(*full, batch("small")) == {"reserved": 2}


@pytest.mark.parametrize(("least", "count"), [(3, 2), (5, 5)])
def test_gangs_that_are_incomplete_or_do_not_fit_whole(least, count):
    members = [batch(f"m-{n}", 2, annotations={GROUP: "g"}) for n in range(count)]
    assert idle(lender("a"), pod_group("g", least), members) == {"gang": 4}


def test_a_pod_that_needs_another_resource_finds_the_pieces_too_small():
    memory_bound = lender("a"), batch("runs", 1, 16, on="a"), batch("next", 2)
    assert idle(*memory_bound) == {"too_small": 2, "no_demand": 1}
    assert idle(*memory_bound, resource="memory") == {}
    assert idle(lender("a"), batch("trains", 4, more={GPU: 1})) == {"too_small": 4}


def test_selectors_and_taints_are_constraints():
    assert idle(lender("a"), batch("picky", 4, nodeSelector={"x": "y"})) == {"constraints": 4}
    tainted = lender("b", taints=[{"key": "db", "effect": "NoSchedule"}])
    found = idle(lender("a"), tainted, batch("runs", 4, on="a"), batch("next", 3))
    assert found == {"constraints": 3, "no_demand": 1}


def test_a_gated_pod_waits_and_explains_nothing():
    demand, found = accounts(World(lender("a"), batch("gated", schedulingGates=[{"name": "x"}])))
    assert demand.by_queue == {"default": {"cpu": 1000, "memory": GIB}}
    assert found["cpu", "no_demand"] == 4000


def test_the_resources_keep_their_labels_under_other_names():
    names = {"batchResources": {"cpu": "x.io/c", "memory": "x.io/m"}}
    world = World(node("a", more={"x.io/c": 500}), pod("job", None, more={"x.io/c": 800}), **names)
    demand, found = accounts(world)
    assert (demand.by_queue, found["cpu", "too_small"]) == ({"default": {"cpu": 800}}, 500)


def test_demand_follows_pods_and_verdicts():
    world, verdicts = World(lender("a"), **CAPPED), {}
    demand = Demand(world.cluster, verdicts)
    world.add(batch("runs", 2, queue="q", on="a"), batch("one", queue="q"), batch("two", queue="q"))
    demand.catch_up()
    assert demand.by_queue == {"q": {"cpu": 2000, "memory": 2 * GIB}}
    verdicts |= world.decide().verdicts
    demand.judged(verdicts)
    demand.catch_up()
    assert [want.obstacle for want in demand.sizes] == ["quota"]
    world.remove("default/one")
    world.add(batch("two", queue="q", on="a"))
    demand.catch_up()
    assert (demand.by_queue, demand.sizes) == ({}, {})


SIZES = st.tuples(st.integers(1, 7), st.integers(1, 9))
RULES = st.sampled_from([{}, {"queue": "q"}, {"nodeSelector": {"x": "y"}}, {"limit": 60}])


@settings(max_examples=50, deadline=None)
@given(st.lists(SIZES, max_size=5), st.lists(st.tuples(SIZES, RULES), max_size=45))
def test_the_causes_sum_to_offered_minus_requested(nodes, jobs):
    world = World(
        [lender(f"n-{n}", *size) for n, size in enumerate(nodes)],
        [batch(f"j-{n}", *size, {"memory": n + 1}, **rule) for n, (size, rule) in enumerate(jobs)],
        **CAPPED,
    )
    _, found = accounts(world)
    assert min(found.values()) >= 0
    for line, (label, name, unit) in enumerate(
        [("cpu", BATCH_CPU, 1000), ("memory", BATCH_MEMORY, GIB)]
    ):
        requested = sum(used.get(name, 0) for used in world.cluster.used.values())
        offered = sum(size[line] for size in nodes) * unit
        assert sum(found[label, cause] for cause in CAUSES) == offered - requested


def test_series_are_bounded_by_the_queues_and_gauges_go_with_the_lease():
    leading = True
    metrics = Metrics(lambda: leading)
    world = World(lender("a"), queue("old"), [batch(f"j-{n}", queue=f"no-{n}") for n in range(9)])

    def scraped(name):
        demand, found = accounts(world)
        metrics.account(world.cluster.tree, demand.by_queue, found)
        lines = generate_latest(metrics.registry).decode().splitlines()
        prefix = f"slackwater_scheduler_{name}"
        return [line.removeprefix(prefix) for line in lines if line.startswith(prefix + "{")]

    metrics.waited("old", 7)
    assert scraped("wait_seconds_sum") == ['{queue="old"} 7.0', '{queue="default"} 0.0']
    world.remove("old", "Queue")
    assert scraped("wait_seconds_sum") == ['{queue="default"} 0.0']
    assert '{queue="",resource="cpu"} 9000.0' in scraped("waiting_demand")
    assert (len(scraped("waiting_demand")), len(scraped("idle_lent"))) == (4, 14)
    leading = False
    assert scraped("waiting_demand") == scraped("idle_lent") == []
