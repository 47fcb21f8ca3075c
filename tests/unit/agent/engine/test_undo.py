import pytest

from agent.engine.undo import may_undo

# transient, the feature that wrote it, the pods, workload is seen, config is chosen -> may undo
TABLE = {
    "its policy no longer wants it": (False, "decided", "known", True, True, True),
    "the pods have not been listed": (False, "decided", "awaited", True, True, False),
    "the API server is away at the start": (False, "decided", "unreachable", True, True, False),
    "its pod cannot be read": (False, "decided", "known", False, True, False),
    "its policy has only ever failed": (False, "undecided", "known", True, True, False),
    "its feature is off": (False, "off", "known", True, True, True),
    "its feature is off, whatever the pods are": (False, "off", "unreachable", False, True, True),
    "the node's labels may yet turn its feature on": (False, "off", "awaited", True, False, False),
    "a raise waits for the pods": (True, "decided", "awaited", True, True, False),
    "a raise waits for them even if its feature is off": (
        True,
        "off",
        "awaited",
        True,
        True,
        False,
    ),
    "a raise does not wait out an outage": (True, "undecided", "unreachable", False, False, True),
    "a raise does not outlive its policy": (True, "undecided", "known", False, True, True),
}


@pytest.mark.parametrize("case", TABLE)
def test_when_an_unclaimed_value_is_put_back(case):
    transient, owner, pods, seen, chosen, expected = TABLE[case]
    verdict = may_undo(
        transient=transient, owner=owner, pods=pods, workload_is_seen=seen, config_is_chosen=chosen
    )
    assert verdict is expected
