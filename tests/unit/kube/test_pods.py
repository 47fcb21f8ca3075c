import copy
from fractions import Fraction

import pytest

from kube.pods import BadPod, Container, parse_pod
from tests.support.pods import pod_manifest

METADATA = {"name": "a", "uid": "u"}


def cpu(request, name="c", **more):
    return {"name": name, "resources": {"requests": {"cpu": request}}, **more}


def sidecar(request, name="c"):
    return cpu(request, name, restartPolicy="Always")


def test_reads_a_running_pod():
    raw = pod_manifest("web", uid="u", namespace="shop", labels={"app": "web"})
    raw["metadata"]["deletionTimestamp"] = "2025-01-02T00:00:00Z"
    raw["spec"] |= {"hostNetwork": True, "priority": -5, "priorityClassName": "low"}
    raw["spec"]["terminationGracePeriodSeconds"] = 0
    raw["status"]["podIPs"] = [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]
    pod = parse_pod(raw)
    assert (pod.key, pod.uid, pod.node_name) == ("shop/web", "u", "node-1")
    assert (pod.phase, pod.qos_class, pod.labels) == ("Running", "Burstable", {"app": "web"})
    assert (pod.host_network, pod.pod_ips) == (True, ("10.0.0.1", "fd00::1"))
    assert (pod.priority, pod.priority_class) == (-5, "low")
    assert (pod.terminating, pod.grace_s, pod.started_at) == (True, 0, 1_735_689_600)


def test_missing_and_null_fields_are_empty():
    pod = parse_pod({"metadata": {**METADATA, "labels": None}, "spec": None})
    assert (pod.key, pod.labels, pod.containers, pod.requests) == ("default/a", {}, (), {})
    assert (pod.qos_class, pod.started_at, pod.grace_s, pod.pod_ips) == (None, None, 30, ())


def test_annotations_become_text_without_the_last_applied_copy():
    annotations = {"a": True, "b": 5, "c": None}
    annotations["kubectl.kubernetes.io/last-applied-configuration"] = "{}"
    pod = parse_pod(pod_manifest("a", annotations=annotations))
    assert pod.annotations == {"a": "true", "b": "5", "c": ""}


def test_containers_get_their_role_and_id():
    limited = {"name": "app", "resources": {"limits": {"cpu": 2}}}
    spec = {
        "initContainers": [{"name": "setup"}, sidecar("100m", "proxy")],
        "containers": [{"name": "waiting"}, limited],
        "ephemeralContainers": [{"name": "debug"}],
    }
    status = {
        "initContainerStatuses": [{"name": "proxy", "containerID": "cri-o://p"}],
        "containerStatuses": [{"name": "app", "containerID": "iSulad://A"}, {"name": "waiting"}],
        "ephemeralContainerStatuses": [{"name": "debug", "containerID": "docker://d"}],
    }
    assert parse_pod({"metadata": METADATA, "spec": spec, "status": status}).containers == (
        Container("setup", "init", None, None, {}, {}),
        Container("proxy", "sidecar", "cri-o", "p", {"cpu": Fraction(1, 10)}, {}),
        Container("waiting", "regular", None, None, {}, {}),
        Container("app", "regular", "isulad", "A", {"cpu": 2}, {"cpu": 2}),
        Container("debug", "ephemeral", "docker", "d", {}, {}),
    )


@pytest.mark.parametrize(
    ("spec", "requests"),
    [
        pytest.param({}, {"cpu": 3}, id="containers-add-up"),
        pytest.param({"initContainers": [cpu(2), cpu(2)]}, {"cpu": 3}, id="small-init"),
        pytest.param({"initContainers": [cpu(5), cpu(4)]}, {"cpu": 5}, id="largest-init"),
        pytest.param({"initContainers": [sidecar(1), cpu(5)]}, {"cpu": 6}, id="sidecar-then-init"),
        pytest.param({"initContainers": [cpu(5), sidecar(1)]}, {"cpu": 5}, id="init-then-sidecar"),
        pytest.param({"initContainers": [sidecar(4)]}, {"cpu": 7}, id="sidecar-adds"),
        pytest.param({"overhead": {"cpu": 1, "memory": 9}}, {"cpu": 4, "memory": 9}, id="overhead"),
        pytest.param(
            {"resources": {"requests": {"cpu": 8}}, "overhead": {"cpu": 1}},
            {"cpu": 9},
            id="pod-level-request",
        ),
        pytest.param(
            {"resources": {"limits": {"cpu": 8, "memory": 9}}},
            {"cpu": 3, "memory": 9},
            id="pod-level-limit",
        ),
    ],
)
def test_the_pods_request_is_what_kubernetes_reserves(spec, requests):
    spec = {"containers": [cpu(1), cpu(2)], **spec}
    assert parse_pod({"metadata": METADATA, "spec": spec}).requests == requests


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"metadata": {"name": "a"}}, "metadata.uid: missing"),
        ({"spec": []}, "spec: expected a map, found a list"),
        ({"spec": {"hostNetwork": "maybe"}}, "spec.hostNetwork: expected true or false"),
        ({"spec": {"priority": 1.5}}, "spec.priority: expected a whole number"),
        ({"spec": {"containers": [cpu("-1")]}}, "spec.containers[0].resources.requests.cpu: '-1'"),
        ({"status": {"startTime": "noon"}}, "status.startTime: 'noon' is not"),
    ],
)
def test_a_bad_pod_is_named_with_its_field(damage, message):
    with pytest.raises(BadPod) as caught:
        parse_pod({"metadata": METADATA, **damage})
    assert str(caught.value).startswith(f"pod default/a: {message}")


def damaged(value, junk):
    """Copies of `value` with each part in turn replaced by `junk`."""
    yield junk
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in damaged(value[key], junk):
                whole = copy.copy(value)
                whole[key] = part
                yield whole


@pytest.mark.parametrize("junk", [None, True, -1, float("inf"), "x", [[]], {1: {}}], ids=repr)
def test_damage_anywhere_raises_nothing_but_bad_pod(junk):
    refused = 0
    for raw in damaged(pod_manifest("a", qos="Guaranteed", labels={"a": "b"}), junk):
        try:
            parse_pod(raw)
        except BadPod:
            refused += 1
    assert refused
