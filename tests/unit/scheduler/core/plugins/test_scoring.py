import pytest

from scheduler.core.placement.placer import Placer
from scheduler.core.plugins.registry import PLUGINS
from scheduler.core.plugins.resource_strategy_fit import ResourceStrategyFit
from tests.support.scheduling import BATCH_CPU, GPU, NOW, PREFERRED, REQUIRED, World, node, pod

TYPE, WEIGHTS = "volcano.sh/resource-strategy-scoring-type", "volcano.sh/resource-strategy-weight"
PACK = {"type": "MostAllocated"}


def fit(**arguments):
    return [{"name": "resource-strategy-fit", "arguments": arguments}]


def scores(world, name="job"):
    table, job = world.cluster.table, world.cluster.pods[f"default/{name}"]
    return dict(zip(table.names, Placer(PLUGINS, world.cluster, NOW).scores(job), strict=True))


def score(arguments, annotations=None, cpu=2, gpus=4):
    world = World(
        node("n", 8, "32Gi", {GPU: gpus}),
        pod("running", 2, "8Gi", {GPU: gpus // 2}, on="n"),
        pod("job", cpu, "4Gi", {GPU: 1}, annotations=annotations),
        plugins=fit(**arguments),
    )
    return scores(world)["n"]


MIXED = {"resources": {GPU: PACK | {"weight": 2}, "cpu": {"type": "LeastAllocated"}}}
WEIGHED = '{"cpu": 2, "memory": 1}'


@pytest.mark.parametrize(
    ("arguments", "annotations", "expected"),
    [
        pytest.param({}, {}, 562.5, id="default"),
        pytest.param(MIXED, {}, 666.67, id="pack-gpu-spread-cpu"),
        pytest.param(MIXED, {TYPE: "LeastAllocated", WEIGHTS: WEIGHED}, 541.67, id="pod-spreads"),
        pytest.param(MIXED, {TYPE: "MostAllocated", WEIGHTS: WEIGHED}, 458.33, id="pod-packs"),
        pytest.param({}, {TYPE: "MostAllocated"}, 0, id="type-without-weights"),
        pytest.param({}, {TYPE: "MostAllocated", WEIGHTS: "[" * 9999}, 0, id="malformed-weights"),
        pytest.param({}, {TYPE: "Fullest", WEIGHTS: WEIGHED}, 0, id="unknown-type"),
        pytest.param({}, {TYPE: "MostAllocated", WEIGHTS: '{"c*": 1}'}, 0, id="no-pod-wildcards"),
        pytest.param({}, {WEIGHTS: WEIGHED}, 562.5, id="weights-without-type"),
        pytest.param({"resourceStrategyFitWeight": -1}, {}, 562.5, id="negative-weight-is-10"),
        pytest.param({"resourceStrategyFitWeight": 0}, {}, 0, id="off"),
        pytest.param({"resources": {"cpu": {"weight": 0}}}, {}, 500, id="rule-weight-at-least-1"),
        pytest.param({"resources": {"amd.com/gpu": PACK}}, {}, 0, id="no-rule-applies"),
    ],
)
def test_resource_strategy_fit(arguments, annotations, expected):
    assert score(arguments, annotations) == pytest.approx(expected, abs=0.005)


def test_overfull_scores_zero_and_an_absent_resource_keeps_its_weight():
    assert score({}, cpu=7) == 0
    assert score(MIXED, gpus=0) == pytest.approx(1000 * 0.5 / 3)


def test_a_bad_scoring_annotation_is_noted_and_the_pod_still_runs():
    world = World(node("n"), pod("job", annotations={TYPE: "Fullest"}))
    assert world.outcome() == {"job": "n"}
    assert TYPE in world.cluster.pods["default/job"].notes[0]


def test_batch_resources_are_scored_by_default():
    nodes = [node("a", more={BATCH_CPU: 2000}), node("b", more={BATCH_CPU: 4000})]
    assert scores(World(nodes, pod("job", None, more={BATCH_CPU: 1000}))) == {"a": 500, "b": 750}


@pytest.mark.parametrize(
    ("patterns", "resource", "chosen"),
    [
        *(
            (["nvidia.com/gpu-v100", "nvidia.com/gpu*", "nvidia.com/*"], resource, chosen)
            for resource, chosen in [
                ("nvidia.com/gpu-v100", 1),
                ("nvidia.com/gpu-a100", 2),
                ("nvidia.com/mig", 3),
                ("amd.com/gpu", None),
            ]
        ),
        (["nvidia.com/gpu/*"], "nvidia.com/gpu", 1),
        (["nvidia.com/gpu/*"], "nvidia.com/gpu-a100", 1),
        (["nvidia.com/gpu/*"], "nvidia.com/mig", None),
        (["nvidia.com/*"], "nvidia.community/gpu", None),
        (["*", "vendor.*/gpu", "vendor.com/**"], "vendor.com/gpu", None),
    ],
)
def test_the_exact_name_wins_and_then_the_longest_prefix(patterns, resource, chosen):
    rules = {pattern: {"weight": number} for number, pattern in enumerate(patterns, start=1)}
    strategy = ResourceStrategyFit(World(plugins=fit(resources=rules)).cluster, NOW).strategy(
        resource
    )
    assert (strategy and strategy.weight) == chosen


@pytest.mark.parametrize(
    ("asks", "changes", "expected"),
    [
        pytest.param({}, {}, [1000, 750, 250, 0], id="cpu-only-pod"),
        pytest.param({"x.io/gpu-a": 1}, {}, [0, 0, 0, 0], id="scarce-pod-is-left-alone"),
        pytest.param({"x.io/other": 1}, {}, [0, 0, 0, 0], id="node-lacks-a-request"),
        pytest.param({}, {"weight": 0}, [0, 0, 0, 0], id="no-weight"),
        pytest.param({}, {"enable": False}, [0, 0, 0, 0], id="disabled"),
        pytest.param({}, {"resourceWeight": {"x.io/gpu-a": -4}}, [1000, 500, 500, 0], id="ones"),
        pytest.param(
            {}, {"resourceWeight": {"x.io/gpu-a": 0, "x.io/gpu-b": 0}}, [0] * 4, id="sum-is-0"
        ),
    ],
)
def test_scarce_resource_avoidance(asks, changes, expected):
    a, b = {"x.io/gpu-a": 1}, {"x.io/gpu-b": 1}
    sra = {"enable": True, "resources": "x.io/gpu-a, x.io/gpu-b", "weight": 10}
    sra |= {"resourceWeight": {"x.io/gpu-a": 1, "x.io/gpu-b": 3}} | changes
    world = World(
        [node(f"n{index}", more=has) for index, has in enumerate([{}, a, b, a | b])],
        pod("holder", 0, more=a, on="n1"),
        pod("job", more=asks),
        plugins=fit(resourceStrategyFitWeight=0, sra=sra),
    )
    assert list(scores(world).values()) == expected


def groups(queues, *, arguments=None, hierarchy=False, plugin=True):
    """The score of each node that queue `q` may use."""
    label = "volcano.sh/nodegroup-name"
    nodegroup = {"name": "nodegroup", "enableHierarchy": hierarchy, "arguments": arguments or {}}
    world = World(
        [node(f"g{index}", labels={label: f"g{index}"}) for index in range(1, 6)],
        node("plain"),
        pod("job", queue="q"),
        queues=queues,
        plugins=fit(resourceStrategyFitWeight=0) + [nodegroup] * plugin,
    )
    return {each.node: each.score for each in world.detail("job").nodes if not each.rejected_by}


def affinity(required=(), preferred=(), barred=(), shunned=()):
    return {
        "nodeGroupAffinity": {REQUIRED: list(required), PREFERRED: list(preferred)},
        "nodeGroupAntiAffinity": {REQUIRED: list(barred), PREFERRED: list(shunned)},
    }


def test_node_group_scores():
    queues = [{"name": "q", "affinity": affinity(["g1", "g2"], ["g1", "g3"], ["g2"], ["g4"])}]
    assert groups(queues) == {"g1": 150, "g3": 50, "g4": -1}
    ordered = groups(queues, arguments={"enablePreferredOrder": True})
    assert ordered == {"g1": 150, "g3": 25, "g4": -1}


def test_strict_and_queues_that_name_no_group():
    assert groups([{"name": "q"}]) == {}
    assert groups([{"name": "q"}], arguments={"strict": False}) == {"plain": 0}
    barring = [{"name": "q", "affinity": affinity(barred=["g1"])}]
    assert groups(barring, arguments={"strict": False}) == {}
    assert len(groups([{"name": "q"}], plugin=False)) == 6


def test_the_nearest_affinity_is_inherited_whole():
    tree = [
        {"name": "top", "affinity": affinity(["g1"])},
        {"name": "middle", "parent": "top", "affinity": affinity(preferred=["g2"])},
        {"name": "low", "parent": "middle"},
    ]
    leaf = {"name": "q", "parent": "low"}
    assert groups([*tree, leaf], hierarchy=True) == {"g2": 50}
    assert groups([*tree, leaf], plugin=False) == {"g2": 50}
    assert groups([*tree, leaf]) == {}
    assert groups([*tree, leaf | {"affinity": {}}], hierarchy=True) == {}


def test_soft_rules_steer_but_never_bar():
    soft = node("a", 64, taints=[{"key": "old", "effect": "PreferNoSchedule"}])
    assert World(soft, node("b", 2), pod("job")).outcome() == {"job": "b"}
    assert World(soft, pod("job")).outcome() == {"job": "a"}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
    likes = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}
    assert World(node("a", 64), node("b", 2), pod("job", affinity=likes)).decide().nodes == {
        "default/job": "b"
    }
