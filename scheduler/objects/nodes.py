"""Nodes."""

from kube.fields import Fields
from kube.quantity import parse_quantity
from scheduler.core.model.amounts import whole
from scheduler.core.model.objects import Node, Taint

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def parse_node(node: Fields) -> Node:
    metadata, spec = node.child("metadata"), node.child("spec")
    taints = {Taint(*map(t.text, ("key", "value", "effect"))) for t in spec.children("taints")}
    allocatable = node.child("status", "allocatable").texts()
    return Node(
        name=metadata.required_text("name"),
        allocatable={r: max(whole(r, parse_quantity(q)), 0) for r, q in allocatable.items()},
        labels=metadata.child("labels").texts(),
        taints=tuple(sorted(taints | ({_CORDON} if spec.flag("unschedulable") else set()))),
    )
