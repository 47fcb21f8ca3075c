from collections import Counter

import pytest

from scheduler.core.queues.quota import Queues
from tests.support.scheduling import BATCH_CPU, NOW, World, node, offer_lease, pod, pods, queue

BIG = node("n", 100, "100Gi", {"pods": 1000})
MI = 1 << 20


def placed(world):
    """How many pods of each name's prefix are bound."""
    return Counter(key.split("/")[1].split("-")[0] for key in world.decide().nodes)


def waiting(world):
    return Counter(verdict.cause.reason for verdict in world.decide().verdicts.values())


@pytest.mark.parametrize(
    ("calculator", "shares", "first"), [("dominant", [0.4, 0.5], "a"), ("memory", [0.4, 0.2], "b")]
)
def test_the_calculator_decides_who_is_served_least(calculator, shares, first):
    running = [pod("x", 10, "40Gi", queue="a", on="n"), pod("y", 50, "20Gi", queue="b", on="n")]
    asking = [pod(name, 30, "1Gi", queue=name) for name in "ab"]
    settings = {"calculator": calculator, "preemption": {"reclaim": False}}
    world = World(BIG, queue("a"), queue("b"), running, asking, **settings)
    assert [Queues(world.cluster, []).dominant_share(name) for name in "ab"] == shares
    assert placed(world) == {first: 1}


@pytest.mark.parametrize("calculator", ["dominant", "memory"])
def test_the_calculator_never_changes_what_fits(calculator):
    used = pod("used", 6, "16Gi", on="n")
    world = World(node("n"), used, pod("job", 4, "8Gi"), calculator=calculator)
    assert world.outcome() == {"job": "Resources"}
    assert world.detail("job").nodes[0].short == {"cpu": 2000}


def test_room_scattered_over_nodes_is_no_room():
    used = [pod(name, 7, "26Gi", on=name) for name in "abc"]
    world = World([node(name) for name in "abc"], used, pod("job", 1, "8Gi"))
    assert [each.short for each in world.detail("job").nodes] == [{"memory": 2048 * MI}] * 3


@pytest.mark.parametrize(("step", "count"), [({"memory": "2048Mi"}, 32), ({}, 109)])
def test_rounding_costs_room(step, count):
    nodes = node("n", memory="64Gi", more={"pods": 500})
    world = World(nodes, pods("job", 110, None, "600Mi"), requests={"step": step})
    assert placed(world) == {"job": count}


@pytest.mark.parametrize(
    ("name", "asked", "granted"),
    [
        *(("default", *pair) for pair in [(600, 1024), (1024, 1024), (1025, 2048), (8192, 8192)]),
        ("default", 8193, "requests.maximum is 8Gi"),
        ("small", 6144, "maximumRequest of queue team is 4Gi"),
        ("odd", 1400, 1500),
    ],
)
def test_granted_size(name, asked, granted):
    world = World(
        BIG,
        pod("job", None, f"{asked}Mi", queue=name),
        requests={"step": {"memory": "1Gi"}, "maximum": {"memory": "8Gi"}},
        queues=[
            {"name": "team", "maximumRequest": {"memory": "4Gi"}},
            {"name": "small", "parent": "team"},
            {"name": "odd", "maximumRequest": {"memory": "1500Mi"}},
        ],
    )
    if isinstance(granted, int):
        assert world.decide().bindings[0].assignments[0][0].requests["memory"] == granted * MI
    else:
        assert world.outcome() == {"job": "RequestTooLarge"}
        assert granted in world.verdict("job").cause.message


def yarn(*manifests, **settings):
    queues = [{"name": "q", "deserved": "30%", "capability": "60%"} | settings]
    return World(BIG, *manifests, queues=queues)


def gigs(prefix, count, size=1, **options):
    return pods(prefix, count, None, f"{size}Gi", queue="q", **options)


def test_a_queue_borrows_up_to_its_ceiling():
    world = yarn(gigs("old", 1, 45, on="n"), gigs("job", 20))
    own = world.detail("job-00").queues[0]
    assert own.used["memory"] / own.bounds.share["memory"] == 1.5
    assert (placed(world), waiting(world)) == ({"job": 15}, {"QueueCeiling": 5})
    assert world.verdict("job-19").condition[0] == "QueueCeiling"  # No autoscaler would help.


