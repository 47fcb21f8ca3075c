"""When a value of ours that no policy claims may be put back."""

from typing import Literal

Pods = Literal["awaited", "unreachable", "known"]
"""Before the first list they are awaited, or unreachable if the API server has failed us."""
Owner = Literal["off", "undecided", "decided"]
"""The feature that wrote the value."""


def may_undo(
    *, transient: bool, owner: Owner, pods: Pods, workload_is_seen: bool, config_is_chosen: bool
) -> bool:
    """Not knowing whether a value is wanted is no reason to undo it.

    A workload is not seen if its pod cannot be read, or the kubelet's cgroups cannot be found.
    The config is not chosen while the node's labels, which select an override, are still to come.
    """
    if transient:  # The pods tell of a resize, but are not waited for through an outage.
        return pods != "awaited"
    if owner == "off":
        return config_is_chosen
    return owner == "decided" and pods == "known" and workload_is_seen
