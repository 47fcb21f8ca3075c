"""A snapshot's replicas are read together, and make the cluster that they would one by one."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from kube.fields import object_key
from scheduler.core.cluster.history import History
from scheduler.core.cycle import decide
from scheduler.core.model.bind_terms import TERMS, BindTerms, encode
from scheduler.objects.kinds import BY_NAME
from scheduler.objects.replicas import read_pods
from tests.support.gangs import GROUP, HOST, MIN_MEMBER, pod_group
from tests.support.scheduling import NOW, REQUIRED, World, contents, node, pod, pods, thing
from tests.support.snapshots import snapshot

APART = [{"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": HOST}]
TEMPLATES = [
    {},
    {"owner": "job", "limit": 600},
    {"owner": "job", "labels": {"app": "x", "spark-role": "driver"}},
    {"labels": {"app": "x"}, "affinity": {"podAntiAffinity": {REQUIRED: APART}}},
    {"annotations": {GROUP: "g"}},
    {"annotations": {TERMS: encode(BindTerms("default", borrows="default/p-0:uid-default-p-0"))}},
    {"schedulerName": "default-scheduler", "ports": [{"hostPort": 80}]},
    {"volumes": [{"name": "v", "ephemeral": {}}]},
    {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]},
    {"user": "team", "priority": 5},
    {"memory": "much"},
]
PODS = st.tuples(
    st.integers(0, len(TEMPLATES) - 1),
    st.sampled_from([None, "a", "b"]),
    st.integers(0, 500),
    st.sampled_from([{}, {}, {"phase": "Succeeded"}, {"nominatedNodeName": "a"}]),
    st.integers(1, 3),
)


@settings(max_examples=150, deadline=None)
@given(st.lists(PODS, max_size=20))
def test_the_cluster_and_its_decision_are_the_same(drawn):
    manifests = [node("a"), node("b"), pod_group("g", 2)]
    for template, home, age, status, copies in drawn:
        for copy in range(copies):
            on = home and ("b" if copy else home)
            made = pod(f"p-{len(manifests) - 3}", on=on, age=age + copy, **TEMPLATES[template])
            manifests.append(made | {"status": made["status"] | status})
    together, one_by_one = snapshot(manifests).cluster()[0], World(manifests).cluster
    job = thing("Job", "default/job")
    job["metadata"] |= {"uid": "job", "annotations": {MIN_MEMBER: "2"}}
    for _ in range(2):  # The second time, the Job has made a gang of its pods.
        assert contents(together) == contents(one_by_one)
        assert decide(together, History(), NOW) == decide(one_by_one, History(), NOW)
        for cluster in (together, one_by_one):
            cluster.put("Job", object_key(job), BY_NAME["Job"].read(job))


def test_what_differs_in_every_real_pod_does_not_tell_replicas_apart():
    manifests = pods("runs", 3, on="a") + pods("waits", 3)
    for n, each in enumerate(manifests):
        each["spec"]["volumes"] = [{"name": f"kube-api-access-{n}", "projected": {}}]
        since = {"lastTransitionTime": f"2026-01-01T00:00:0{n}Z", "status": str(n < 3)}
        each["status"]["conditions"] = [since | {"type": t} for t in ("PodScheduled", "Ready")]
    read = read_pods(snapshot(manifests).objects["Pod"])
    assert [(first.name, len(rest)) for _, first, rest in read] == [("runs-00", 2), ("waits-00", 2)]


def test_a_damaged_replica_is_named_and_a_repeated_one_counts_once():
    manifests = pods("p", 4, on="a")
    manifests[1]["metadata"]["creationTimestamp"] = "noon"
    manifests[2]["metadata"]["uid"] = ["a list"]
    taken = snapshot(node("a"), manifests, manifests[3])
    cluster, warnings = replace(taken, objects={"Pod": [*taken.objects["Pod"], 7]}).cluster()
    assert cluster.pods["default/p-01"].problem.reason == "Malformed"
    assert cluster.used["a"] == {"cpu": 3000, "pods": 3}
    assert [each.split()[2] for each in warnings] == ["default/p-02", "?"]
