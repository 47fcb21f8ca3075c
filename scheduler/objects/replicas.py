"""Read a long list of pods, most of which are replicas of one shortly before them.

Comparing two manifests takes a twentieth of the time that reading one does.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from kube.fields import Fields, timestamp
from scheduler.core.model.objects import Pod, Replica
from scheduler.objects.kinds import BY_NAME

_MODELS = 8  # A job's running, waiting and finished pods are listed among one another.


def read_pods(manifests: Iterable[Any]) -> Iterator[tuple[Any, object, list[Replica]]]:
    """A manifest, what it reads as, and the pods that differ from it only as replicas do."""
    recent: list[tuple[object, Any, Pod, list[Replica]]] = []
    for raw in manifests:
        common, replica = _split(raw)
        for known, _, _, replicas in recent:
            if replica and known == common:
                replicas.append(replica)
                break
        else:
            pod = BY_NAME["Pod"].read(raw)
            # The name of an ephemeral claim is made of its pod's.
            if replica and isinstance(pod, Pod) and not (pod.problem or pod.ephemeral_claims):
                recent.insert(0, (common, raw, pod, []))
            else:
                yield raw, pod, []
            if len(recent) > _MODELS:
                yield recent.pop()[1:]
    yield from (each[1:] for each in reversed(recent))


def _split(raw: Any) -> tuple[object, Replica | None]:
    """What it shares with its replicas, and what is its own. None if anything is unusual."""
    try:
        metadata, spec, status = raw["metadata"].copy(), raw["spec"].copy(), raw["status"].copy()
        name, uid = metadata.pop("name"), metadata.pop("uid")
        node, start = spec.pop("nodeName", None), status.pop("startTime", None)
        created, started = _time(metadata.pop("creationTimestamp")), _time(start)
    except (LookupError, TypeError, AttributeError, ValueError):
        return None, None
    named = type(name) is type(uid) is str and name and uid
    usual = (type(node) is str and node and started) or (node is None and start is None)
    if not (named and usual):
        return None, None
    return (node is None, metadata, spec, status), Replica(
        name, uid, node or "", created or 0, started
    )


@lru_cache(maxsize=8192, typed=True)
def _time(text: object) -> float | None:
    return timestamp(Fields({"time": text}), "time")
