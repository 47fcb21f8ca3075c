"""Queues. A bad one is read with its problem."""

from pydantic import ValidationError

from basics.respell import as_pairs, respell
from kube.fields import Fields, condition
from scheduler.config import describe, refusals
from scheduler.core.model.objects import Broken
from scheduler.core.settings.queue_tree import QueueObject, QueueStatus
from scheduler.core.settings.schema import Queue

_FIELDS = "parent weight guarantee deserved capability reclaimable priority affinity"
# Volcano's definition fills in the first of these by itself, and none of them bounds anything.
_IGNORED = ("dequeueStrategy", "extendClusters", "type")


def parse_queue(queue: Fields) -> QueueObject:
    metadata, shown = queue.child("metadata"), _status(queue)
    name = metadata.required_text("name")
    spec: Queue | Broken
    try:
        spec = _spec(name, queue.child("spec"), closed=shown.state in ("Closed", "Closing"))
    except ValueError as error:
        spec = Broken(str(error))
    except RecursionError:
        spec = Broken("spec: nested too deeply")
    return QueueObject(metadata.text("uid"), metadata.text("resourceVersion"), spec, shown)


def _spec(name: str, spec: Fields, *, closed: bool) -> Queue:
    """An unknown key is a fault, since a ceiling with a typing mistake would be no ceiling."""
    unknown: list[str] = []
    given = {key: value for key, value in spec.raw().items() if key not in _IGNORED}
    given = respell(as_pairs(given), Queue, "spec", unknown)
    faults = refusals(unknown)
    faults += [
        f"spec.{key}: only a queue in the scheduler's config has this"
        for key in given
        if key not in (*_FIELDS.split(), "qos")  # The model says why that one is refused.
    ]
    if faults:
        raise ValueError("; ".join(faults[:3]))
    try:
        return Queue.model_validate(given | {"name": name, "state": "Closed" if closed else "Open"})
    except ValidationError as error:
        raise ValueError("; ".join(f"spec.{line}" for line in describe(error)[:3])) from error


def _status(queue: Fields) -> QueueStatus:
    status = queue.child("status")
    state = status.text("state")
    try:
        ready = condition(status, "Ready")
        allocated = status.child("allocated").texts()
        return QueueStatus(state, ready.text("reason"), ready.text("message"), allocated)
    except ValueError:
        return QueueStatus(state, "", "", {})
