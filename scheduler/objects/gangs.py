"""PodGroups, HyperNodes and workloads. A bad PodGroup or HyperNode is read with its problem."""

import re
from typing import Any

from kube.fields import Fields, object_key
from kube.quantity import parse_quantity
from kube.selectors import Selector, parse_selector
from scheduler.core.cluster.gang_membership import LWS, MIN_MEMBER, count
from scheduler.core.model.amounts import PODS, Amounts, whole
from scheduler.core.model.gangs import (
    Gang,
    GroupStatus,
    HyperNode,
    HyperNodeSpec,
    HyperNodeStatus,
    LeaderWorkerSet,
    NetworkTopology,
    PodGroup,
    PriorityClass,
    Workload,
)
from scheduler.core.model.objects import Cause
from scheduler.objects.pods import QUEUE_KEYS, parse_pod

DISCOVERED = "slackwater.io/discovered"
OUR_MARK = "slackwater"  # The transitionID of the conditions that we write.

_GROUP_FIELDS = "minMember minTaskMember minResources queue priorityClassName networkTopology"
_LONGEST_PATTERN = 256
_MOST_REPEATS = 4
_MOST_OPTIONS = 12
_LITERALS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?<=\()\?:")
_QUOTA_NAME = re.compile(r"count/.*|limits\..*|requests\..*")


def parse_pod_group(raw: Any) -> PodGroup:
    group = Fields(raw)
    key = object_key(raw, default_namespace="default") or ""
    try:
        spec = _gang(key, group.child("spec"))
    except ValueError as error:
        cause = Cause("InvalidPodGroup", f"PodGroup {key}: {error}", "correct the PodGroup")
        spec = Gang(key, ("PodGroup", key), problem=cause)
    uid = group.child("metadata").text("uid")
    try:
        status = group.child("status")
        ours = [c for c in status.children("conditions") if c.text("transitionID") == OUR_MARK]
        why = next((c for c in ours if c.text("type") == "Unschedulable"), Fields(None))
        counts = [status.integer(name, default=0) for name in ("running", "succeeded", "failed")]
        shown = GroupStatus._make(
            (status.text("phase"), *counts, why.text("reason"), why.text("message"))
        )
    except ValueError:
        return PodGroup(uid, spec)
    return PodGroup(uid, spec, shown, bool(ours))


def _gang(key: str, spec: Fields) -> Gang:
    _only(spec, _GROUP_FIELDS)
    tasks, resources = spec.child("minTaskMember"), spec.child("minResources")
    network_topology, notes = _network_topology(spec.child("networkTopology"))
    return Gang(
        key,
        ("PodGroup", key),
        min_member=_count(spec, "minMember"),
        min_task_member={str(task): _count(tasks, task) for task in tasks.raw()},
        min_resources=_resources(resources),
        queue=spec.text("queue").strip(),
        priority_class=spec.text("priorityClassName").strip(),
        network_topology=network_topology,
        notes=notes,
    )


def _resources(given: Fields) -> Amounts:
    found = {}
    for name, text in given.texts().items():
        try:
            amount = whole(name, parse_quantity(text))
        except ValueError as error:
            raise given.bad(name, str(error)) from error
        if amount < 0:
            raise given.bad(name, f"{text} is negative")
        # Volcano's controllers repeat each amount under the names that a ResourceQuota uses.
        if amount and not _QUOTA_NAME.fullmatch(name):
            found[name] = amount
    return found


def _network_topology(topology: Fields) -> tuple[NetworkTopology | None, tuple[str, ...]]:
    if not topology.raw():
        return None, ()
    _only(topology, "mode highestTierAllowed highestTierName")
    mode, name = topology.text("mode").strip().lower() or "hard", topology.text("highestTierName")
    if mode not in ("hard", "soft"):
        raise topology.bad("mode", f"{mode[:40]!r} is neither hard nor soft")
    tier = _count(topology, "highestTierAllowed") if topology.text("highestTierAllowed") else None
    if name and tier is not None:
        raise topology.bad("highestTierName", "give this or highestTierAllowed, not both")
    if mode == "hard" and tier is None and not name:
        note = "without networkTopology.highestTierAllowed, hard mode sets no limit"
        return NetworkTopology(), (note,)
    return NetworkTopology(tier, name[:253]) if mode == "hard" else NetworkTopology(), ()


def parse_hypernode(raw: Any) -> HyperNode:
    node = Fields(raw)
    metadata, problem = node.child("metadata"), ""
    try:
        spec = _hypernode_spec(node.child("spec"))
    except ValueError as error:
        spec, problem = HyperNodeSpec(-1), str(error)
    try:
        status = node.child("status")
        ready = next((c for c in status.children("conditions") if c.text("type") == "Ready"), None)
        why = (ready.text("reason"), ready.text("message")) if ready else ("Unread", "")
        shown = HyperNodeStatus(
            status.integer("nodeCount", default=0), *(("", "") if why[0] == "Valid" else why)
        )
    except ValueError:
        shown = HyperNodeStatus()
    discovered = metadata.child("labels").text(DISCOVERED) == "true"
    return HyperNode(metadata.text("uid"), spec, problem, discovered, shown)


