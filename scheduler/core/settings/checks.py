"""Settings that are each valid alone, but together would not do what their author meant."""

import difflib
import graphlib
from collections import Counter
from collections.abc import Collection, Iterator

from scheduler.core.settings.queue_tree import QueueTree
from scheduler.core.settings.schema import ROOT, Settings


def errors(settings: Settings) -> Iterator[str]:
    for section in ("plugins", "queues", "qos", "accounts", "users"):
        names = Counter(each.name for each in getattr(settings, section))
        yield from (f"{section}: {n} is defined twice" for n, times in names.items() if times > 1)
    yield from _queues(settings)
    yield from _qos(settings)
    yield from _users(settings)
    yield from _user_names(settings)
    yield from _accounts(settings)
    election = settings.leader_election
    if not election.retry_period < election.renew_deadline < election.lease_duration:
        yield "leaderElection: retryPeriod, renewDeadline and leaseDuration must rise in that order"


def warnings(settings: Settings) -> Iterator[str]:
    if not settings.priority.weights.qos and any(qos.priority for qos in settings.qos):
        yield "priority.weights.qos is 0, so a QOS's priority does not move its pods up the line"


def _unknown(kind: str, name: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(name.lower(), known, n=1)
    return f"there is no {kind} {name!r}" + (f"; did you mean {near[0]}?" if near else "")


def _cycle(edges: dict[str, list[str]]) -> str:
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        return " > ".join(reversed(error.args[1]))
    return ""


def _queues(settings: Settings) -> Iterator[str]:
    yield from (f"queues: {why}" for why in QueueTree(settings, {}).faults.values())
    for queue in settings.queues:
        for resource, most in queue.maximum_request.items():
            if most > settings.requests.maximum.get(resource, most):
                yield f"queues: {queue.name}: maximumRequest of {resource} is over requests.maximum"
    yield from (f"requests.step: {r} is 0" for r, s in settings.requests.step.items() if not s)


def _qos(settings: Settings) -> Iterator[str]:
    known = settings.qos_by_name
    victims = {name for qos in settings.qos for name in qos.preempt}
    if settings.preemption.mode == "suspend":
        yield "preemption.mode: a pod cannot be suspended; use requeue or cancel"
    for qos in settings.qos:
        where = f"qos: {qos.name}"
        for name in qos.preempt:
            if name not in known:
                yield f"{where}: preempt: {_unknown('QOS', name, known)}"
        if qos.preempt_mode == "suspend":
            yield f"{where}: preemptMode: a pod cannot be suspended; use requeue or cancel"
        reclaimed = settings.preemption.reclaim and len(settings.queues) > 1
        if qos.preempt and qos.name not in victims and qos.preempt_exempt_time is not None:
            on_victims = all(
                known[name].preempt_exempt_time is not None for name in qos.preempt if name in known
            )
            if not (reclaimed and on_victims):
                yield (
                    f"{where}: preemptExemptTime protects a QOS's own pods, and no QOS preempts "
                    f"these; to start them sooner, set it on {', '.join(qos.preempt)}"
                )
    if loop := _cycle({q.name: [n for n in q.preempt if n != q.name] for q in settings.qos}):
        yield f"qos: these would preempt each other without end: {loop}"


def _users(settings: Settings) -> Iterator[str]:
    known = settings.qos_by_name
    for user in (None, *settings.users):
        where, holder = (f"users: {user.name}: ", user) if user else ("", settings)
        named = {"defaultQos": [holder.default_qos], "allowedQos": holder.allowed_qos or ()}
        for key, names in named.items():
            for name in names:
                if name and name not in known:
                    yield f"{where}{key}: {_unknown('QOS', name, known)}"
        default, _ = settings.default_qos_of(user)
        if default not in settings.allowed_qos_of(user):
            yield f"{where}the default QOS {default} is not in allowedQos; set defaultQos"


def _user_names(settings: Settings) -> Iterator[str]:
    """One of the wrong form would match no pod."""
    slashes = int(settings.user_from == "serviceAccount")
    form = "NAMESPACE/ACCOUNT" if slashes else "a namespace"
    named = [("users", user.name) for user in settings.users]
    named += [(f"queues: {q.name}: users", name) for q in settings.queues for name in q.users or ()]
    for where, name in named:
        if name.count("/") != slashes:
            yield f"{where}: {name}: with userFrom: {settings.user_from}, a user is {form}"


def _accounts(settings: Settings) -> Iterator[str]:
    known = {ROOT, *(account.name for account in settings.accounts)}
    for user in settings.users:
        if user.account not in known:
            yield f"users: {user.name}: {_unknown('account', user.account, known)}"
    for account in settings.accounts:
        if account.parent not in known:
            yield f"accounts: {account.name}: {_unknown('account', account.parent, known)}"
    if loop := _cycle({account.name: [account.parent] for account in settings.accounts}):
        yield f"accounts: a cycle of parents: {loop}"
