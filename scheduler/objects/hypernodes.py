"""HyperNodes. A bad one is read with its problem."""

import re

from kube.fields import Fields, condition
from kube.selectors import Selector, parse_selector
from scheduler.core.model.gangs import (
    HyperNode,
    HyperNodeSpec,
    HyperNodeStatus,
)

DISCOVERED = "slackwater.io/discovered"

_LONGEST_PATTERN = 256
_MOST_REPEATS = 4
_MOST_OPTIONS = 12
_LITERALS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?<=\()\?:")


def parse_hypernode(node: Fields) -> HyperNode:
    metadata, problem = node.child("metadata"), ""
    try:
        spec = _hypernode_spec(node.child("spec"))
    except ValueError as error:
        spec, problem = HyperNodeSpec(-1), str(error)
    try:
        status = node.child("status")
        ready = condition(status, "Ready")
        why = (ready.text("reason"), ready.text("message")) if ready.raw() else ("Unread", "")
        shown = HyperNodeStatus(
            status.integer("nodeCount", default=0), *(("", "") if why[0] == "Valid" else why)
        )
    except ValueError:
        shown = HyperNodeStatus()
    discovered = metadata.child("labels").text(DISCOVERED) == "true"
    return HyperNode(metadata.text("uid"), spec, problem, discovered, shown)


def _hypernode_spec(spec: Fields) -> HyperNodeSpec:
    spec.only("tier tierName members")
    spec.required_text("tier")
    names: dict[str, list[str]] = {"Node": [], "HyperNode": []}
    patterns: dict[str, list[str]] = {"Node": [], "HyperNode": []}
    selectors: list[Selector] = []
    for member in spec.children("members"):
        member.only("type selector")
        kind, selector = member.text("type"), member.child("selector")
        if kind not in names:
            raise member.bad("type", f"{kind[:40]!r} is neither Node nor HyperNode")
        selector.only("exactMatch regexMatch labelMatch")
        if sum(map(selector.has, selector.raw())) != 1:
            raise member.bad("selector", "give one of exactMatch, regexMatch and labelMatch")
        if (labels := parse_selector(selector, "labelMatch")) is not None:
            if kind != "Node":
                raise selector.bad("labelMatch", "only members of type Node can be chosen by label")
            selector.child("labelMatch").only("matchLabels matchExpressions")
            selectors.append(labels)
        elif selector.has("regexMatch"):
            patterns[kind].append(_pattern(selector.child("regexMatch")))
        else:
            names[kind].append(selector.child("exactMatch").required_text("name"))
    return HyperNodeSpec(
        spec.count("tier"),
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
