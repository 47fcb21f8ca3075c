"""Keep the Node's batch resources and the Lease in step with the offer."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from agent.actions.api_access import ApiAccess
from agent.actions.background import BackgroundTask
from agent.actions.offer_api import LEASE_S, OfferApi, Quality, Terms, requested
from agent.actions.stored import Record, read_record, write_record
from basics.errors import InputError
from kube.backoff import backoff_s
from kube.errors import ApiError, ForbiddenError
from kube.fields import Json
from kube.namespace import own_namespace
from kube.pods import PodSet
from policies.api.actions import Lent, Offer
from policies.api.view import NodeObject, NodeView
from policies.lending.publishing import Amounts, no_more_lent, to_publish, to_vouch_for

log = structlog.get_logger()

RENEW_S = LEASE_S / 4
# The watch shows our patch a moment late, and another reporter must not draw us into a race.
REPEAT_S = 2
_LONGEST_REASON = 200


@dataclass(frozen=True, kw_only=True)
class _Update:
    at_s: float
    amounts: Amounts
    terms: Terms
    quality: Quality
    health: Json
    patch: bool
    unvouched: Amounts
    """The changes that are safe even if the Lease cannot be renewed."""
    reason: str
    node_uid: str
    error: str = ""
    denied: bool = False


class Publisher:
    def __init__(
        self,
        access: ApiAccess,
        node_name: str,
        state_dir: Path,
        health: Callable[[], Json],
        *,
        dry_run: bool,
    ) -> None:
        self.stale: str | None = None
        self.denied: str | None = None
        """The API server refuses this account the offer, which no waiting mends."""
        self.published: Amounts = {}
        self.requested: dict[str, int] = {}
        self.state, self.reason = "starting", ""
        self._access, self._state_dir, self._dry_run = access, state_dir, dry_run
        self._task: BackgroundTask[_Update] = BackgroundTask("offer", access.wake)
        self._health = health
        self._error = self._damage = ""
        self._failures = 0
        self._counted: PodSet | None = None
        self._sent: Amounts = {}
        self._terms = Terms({}, ())
        self._pods_seen_s: float | None = None
        self._patched_s = self._renewed_s = self._retry_s = -math.inf
        kubeconfig = str(access.kubeconfig.absolute()) if access.kubeconfig else ""
        self._record = Record(node_name, own_namespace(), kubeconfig, ())
        try:
            if (found := read_record(state_dir)) and found.node == node_name:
                # The Lease stays where it is, or the old one would expire and void the offer.
                self._record = replace(found, kubeconfig=kubeconfig)
        except InputError as error:
            self._damage = f"{error}; `slackwater restore --node-name` finds an earlier offer"
        self._api = access.client and OfferApi(access.client, node_name, self._record.namespace)

    def run(
        self,
        view: NodeView,
        pods: PodSet | None,
        offer: Offer | None,
        holds: Mapping[Lent, str],
        evictions: int,
    ) -> None:
        self.collect()
        holds = {r: why for r, why in holds.items() if offer and r in offer.amounts}
        offered = self._judge(view, offer, holds)
        # Without the pods the floor is unknown. Nothing is touched, and the Lease runs out.
        if view.node is None or pods is None or not view.context.pods_current or self._task.busy:
            return
        now_s, ours = view.now_s, self._record.resources
        if pods is not self._counted or self.requested.keys() != {*offered, *ours}:
            self._counted, self.requested = pods, requested(pods.pods, {*offered, *ours})
        on_node = self._sent if self._dry_run else _on_node(view.node, self.requested)
        self.published = {name: on_node.get(name) for name in ours}
        age_s = now_s - self._patched_s
        current = self._sent if age_s < REPEAT_S else on_node
        held = tuple(sorted(map(self._access.names.of, holds)))
        amounts = to_publish(offered, ours, current, self.requested, held=held, age_s=age_s)
        terms = Terms(to_vouch_for(offered, amounts, self.requested, self._terms.offered), held)
        differs = any(current.get(name) != amount for name, amount in amounts.items())
        if not (self._dry_run or age_s < REPEAT_S):  # A key may be left in one map alone.
            held_keys = view.node.capacity.keys() | view.node.allocatable.keys()
            differs |= any(amounts[name] is None for name in amounts.keys() & held_keys)
        renamed = _kept(amounts) != ours
        renewal_due = bool(amounts) and (now_s - self._renewed_s >= RENEW_S or terms != self._terms)
        if (differs or renamed or renewal_due) and now_s >= self._retry_s:
            self._start(
                _Update(
                    at_s=now_s,
                    amounts=amounts,
                    terms=terms,
                    quality=self._quality(offer, evictions),
                    health=self._health()
                    | {"state": self.state, "reason": self.reason[:_LONGEST_REASON]},
                    patch=differs,
                    unvouched=no_more_lent(amounts, current, self.requested),
                    reason=self.reason,
                    node_uid=view.node.uid,
                )
            )

    def offered(self, now_s: float) -> Mapping[str, int]:
        """What the Lease really vouches for, by resource name."""
        stands = self.state in ("offering", "held") and now_s - self._renewed_s <= LEASE_S
        return self._terms.offered if stands and not self._dry_run else {}

    def collect(self, *, wait: bool = False) -> None:
        if update := self._task.collect(wait=wait):
            self._finish(update)

    def problems(self) -> Iterator[str]:
        return filter(None, (self.stale, self._error, self._damage))

    def describe(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "reason": self.reason,
            "published": {name: n for name, n in self.published.items() if n is not None},
            "requested": self.requested,
            "held": list(self._terms.held),
        }

    def _judge(self, view: NodeView, offer: Offer | None, holds: Mapping[Lent, str]) -> Amounts:
        before, self.stale = self.state, None
        offered: Amounts = {}
        if view.context.pods_current or self._pods_seen_s is None:
            self._pods_seen_s = view.now_s
        if offer is None:
            self.state, self.reason = "withdrawn", "lending is off"
        elif view.now_s - self._pods_seen_s > LEASE_S:
            self.state = "withdrawn"
            self.reason = f"the API server has not told of the node's pods for {LEASE_S} s"
            self.stale = f"the batch offer is withdrawn: {self.reason}"
        elif view.now_s > offer.valid_until_s:
            self.state, self.reason = "withdrawn", offer.reason
            self.stale = f"the batch offer is withdrawn: {offer.reason}"
        else:
            offered = {self._access.names.of(kind): n for kind, n in offer.amounts.items()}
            state = "starting" if None in offered.values() else "offering"
            hold = "; ".join(dict.fromkeys(holds.values()))
            self.state, self.reason = ("held", hold) if holds else (state, offer.reason)
            if self.denied:
                self.state, self.reason = "denied", self.denied
        if self.state != before:
            log.info("offer_state", state=self.state, reason=self.reason)
        return offered

    def _quality(self, offer: Offer | None, evictions: int) -> Quality:
        heat, outlook = (offer.heat, offer.outlook) if offer else ({}, {})
        name = self._access.names.of
        return Quality(
            {name(resource): percent for resource, percent in heat.items()},
            {name(resource): dict(least) for resource, least in outlook.items() if least},
            evictions,
        )

    def _start(self, update: _Update) -> None:
        if self._dry_run:
            self._record = replace(self._record, resources=_kept(update.amounts))
            self._finish(update)
        elif self._api:
            self._task.start(partial(self._send, self._api, update))

    def _send(self, api: OfferApi, update: _Update) -> _Update:
        """Record, Lease, keys; and the other way round to take them away."""
        kept, error = _kept(update.amounts), ""
        renew = partial(api.renew, update.terms, update.quality, update.health, update.node_uid)
        try:
            if kept:
                self._remember(tuple(sorted(update.amounts)))
                try:
                    renew(self._record.resources)
                except ApiError:
                    if update.unvouched:
                        api.publish(update.unvouched)
                    raise
            if update.patch:
                api.publish(update.amounts)
            if not kept:
                api.release()
            elif kept != self._record.resources:
                renew(kept)
            self._remember(kept)
        except ApiError as failure:
            return replace(update, error=str(failure), denied=isinstance(failure, ForbiddenError))
        except OSError as failure:
            error = f"cannot record the offer in {self._state_dir}: {failure.strerror}"
        return replace(update, error=error)

    def _remember(self, names: tuple[str, ...]) -> None:
        if names != self._record.resources or (names and not self._is_recorded()):
            record = replace(self._record, resources=names)
            write_record(self._state_dir, record if names else None)
            self._record, self._damage = record, ""

    def _is_recorded(self) -> bool:
        """The file may have been removed or spoiled since."""
        with contextlib.suppress(InputError):
            return read_record(self._state_dir) == self._record
        return False

    def _finish(self, update: _Update) -> None:
        self._error, self.denied = update.error, update.error if update.denied else None
        self._failures = self._failures + 1 if update.error else 0
        if update.error:
            self._retry_s = update.at_s + backoff_s(self._failures, first_s=1, longest_s=RENEW_S)
            return
        self._renewed_s, self._sent, self._terms = update.at_s, update.amounts, update.terms
        if update.patch:
            self._patched_s, self.published = update.at_s, update.amounts
            shown = ", ".join(f"{name}={n}" for name, n in update.amounts.items() if n is not None)
            event = "would_publish" if self._dry_run else "offer_published"
            log.info(event, offer=shown or "none", reason=update.reason)


def _kept(amounts: Amounts) -> tuple[str, ...]:
    return tuple(sorted(name for name, amount in amounts.items() if amount is not None))


def _on_node(node: NodeObject, names: dict[str, int]) -> Amounts:
    """A key whose capacity and allocatable differ counts as absent, and so is written again."""
    return {
        name: math.ceil(node.capacity[name])
        for name in names
        if name in node.capacity and node.capacity[name] == node.allocatable.get(name)
    }
