"""Under all that the chart grants, an agent reaches only its node, and the scheduler can bind."""

import pytest

from agent.actions import removal
from agent.actions.offer_api import OfferApi, Quality, Terms
from kube.api import Api
from kube.client import connect
from kube.resources import LEASES, NODES, PODS, ObjectRef
from policies.api.workload import Workload
from scheduler import config
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.gangs.terms import on_terms
from scheduler.core.model.bind_terms import TERMS
from scheduler.core.model.objects import BORROWS, changed
from scheduler.live import writes
from scheduler.live.cache import Cache
from tests.support import adoption
from tests.support.adoption import CPU, container, create, is_refused, pod
from tests.support.controlplane import AGENT_ACCOUNT, ControlPlane, wait_until
from tests.support.livescheduler import ACCOUNT, NAMESPACE

RULES = [
    {"namespace": "ci-*", "offline": True},
    {
        "selector": {
            "matchLabels": {"tier": "batch"},
            "matchExpressions": [{"key": "keep", "operator": "NotIn", "values": ["yes"]}],
        },
        "offline": True,
    },
]
OFFLINE = {"annotations": {"volcano.sh/preemptable": "True"}}


@pytest.fixture(scope="module")
def plane(cluster, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("privilege")) as made:
        adoption.install(made, lending=True, adoption=False, config={"workloads": RULES})
        adoption.apply(made, adoption.namespace("ci-1"))
        for name in ("mine", "other"):
            made.create_node(name)
        yield made


@pytest.fixture(scope="module")
def client(plane):
    """With a token such as the kubelet gives the agent's pod."""
    own = create(plane, NAMESPACE, pod(nodeName="mine", serviceAccountName=AGENT_ACCOUNT))
    bound = {"apiVersion": "v1", "kind": "Pod", "name": own["metadata"]["name"]}
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{AGENT_ACCOUNT}/token"
    token = plane.request("POST", path, {"spec": {"boundObjectRef": bound}})["status"]["token"]
    made = connect(plane.kubeconfig("mine", {"token": token}))
    bystander = workload(create(plane, "default", pod(nodeName="other")))

    def is_in_force():
        answer = removal.evict_pod(made, Workload(**vars(bystander) | {"uid": "x"}), None)
        return "own node's offline pods" in answer.detail

    wait_until(is_in_force, "the policies")
    return made


def workload(stored):
    names = {key: stored["metadata"][key] for key in ("namespace", "name", "uid")}
    return Workload(**names, offline=True, cgroup="")


def test_it_offers_for_its_own_node_and_no_other(client):
    mine, other = (OfferApi(client, name, NAMESPACE) for name in ("mine", "other"))
    for _ in range(2):
        mine.renew(Terms({CPU: 1}, ()), Quality({}, {}, 0), {}, "", [CPU])
    mine.publish({CPU: 1000})
    mine.publish({CPU: None})
    mine.expire()
    mine.release()
    assert "only its own node" in is_refused(lambda: other.publish({CPU: 1000}))
    assert "own node's Lease" in is_refused(
        lambda: other.renew(Terms({}, ()), Quality({}, {}, 0), {}, "", [CPU])
    )


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"pool": "secure"}}},
        {"status": {"allocatable": {"cpu": "1000"}}},
        {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
    ],
)
def test_it_changes_nothing_else_of_its_node(client, patch):
    refusal = is_refused(lambda: Api(client).patch(ObjectRef(NODES, "", "mine"), patch, "status"))
    assert "only the batch resources" in refusal


@pytest.mark.parametrize("name", ["slackwater-scheduler", "slackwater-offer-other"])
def test_it_cannot_take_or_delete_anothers_lease(plane, client, name):
    lease = {"metadata": {"name": name}, "spec": {"holderIdentity": "other"}}
    plane.create({"apiVersion": LEASES.api_version, "kind": "Lease", **lease}, NAMESPACE)
    api, ref = Api(client), ObjectRef(LEASES, NAMESPACE, name)
    assert is_refused(lambda: api.patch(ref, {"spec": {"holderIdentity": "mine"}}))
    assert is_refused(lambda: api.delete(ref))


@pytest.mark.parametrize(
    ("namespace", "manifest", "may"),
    [
        ("default", pod(nodeName="mine", metadata=OFFLINE), True),
        ("default", pod(container(resources={"requests": {CPU: "1"}}), nodeName="mine"), True),
        ("ci-1", pod(nodeName="mine"), True),
        ("default", pod(nodeName="mine", metadata={"labels": {"tier": "batch"}}), True),
        (
            "default",
            pod(nodeName="mine", metadata={"labels": {"tier": "batch", "keep": "yes"}}),
            False,
        ),
        ("default", pod(nodeName="mine"), False),
        ("default", pod(nodeName="other", metadata=OFFLINE), False),
        ("kube-system", pod(nodeName="mine", metadata=OFFLINE), False),
    ],
)
def test_it_ends_only_its_own_nodes_offline_pods(plane, client, namespace, manifest, may):
    victim, api = workload(create(plane, namespace, manifest)), Api(client)
    ref, trial = ObjectRef(PODS, namespace, victim.name), {"dryRun": ["All"]}
    condition = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}
    assert is_refused(lambda: api.evict(ref, victim.uid, **trial))
    assert is_refused(lambda: api.patch(ref, {"metadata": {"labels": {"tier": "web"}}}, "status"))
    assert (is_refused(lambda: api.patch(ref, condition, "status")) is None) == may
    assert (is_refused(lambda: api.delete(ref, **trial)) is None) == may
    assert removal.evict_pod(client, victim, None).outcome == ("evicted" if may else "refused")


def test_the_leaders_lease_has_a_flow_apart_from_its_binds(plane):
    client = connect(plane.kubeconfig(ACCOUNT, {"token": plane.token(ACCOUNT, NAMESPACE)}))
    levels = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations"
    names = {
        x["metadata"]["uid"]: x["metadata"]["name"] for x in plane.request("GET", levels)["items"]
    }
    lease = {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": {"name": ACCOUNT}}
    plane.create(lease, NAMESPACE)

    def level(path):
        response = client._open("GET", path, {}, None, 10)
        response.close()
        return names[response.headers["x-kubernetes-pf-prioritylevel-uid"]]

    assert level(ObjectRef(LEASES, NAMESPACE, ACCOUNT).path()) == "leader-election"
    assert level(PODS.path()) == "workload-low"


def test_a_bind_tells_the_agent_and_later_cycles_what_was_decided(plane):
    client = connect(plane.kubeconfig(ACCOUNT, {"token": plane.token(ACCOUNT, NAMESPACE)}))
    key = f"default/{create(plane, 'default', pod(schedulerName='slackwater'))['metadata']['name']}"
    cluster = Cluster(config.parse({}, "config").settings)
    cache = Cache(cluster, client, NAMESPACE, lambda: None)
    cache.watches["Pod"].start()
    try:
        wait_until(lambda: cache.catch_up(0) or key in cluster.waiting, "the pod")
        borrower = changed(cluster.waiting[key], borrows="default/large")
        ((borrower, _),) = on_terms(cluster, ((borrower, "other"),))
        cache.assume(borrower, "other", 0)
        assert key in cluster.borrowers["default/large"]
        writes.bind(Api(client), borrower, "other", essential=False)
        wait_until(lambda: cache.catch_up(0) or cache.is_bound(borrower), "the bind")
    finally:
        cache.watches["Pod"].stop()
    assert cluster.borrowers["default/large"][key].annotations == {
        BORROWS: "default/large",
        writes.ESSENTIAL: "false",
        TERMS: '{"queue":"default","borrows":"default/large"}',
    }
