"""Settings that a pod asks for. A value that makes no sense raises BadAnnotationError."""

from policies.api.classify import BOOLEANS, quote
from policies.api.policy import Problem
from policies.api.settings import OnRequest
from policies.api.workload import Workload


class BadAnnotationError(ValueError):
    def __init__(self, workload: Workload, key: str, cause: str) -> None:
        super().__init__(f"annotation {key}={quote(workload.annotations[key])}: {cause}")
        self.problem = Problem(str(self), workload, "BadAnnotation")


def switch(workload: Workload, key: str) -> bool | None:
    """None: the annotation is absent."""
    if key not in workload.annotations:
        return None
    value = BOOLEANS.get(workload.annotations[key].strip().lower())
    if value is None:
        raise BadAnnotationError(workload, key, "expected true or false")
    return value


def may_ask(workload: Workload, settings: OnRequest) -> bool:
    """A unit's annotations come from the operator's own config, so it always may."""
    allowed = settings.namespaces
    return allowed is None or workload.kind != "pod" or workload.namespace in allowed