@pytest.mark.parametrize(
    ("users", "each"), [(2, [50, 50]), (3, [33, 33, 33]), (4, [25] * 4), (5, [25] * 4)]
)
def test_users_in_contention_share_a_queue(users, each):
    asking = [job for n in range(users) for job in gigs(f"u{n}", 60, user=f"u{n}")]
    world = yarn(asking, deserved="100%", capability="100%", minimumUserLimitPercent=25)
    assert list(placed(world).values()) == each


@pytest.mark.parametrize(("factor", "count"), [(1, 30), (1.5, 45), (-1, 60), (None, 60)])
def test_user_limit_factor(factor, count):
    assert placed(yarn(gigs("job", 70), userLimitFactor=factor)) == {"job": count}


@pytest.mark.parametrize(("size", "admitted"), [(2, 5), (20, 1)])
def test_drivers_leave_room_for_workers(size, admitted):
    drivers = gigs("driver", 6, size, labels={"spark-role": "driver"})
    world = yarn(drivers, gigs("worker", 3), capability="100%", driverPercent=10)
    assert placed(world) == {"driver": admitted, "worker": 3}
    assert waiting(world) == {"DriverLimit": 6 - admitted}


def test_every_limit_in_the_way_is_reported_in_order():
    driver = {"labels": {"spark-role": "driver"}}
    jobs = gigs("old", 1, 55, on="n", **driver) + gigs("job", 1, 50, **driver)
    world = yarn(jobs, driverPercent=10, userLimitFactor=1)
    detail = world.detail("job-00")
    assert [cause.reason for cause in detail.causes] == ["DriverLimit", "UserLimit", "QueueCeiling"]
    assert world.outcome() == {"job-00": "DriverLimit"}
    assert detail.nodes[0].short == {"memory": 5 * 1024 * MI}


def test_weights_divide_each_level_of_the_tree():
    tree = [queue("eng", weight=3), queue("a", parent="eng"), queue("b", parent="eng", weight=2)]
    asking = [job for name in "abc" for job in pods(name, 24, queue=name)]
    assert placed(World(node("n", 24), tree, queue("c"), asking)) == {"a": 6, "b": 12, "c": 6}


def test_a_queue_of_higher_priority_goes_first():
    asking = pods("a", 8, queue="a") + pods("b", 6, queue="b")
    assert placed(World(node("n"), queue("a"), queue("b", priority=1), asking)) == {"a": 2, "b": 6}


def test_one_line_for_all_queues_follows_priority_alone():
    asking = pods("a", 8, queue="a") + pods("b", 8, queue="b", age=9)
    world = World(node("n"), queue("a"), queue("b"), asking, queueOrder="priority")
    assert placed(world) == {"b": 8}


def test_a_parents_ceiling_binds_its_children_together():
    tree = [queue("top", capability={"cpu": 4}), queue("a", parent="top"), queue("b", parent="top")]
    world = World(node("n"), tree, pods("a", 4, queue="a"), pods("b", 4, queue="b"))
    assert placed(world) == {"a": 2, "b": 2}
    assert "queue top" in world.verdict("a-03").cause.message


def test_a_guarantee_is_not_lent_even_while_idle():
    tree = [queue("top"), queue("kept", parent="top", guarantee={"resource": {"cpu": 3}})]
    theirs = pod("online", 1, on="n", schedulerName="default-scheduler")
    world = World(node("n"), tree, theirs, pods("job", 8))
    assert (placed(world), waiting(world)) == ({"job": 4}, {"QueueGuarantee": 4})
    world.add(pods("kept", 3, queue="kept"))
    assert placed(world) == {"job": 4, "kept": 3}


