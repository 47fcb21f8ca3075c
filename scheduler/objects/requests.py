"""What a pod takes of a node, as kube-scheduler and the kubelet count it."""

from collections.abc import Mapping
from typing import Any

from kube import pods as kube_pods
from kube.fields import Fields
from kube.quantity import parse_quantity
from scheduler.core.model.amounts import CPU, MEMORY, whole

_COUNTED = ("name", "restartPolicy", "resources")
_STAND_IN = {"namespace": "any", "name": "pod", "uid": "0"}
_REMEMBERED = 1024
# The pods of a job ask for the same, and each is read again at every change of its status.
_totals: dict[str, dict[str, int]] = {}


def effective_request(
    spec: Fields, status: Fields, conditions: Mapping[str, Fields]
) -> dict[str, int]:
    """Raises ValueError, naming the field."""
    pending = conditions.get("PodResizePending", Fields(None)).text("reason")
    infeasible = "Infeasible" in (pending, status.text("resize"))
    statuses = status.children("containerStatuses") + status.children("initContainerStatuses")
    by_name = {each.text("name"): each for each in statuses}
    trimmed: dict[str, Any] = {
        key: [_resized(c, by_name.get(c.text("name")), infeasible) for c in spec.children(key)]
        for key in ("containers", "initContainers")
    }
    trimmed["overhead"] = spec.raw().get("overhead")
    trimmed["resources"] = {
        key: {
            name: amount
            for name, amount in spec.child("resources").child(key).raw().items()
            if name in (CPU, MEMORY) or str(name).startswith("hugepages-")
        }
        for key in ("requests", "limits")
    }
    if (total := _totals.get(text := repr(trimmed))) is None:
        if len(_totals) >= _REMEMBERED:
            _totals.clear()
        total = _totals[text] = _total(trimmed)
    return dict(total)


def _total(spec: dict[str, Any]) -> dict[str, int]:
    try:
        requests = kube_pods.parse_pod({"metadata": _STAND_IN, "spec": spec}).requests
    except kube_pods.BadPod as error:
        raise ValueError(str(error.__cause__)) from error
    return {name: whole(name, amount) for name, amount in requests.items()}


def _resized(container: Fields, status: Fields | None, infeasible: bool) -> dict[str, Any]:
    """During a resize, the largest of what is asked for, allocated and in force."""
    counted = {key: container.raw().get(key) for key in _COUNTED}
    if status is None:
        return counted
    asked = container.child("resources").child("requests").texts()
    granted = [status.child("allocatedResources"), status.child("resources").child("requests")]
    requests = {} if infeasible and any(each.raw() for each in granted) else asked
    for name, text in (item for each in granted for item in each.texts().items()):
        held = requests.setdefault(name, text)
        if held != text and parse_quantity(text) > parse_quantity(held):
            requests[name] = text
    resources = container.child("resources").raw() | {"requests": asked | requests}
    return counted | {"resources": resources}
