"""Nodes, volumes, budgets and Leases. Each parser raises ValueError naming the field."""

import re
from typing import Any

from kube.fields import Fields, timestamp
from kube.quantity import parse_quantity
from kube.selectors import Requirement, parse_selector
from scheduler.core.model.amounts import whole
from scheduler.core.model.objects import (
    AttachLimits,
    Budget,
    Claim,
    Namespace,
    Node,
    Offer,
    Taint,
    Volume,
)
from scheduler.core.plugins.volumes import ZONE_LABELS, current_label
from scheduler.objects.constraints import node_terms
from scheduler.objects.pods import controller

OFFER_LABEL, OFFER_RESOURCES = "slackwater.io/offer", "slackwater.io/resources"
OFFER_AMOUNTS, OFFER_HELD = "slackwater.io/offered", "slackwater.io/held"
OFFER_PREFIX = "slackwater-offer-"

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_QUALIFIED = re.compile(r"[^/\s]+/[^/\s]+")


def parse_node(raw: Any) -> Node:
    node = Fields(raw)
    metadata, spec = node.child("metadata"), node.child("spec")
    taints = {Taint(*map(t.text, ("key", "value", "effect"))) for t in spec.children("taints")}
    allocatable = node.child("status").child("allocatable").texts()
    return Node(
        name=metadata.required_text("name"),
        allocatable={r: max(whole(r, parse_quantity(q)), 0) for r, q in allocatable.items()},
        labels=metadata.child("labels").texts(),
        taints=tuple(sorted(taints | ({_CORDON} if spec.flag("unschedulable") else set()))),
    )


def parse_namespace(raw: Any) -> Namespace:
    return Namespace(Fields(raw).child("metadata").child("labels").texts())


def parse_claim(raw: Any) -> Claim:
    claim = Fields(raw)
    metadata, spec = claim.child("metadata"), claim.child("spec")
    return Claim(
        volume=spec.text("volumeName") if claim.child("status").text("phase") == "Bound" else "",
        single_pod="ReadWriteOncePod" in str(spec.raw().get("accessModes")),
        deleting=bool(metadata.text("deletionTimestamp")),
        owner=controller(metadata).text("uid"),
    )


def parse_volume(raw: Any) -> Volume:
    volume = Fields(raw)
    spec, labels = volume.child("spec"), volume.child("metadata").child("labels").texts()
    return Volume(
        required=node_terms(spec.child("nodeAffinity"), "required"),
        zones=tuple(
            Requirement(current_label(key), "In", tuple(value.split("__")))
            for key, value in sorted(labels.items())
            if current_label(key) in ZONE_LABELS
        ),
        driver=spec.child("csi").text("driver"),
    )


def parse_attach_limits(raw: Any) -> AttachLimits:
    drivers = Fields(raw).child("spec").children("drivers")
    counts = {d.text("name"): d.child("allocatable").integer("count", default=-1) for d in drivers}
    return AttachLimits({name: count for name, count in counts.items() if count >= 0})


def parse_budget(raw: Any) -> Budget:
    budget = Fields(raw)
    return Budget(
        namespace=budget.child("metadata").text("namespace"),
        selector=parse_selector(budget.child("spec"), "selector"),
        allowed=budget.child("status").integer("disruptionsAllowed", default=0),
    )


def parse_offer(raw: Any) -> Offer | None:
    """None for a Lease that is not an agent's."""
    lease = Fields(raw)
    metadata, spec = lease.child("metadata"), lease.child("spec")
    if metadata.child("labels").text(OFFER_LABEL) != "true":
        return None
    annotations = metadata.child("annotations")
    # No Lease has a say in a node's cpu, memory or pods.
    resources = tuple(filter(_QUALIFIED.fullmatch, _listed(annotations, OFFER_RESOURCES)))
    amounts = dict(item.partition("=")[::2] for item in _listed(annotations, OFFER_AMOUNTS))
    duration = spec.integer("leaseDurationSeconds", default=0)
    # renewTime is by the agent's clock. The server stamps each write with its own, to the second.
    stamps = [
        stamp + 1
        for entry in metadata.children("managedFields")
        if "f:renewTime" in entry.child("fieldsV1").child("f:spec").raw()
        and (stamp := timestamp(entry, "time")) is not None
    ]
    renewed = max(stamps, default=timestamp(spec, "renewTime") or 0)
    return Offer(
        node=spec.text("holderIdentity") or metadata.text("name").removeprefix(OFFER_PREFIX),
        resources=resources,
        expires=renewed + duration,
        duration=duration,
        amounts=tuple((name, _offered(amounts[name])) for name in resources if name in amounts),
        held=tuple(name for name in _listed(annotations, OFFER_HELD) if name in resources),
    )


def _listed(annotations: Fields, key: str) -> list[str]:
    return [item.strip() for item in annotations.text(key).split(",")]


def _offered(text: str) -> int:
    """What cannot be read is not on offer."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0