def test_a_pod_that_no_node_could_hold_takes_no_quota():
    nodes, capped = [node("a", 4), node("b", 4)], queue("q", capability={"cpu": 8})
    world = World(nodes, capped, pod("large", 8, queue="q", age=9999), pod("small", 2, queue="q"))
    assert world.outcome() == {"large": "NoNodeLargeEnough", "small": "a"}
    assert "no node is large enough" in world.verdict("large").cause.message


def test_a_pod_above_the_whole_ceiling_says_so_and_holds_nobody_up():
    asking = [pod("large", 6, queue="q", age=9999), pod("small", 2, queue="q")]
    world = World(node("n"), queue("q", capability={"cpu": 4}), asking)
    assert world.outcome() == {"large": "RequestTooLarge", "small": "n"}


def test_room_under_a_ceiling_is_kept_for_the_higher_priority():
    """Small pods must not starve a large one of quota, any more than of a node."""
    world = World(
        BIG,
        queue("q", capability={"cpu": 8}),
        pod("old", 6, queue="q", on="n", limit=600),
        pod("large", 8, queue="q", priority=1),
        [pod("brief", 1, queue="q", limit=300), pod("endless", 1, queue="q")],
    )
    assert world.outcome() == {"large": "QueueCeiling", "brief": "n", "endless": "Priority"}
    assert world.verdict("large").start == NOW + 600


@pytest.mark.parametrize(
    ("queues", "reason", "named"),
    [
        ([], "InvalidQueue", "there is no queue 'q'"),
        ([queue("q", weight=0)], "InvalidQueue", "spec.weight"),
        ([queue("q", capability={"cpu": "much"})], "InvalidQueue", "spec.capability: cpu"),
        ([queue("q", capabilty={"cpu": 1})], "InvalidQueue", "did you mean spec.capability?"),
        ([queue("q", affinity={"nodeGroup": {}})], "InvalidQueue", "affinity.nodeGroup: unknown"),
        ([queue("q", users=["team"])], "InvalidQueue", "spec.users: only a queue in the"),
        ([queue("q", qos="long")], "InvalidQueue", "would not become its pods' QOS"),
        ([queue("Q")], "InvalidQueue", "there is no queue 'q'; did you mean Q?"),
        ([queue("q", parent="gone")], "InvalidQueue", "'gone' does not exist"),
        ([queue("q", parent="r"), queue("r", parent="q")], "InvalidQueue", "q > r > q"),
        ([queue("q", parent="r"), queue("r", weight="x")], "InvalidQueue", "its ancestor r"),
        ([queue("q", deserved={"cpu": 2}, capability={"cpu": 1})], "InvalidQueue", "above"),
        ([queue("q"), queue("r", parent="q")], "InvalidQueue", "queues under it"),
        ([queue("q") | {"status": {"state": "Closing"}}], "QueueClosed", "closed"),
        ([queue("root", weight=0)], "InvalidQueue", "there is no queue"),
    ],
)
def test_a_faulty_queue_stops_only_its_own_pods(queues, reason, named):
    world = World(node("n"), queues, pod("job", queue="q"), pod("other"))
    assert world.outcome() == {"job": reason, "other": "n"}
    assert named in world.verdict("job").cause.message


def test_a_queue_as_volcanos_definition_stores_it_is_valid():
    stored = queue("q", weight=1, reclaimable=True, guarantee={}, dequeueStrategy="traverse")
    assert World(node("n"), stored, pod("job", queue="q")).outcome() == {"job": "n"}


def test_a_queue_can_be_kept_to_some_users_and_the_config_outranks_an_object():
    asking = [pod("ours", queue="q", user="team"), pod("theirs", queue="q")]
    world = World(node("n"), queue("q"), asking, queues=[{"name": "q", "users": ["team"]}])
    assert world.outcome() == {"ours": "n", "theirs": "InvalidQueue"}


def test_offer_below_what_runs_on_one_node_takes_no_room_from_the_queues_elsewhere():
    nodes = [node(name, more={BATCH_CPU: 4000}) for name in ("hot", "free")]
    lease = offer_lease("hot", renewed=NOW, offered=f"{BATCH_CPU}=0")
    assert World(nodes, lease).cluster.pool[BATCH_CPU] == 8000
