"""Invariants over random clusters, checked by plain arithmetic on the manifests."""

from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kube.fields import object_key
from scheduler.core.cluster.history import History
from scheduler.offline.explain import explain
from tests.support.scheduling import GPU, NOW, REQUIRED, World, contents, node, pod, queue

CONFIG = {
    "qos": [{"name": "urgent", "priority": 9, "preempt": ["normal"], "maxJobsPerUser": 3}],
    "allowedQos": ["normal", "urgent"],
    "preemption": {"exemptTime": 100},
}
APART = {"labelSelector": {"matchLabels": {"app": "shy"}}, "topologyKey": "kubernetes.io/hostname"}
RULES = [
    *[{}] * 4,
    {"ports": [{"hostPort": 80}]},
    {"labels": {"app": "shy"}, "affinity": {"podAntiAffinity": {REQUIRED: [APART]}}},
    {"labels": {"app": "shy"}},
    {"nodeSelector": {"kubernetes.io/hostname": "n0"}},
]
PATHS = {"a": ("a", "top"), "b": ("b", "top"), "default": ("default",)}

examples = settings(
    max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


@st.composite
def clusters(draw):
    """From one seed, because drawing each field through Hypothesis takes ten times as long."""
    random = draw(st.randoms(use_true_random=True))
    pick, between = random.choice, random.randint
    nodes = [
        node(f"n{n}", between(2, 12), between(4, 12), {GPU: between(0, 2)})
        for n in range(between(1, 4))
    ]
    queues = [
        queue("top", capability={"cpu": between(4, 24)}),
        queue("a", parent="top", capability={"memory": between(3, 16)}, weight=between(1, 3)),
        queue("b", parent="top", guarantee={"resource": {"cpu": between(0, 2)}}),
    ]
    pods = [
        pod(
            f"p{n}",
            between(1, 5),
            between(0, 4),
            {GPU: pick([0, 0, 0, 1])},
            on=pick(nodes)["metadata"]["name"] if random.random() < 0.35 else None,
            queue=pick(list(PATHS)),
            user=pick("uv"),
            qos=pick(["normal", "normal", "urgent"]),
            age=pick([0, 50, 900]),
            limit=pick([None, 1000, 2000]),
            schedulerName=pick(["slackwater"] * 9 + ["other"]),
            **pick(RULES),
        )
        for n in range(between(1, 20))
    ]
    return nodes, queues, pods


def requests(manifest):
    asked = manifest["spec"]["containers"][0]["resources"]["requests"]
    return {name: int(amount) for name, amount in asked.items() if int(amount)}


def futures(nodes, queues, pods):
    """Where pods are after the binds, and again after the preemptions; and which ones are new."""
    decision = World(nodes, queues, pods, **CONFIG).decide()
    homes = {object_key(each): each["spec"]["nodeName"] for each in pods} | decision.nodes
    yield homes, decision.nodes
    victims = {victim.pod.key for each in decision.preemptions for victim in each.victims}
    nominated = {key: each.nominated for key, each in decision.verdicts.items() if each.nominated}
    yield {k: v for k, v in homes.items() if k not in victims} | nominated, nominated


@examples
@given(clusters())
def test_no_node_is_overcommitted(cluster):
    nodes, _, pods = cluster
    has = {each["metadata"]["name"]: each["status"]["allocatable"] for each in nodes}
    by_key = {object_key(each): each for each in pods}
    for homes, new in futures(*cluster):
        for key, home in new.items():
            mine = by_key[key]
            others = [by_key[k] for k, where in homes.items() if where == home and k != key]
            for name, amount in requests(mine).items():
                assert amount + sum(requests(o).get(name, 0) for o in others) <= int(
                    has[home][name]
                )
            for other in others:
                assert not all(each["spec"]["containers"][0]["ports"] for each in (mine, other))
                for one, two in ((mine, other), (other, mine)):
                    shy = two["metadata"]["labels"] and two["metadata"]["namespace"]
                    assert not ("affinity" in one["spec"] and shy == one["metadata"]["namespace"])


@examples
@given(clusters())
def test_no_ceiling_is_passed(cluster):
    _, queues, pods = cluster
    ceilings = {
        (each["metadata"]["name"], name): most
        for each in queues
        for name, most in each["spec"].get("capability", {}).items()
    }
    for homes, new in futures(*cluster):
        used, raised = Counter(), set()
        for each in pods:
            if homes.get(object_key(each)) and each["spec"]["schedulerName"] == "slackwater":
                path = PATHS[each["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"]]
                charged = {(q, name): n for q in path for name, n in requests(each).items()}
                used.update(charged)
                raised |= charged.keys() if object_key(each) in new else set()
        assert all(used[key] <= ceilings[key] for key in raised & ceilings.keys())


def summary(decision):
    victims = [[victim.pod.key for victim in each.victims] for each in decision.preemptions]
    return list(decision.nodes.items()), victims, decision.verdicts


@examples
@given(clusters(), clusters(), st.randoms(use_true_random=True))
def test_the_decision_depends_on_the_snapshot_and_not_on_how_it_came_about(final, earlier, random):
    wanted = [each for part in final for each in part]
    world = World(*earlier, **CONFIG)
    kept = {(each["kind"], object_key(each)) for each in wanted}
    stale = {(each["kind"], object_key(each)) for part in earlier for each in part} - kept
    events = [*wanted, *sorted(stale), None, None, None]
    random.shuffle(events)
    for event in [None, *events]:
        if event is None:
            world.decide()  # Fills the indexes, which must then follow the changes.
        elif isinstance(event, dict):
            world.add(event)
        else:
            world.remove(event[1], event[0])
    assert summary(world.decide()) == summary(World(wanted, **CONFIG).decide())


@settings(examples, max_examples=25)
@given(clusters())
def test_explaining_changes_neither_the_cluster_nor_the_decision(cluster):
    world = World(*cluster, **CONFIG)
    before, decision = contents(world.cluster), world.decide()
    for key in list(world.cluster.waiting):
        assert summary(world.decide(explain=key)) == summary(decision)
        assert contents(world.cluster) == before


@settings(examples, max_examples=25)
@given(clusters())
def test_explain_agrees_with_the_decision(cluster):
    world = World(*cluster, **CONFIG)
    decision = world.decide()
    assert decision.nodes.keys() | decision.verdicts.keys() == world.cluster.waiting.keys()
    for key, each in list(world.cluster.waiting.items()):
        report = explain(world.cluster, History(), NOW, each)
        open_nodes = [n for n in report["nodes"] if not (n["barredBy"] or n["short"])]
        if key in decision.nodes:
            assert report["node"] == decision.nodes[key] == open_nodes[0]["name"]
            assert report["limits"] == []
        else:
            assert (report["reason"], report["message"], report["remedy"]) == decision.verdicts[
                key
            ].cause
            assert report["limits"] or not open_nodes or "ceiling" in report["message"]
