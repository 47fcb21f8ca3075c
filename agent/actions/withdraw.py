"""`restore` for the offer."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.actions.offer_api import OfferApi, requested
from agent.actions.stored import OFFER_FILE, Record, read_record, write_record
from agent.config import options
from agent.write import statedir
from basics.errors import InputError
from kube.errors import ApiError, ForbiddenError, NotFoundError
from kube.namespace import own_namespace
from kube.pods import BadPod


@dataclass
class Withdrawal:
    done: list[str] = field(default_factory=list)
    remaining: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def withdraw(state_dir: Path, kubeconfig: Path | None, node_name: str) -> Withdrawal:
    """The record names the node and the credentials. Without one, the node's Lease is asked."""
    outcome, record, damaged = Withdrawal(), None, False
    try:
        record = read_record(state_dir)
    except InputError as error:
        damaged = True
        if not node_name:
            outcome.failures.append(f"{error}; give --node-name to withdraw the offer without it")
    if record is None and not node_name:
        return outcome
    if record is None or node_name not in ("", record.node):
        record = Record(node_name, own_namespace(), "", ())
    try:
        with statedir.own(state_dir):
            _withdraw(state_dir, kubeconfig, record, outcome)
            if damaged:
                statedir.set_aside(state_dir / OFFER_FILE)
    except (ApiError, BadPod, InputError, OSError) as error:
        # A node name from the environment is no sign that anything was ever offered, and an
        # account that may not read Leases has offered nothing.
        asked = kubeconfig or node_name != options.node_name(None)
        if record.resources or damaged or (asked and not isinstance(error, ForbiddenError)):
            outcome.failures.append(f"cannot withdraw the offer of node {record.node}: {error}")
    return outcome


def _withdraw(
    state_dir: Path, kubeconfig: Path | None, record: Record, outcome: Withdrawal
) -> None:
    from kube.client import connect

    client = connect(kubeconfig or (Path(record.kubeconfig) if record.kubeconfig else None))
    api = OfferApi(client, record.node, record.namespace)
    names = record.resources or api.leased_names()
    if not names:
        return
    floor: dict[str, int] = {}
    # A pod may be bound while we lower the offer, so look again until nothing has changed.
    for _ in range(3):
        before, floor = floor, requested(api.bound_pods(), names)
        if floor == before:
            break
        with contextlib.suppress(NotFoundError):  # The Node is gone, and its keys with it.
            api.publish({name: amount or None for name, amount in floor.items()})
    kept = tuple(name for name in names if floor[name])
    if kept:
        api.expire()
    else:
        api.release()
    if record.resources:
        write_record(state_dir, replace(record, resources=kept) if kept else None)
    outcome.done += [f"{name} of node {record.node}: removed" for name in names if name not in kept]
    outcome.remaining += [
        f"{name} of node {record.node} stays at {floor[name]}, which its pods request; "
        "run `restore` again when they have ended"
        for name in kept
    ]
