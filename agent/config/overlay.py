"""Lay a node's override over the rest of the config, key by key."""

from typing import Any

from basics.errors import InputError

# The other keys of `agent` are used before the node's labels are known.
_AGENT_KEYS = ("enabledFeatures", "reconcileInterval", "requireNodeLabels", "writeSysctls")


def overlay(base: dict[str, Any], changes: dict[str, Any], where: str) -> dict[str, Any]:
    agent = changes.get("agent")
    fixed = (
        [f"agent.{key}" for key in agent if key not in _AGENT_KEYS]
        if isinstance(agent, dict)
        else []
    )
    if "nodeOverrides" in changes:
        fixed.append("nodeOverrides")
    if fixed:
        raise InputError(f"{where}.{fixed[0]}: cannot differ between nodes")
    return merged({key: value for key, value in base.items() if key != "nodeOverrides"}, changes)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_sections else value
    return result
