"""Settings that are each valid alone, but together would not do what their author meant."""

import difflib
import graphlib
from collections import Counter
from collections.abc import Collection, Iterator

from pydantic.alias_generators import to_camel

from scheduler.core.cluster.qos_and_requests import allowed_qos, default_qos
from scheduler.core.plugins.resource_strategy_fit import wildcard_prefix
from scheduler.core.settings.queue_tree import QueueTree
from scheduler.core.settings.schema import FIT, NODEGROUP, PLUGIN_ARGUMENTS, ROOT, Settings


def errors(settings: Settings) -> Iterator[str]:
    for section in ("plugins", "queues", "qos", "accounts", "users"):
        names = Counter(each.name for each in getattr(settings, section))
        yield from (f"{section}: {n} is defined twice" for n, times in names.items() if times > 1)
    yield from _plugins(settings)
    yield from _queues(settings)
    yield from _qos(settings)
    yield from _users(settings)
    yield from _user_names(settings)
    yield from _accounts(settings)
    election = settings.leader_election
    if not election.retry_period < election.renew_deadline < election.lease_duration:
        yield "leaderElection: retryPeriod, renewDeadline and leaseDuration must rise in that order"


def warnings(settings: Settings) -> Iterator[str]:
    if fit := settings.plugin(FIT):
        for pattern, rule in fit.arguments.resources.items():
            if "*" in pattern and wildcard_prefix(pattern) is None:
                yield f"{FIT}: {pattern} is dropped: a pattern has one *, last, after a prefix"
            elif rule.weight <= 0:
                yield f"{FIT}: the weight {rule.weight} of {pattern} counts as 1"
        sra = fit.arguments.sra
        if sra.model_fields_set and not (sra.enable and sra.weight and sra.resources):
            yield f"{FIT}: sra has no effect without enable: true, resources and a weight above 0"
    groups = settings.plugin(NODEGROUP)
    tree = QueueTree(settings, {})
    for name in tree.leaves:
        affinity = tree.affinity(name)
        if groups and groups.arguments.strict and affinity is None:
            yield f"queues: {name} can run nowhere: it has no affinity, and nodegroup is strict"
        elif affinity and affinity.node_group_anti_affinity.required:
            wanted = affinity.node_group_affinity
            if not (wanted.required or wanted.preferred):
                yield f"queues: {name} bars some node groups, but has affinity for none"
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


def _plugins(settings: Settings) -> Iterator[str]:
    for plugin in settings.plugins:
        for key in sorted(plugin.arguments.model_fields_set - PLUGIN_ARGUMENTS[plugin.name]):
            yield f"plugins: {plugin.name} has no argument {to_camel(key)}"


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
        default, _ = default_qos(user, settings)
        if default not in allowed_qos(user, settings):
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