def _hypernode_spec(spec: Fields) -> HyperNodeSpec:
    _only(spec, "tier tierName members")
    spec.required_text("tier")
    names: dict[str, list[str]] = {"Node": [], "HyperNode": []}
    patterns: dict[str, list[str]] = {"Node": [], "HyperNode": []}
    selectors: list[Selector] = []
    for member in spec.children("members"):
        _only(member, "type selector")
        kind, selector = member.text("type"), member.child("selector")
        if kind not in names:
            raise member.bad("type", f"{kind[:40]!r} is neither Node nor HyperNode")
        _only(selector, "exactMatch regexMatch labelMatch")
        if sum(value is not None for value in selector.raw().values()) != 1:
            raise member.bad("selector", "give one of exactMatch, regexMatch and labelMatch")
        if (labels := parse_selector(selector, "labelMatch")) is not None:
            if kind != "Node":
                raise selector.bad("labelMatch", "only members of type Node can be chosen by label")
            _only(selector.child("labelMatch"), "matchLabels matchExpressions")
            selectors.append(labels)
        elif selector.raw().get("regexMatch") is not None:
            patterns[kind].append(_pattern(selector.child("regexMatch")))
        else:
            names[kind].append(selector.child("exactMatch").required_text("name"))
    return HyperNodeSpec(
        _count(spec, "tier"),
        spec.text("tierName"),
        tuple(names["Node"]),
        tuple(names["HyperNode"]),
        tuple(patterns["Node"]),
        tuple(patterns["HyperNode"]),
        tuple(selectors),
    )


def _pattern(match: Fields) -> str:
    """Python's matcher backtracks, so what could keep it busy for long is refused."""
    pattern = match.required_text("pattern")
    if len(pattern) > _LONGEST_PATTERN:
        raise match.bad("pattern", f"longer than {_LONGEST_PATTERN} characters")
    if "[:" in pattern:
        raise match.bad("pattern", "classes such as [:digit:] are not implemented; write [0-9]")
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise match.bad("pattern", f"not a regular expression: {error}") from error
    bare = _LITERALS.sub("x", pattern)
    if re.search(r"\)[*+{]", bare):
        raise match.bad("pattern", "a group cannot be repeated; list several members")
    repeats = len(re.findall(r"[*+]|,\d*\}", bare))
    if repeats > _MOST_REPEATS or bare.count("?") + bare.count("(") > _MOST_OPTIONS:
        limits = f"{_MOST_REPEATS} repeats and {_MOST_OPTIONS} groups or optional parts"
        raise match.bad("pattern", f"it may have at most {limits}; list several members")
    return pattern


def parse_workload(raw: Any) -> Workload:
    metadata = Fields(raw).child("metadata")
    text = metadata.child("annotations").text(MIN_MEMBER) or "1"
    if (least := count(text)) is None:
        note = f"annotation {MIN_MEMBER}: {text[:40]!r} is not a whole number; taken as 1"
        return Workload(metadata.text("uid"), 1, (f"{metadata.text('name')}: {note}",))
    return Workload(metadata.text("uid"), max(least, 1))


def parse_leader_worker_set(raw: Any) -> LeaderWorkerSet:
    fields = Fields(raw)
    annotations, spec = fields.child("metadata").child("annotations"), fields.child("spec")
    templates = spec.child("leaderWorkerTemplate")
    worker = templates.child("workerTemplate").child("spec")
    leader = templates.child("leaderTemplate").child("spec")
    # With an exclusive topology, the workers are made to follow their leader's node.
    follows = bool(annotations.text(f"{LWS}exclusive-topology"))
    return LeaderWorkerSet(
        leader_first=follows or spec.text("startupPolicy") == "LeaderReady",
        queue=next(filter(None, (annotations.text(key).strip() for key in QUEUE_KEYS)), ""),
        leader=_request(leader if leader.raw() else worker),
        worker=_request(worker),
    )


def _request(spec: Fields) -> Amounts:
    pod = parse_pod({"metadata": {"name": "template", "uid": "template"}, "spec": spec.raw()})
    return {name: amount for name, amount in pod.declared.items() if amount} | {PODS: 1}


def parse_priority_class(raw: Any) -> PriorityClass:
    fields = Fields(raw)
    value = fields.integer("value", default=0)
    return PriorityClass(value, fields.text("preemptionPolicy") != "Never")


def _count(parent: Fields, key: str) -> int:
    if not 0 <= (number := parent.integer(key, default=0)) < 2**31:
        raise parent.bad(key, f"{parent.text(key)[:40]} is not from 0 to {2**31 - 1}")
    return number


def _only(given: Fields, known: str) -> None:
    for key, value in given.raw().items():
        if key not in known.split() and value not in (None, [], {}):
            raise given.bad(str(key)[:63], f"not implemented; there are {', '.join(known.split())}")
