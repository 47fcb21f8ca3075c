"""The node in a few figures. They go with the offer's Lease, for `slackwater get nodes`."""

from collections.abc import Mapping

from agent.accounts.accountant import Accountant
from agent.actions.reporter import Reporter
from agent.engine.runner import Runner
from kube.fields import Json
from policies.api.policy import INEFFECTIVE
from policies.api.view import Harm


def health(
    runners: Mapping[str, Runner], reporter: Reporter, harm: Harm, accounts: Accountant
) -> Json:
    supports = {name: runner.support for name, runner in runners.items() if runner.support}
    worst: dict[str, float] = {}
    for waits in harm.waits.values():
        for resource, wait in waits.items():
            worst[resource] = max(wait.percent, worst.get(resource, 0))
    # One pod's bad annotation is no failure of the node's protection.
    faults = (
        problem.feature
        for problem in reporter.open_problems()
        if not problem.workload or problem.reason in (INEFFECTIVE, "WriteFailed")
    )
    unavailable = (name for name, support in supports.items() if support.level == "unavailable")
    return {
        "used": accounts.used,
        "wait": worst,
        "paused": len(accounts.paused),
        "weak": [name for name, s in supports.items() if any(p.present for p in s.weak_pairings)],
        "failed": sorted({*faults, *unavailable}),
    }
