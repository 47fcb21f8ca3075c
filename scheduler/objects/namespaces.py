"""Namespaces, and the disruption budgets in them."""

from kube.fields import Fields
from kube.selectors import parse_selector
from scheduler.core.model.objects import Budget, Namespace


def parse_namespace(namespace: Fields) -> Namespace:
    return Namespace(namespace.child("metadata", "labels").texts())


def parse_budget(budget: Fields) -> Budget:
    return Budget(
        namespace=budget.child("metadata").text("namespace"),
        selector=parse_selector(budget.child("spec"), "selector"),
        allowed=budget.child("status").integer("disruptionsAllowed", default=0),
    )
