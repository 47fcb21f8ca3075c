"""The agent's way out of the node."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from basics.errors import InputError
from policies.api.actions import BatchNames
from policies.api.classify import quote

if TYPE_CHECKING:
    from kube.client import Client

CALL_TIMEOUT_S = 5

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


@dataclass(frozen=True, kw_only=True)
class ApiAccess:
    client: "Client | None" = None
    kubeconfig: Path | None = None
    names: BatchNames = field(default_factory=BatchNames)
    wake: Callable[[], None] | None = None
    """Makes the loop run a pass. None: there is no loop to wake."""


def is_resource_name(name: str) -> bool:
    domain, _, rest = name.partition("/")
    # A quota puts "requests." in front of the domain, which must then still fit in 253 bytes.
    fits = len(domain) <= 244 and not domain.startswith("requests.")
    return bool(fits and _DOMAIN.fullmatch(domain) and _NAME.fullmatch(rest))


def batch_names(cpu: str | None, memory: str | None) -> BatchNames:
    """The names from the command line. An empty one means the default, as in Volcano."""
    usual = BatchNames()
    names = BatchNames((cpu or "").strip() or usual.cpu, (memory or "").strip() or usual.memory)
    for resource, name in names._asdict().items():
        if not is_resource_name(name):
            raise InputError(
                f"--extend-resource-{resource}-name: {quote(name)} is not a resource name. It "
                "takes a lower-case domain that does not begin with `requests.`, a slash, and up "
                f"to 63 letters, digits, `-`, `_` or `.`, as in example.com/batch-{resource}"
            )
    if names.cpu == names.memory:
        raise InputError(
            f"--extend-resource-cpu-name and --extend-resource-memory-name are both {names.cpu}; "
            "CPU and memory need a name each"
        )
    return names
