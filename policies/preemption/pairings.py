"""The pairings of online and offline class that weights leave weak on a stock kernel."""

from policies.api.policy import WeakPairing
from policies.api.view import NodeView
from policies.preemption.settings import Preemption

_BEST_EFFORT = "make offline pods BestEffort: request batch resources, or nothing"
_REQUEST = "give the online pod a CPU request"
_BORROWS = (
    "while online Burstable pods are on the node, the offline pod can use their tier's weight"
)
_BOTH_LEAST = "the kubelet gives the online pod the least weight; on v1 that is below cpu.idle's"
_SHARED = "while offline BestEffort pods are on the node, the online pod's tier cannot be raised"


def weak_pairings(view: NodeView, settings: Preemption) -> list[WeakPairing]:
    online = {workload.qos for workload in view.online}
    offline = {workload.qos for workload in view.offline}
    borrows, shared = "Burstable" in online, "BestEffort" in offline
    cases = [
        ("Guaranteed", "Burstable", _BORROWS, _BEST_EFFORT, borrows),
        ("BestEffort", "Burstable", f"{_BORROWS}; {_SHARED}", _REQUEST, borrows or shared),
        ("BestEffort", "Guaranteed", _SHARED, _REQUEST, shared),
    ]
    if not settings.raise_online_best_effort:
        remedy = f"{_REQUEST}, or set preemption.raiseOnlineBestEffort"
        cases.append(("BestEffort", "BestEffort", _BOTH_LEAST, remedy, True))
    pairings = [
        WeakPairing(
            first, second, reason, remedy, applies and first in online and second in offline
        )
        for first, second, reason, remedy, applies in cases
    ]
    pairings += [
        WeakPairing(
            f"work outside {workload.parent}",
            workload.key,
            "it yields only to its siblings",
            "move it to slackwater_offline.slice (Slice= in the unit)",
            True,
        )
        for workload in view.offline
        if workload.kind != "pod" and workload.parent and not workload.offline_parent
    ]
    return pairings
