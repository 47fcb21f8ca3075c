"""What to change next: first what harms online work, then what wastes batch work. No I/O."""

from collections.abc import Iterator

from agent.accounts.catalogue import OTHER
from slackwater.page.wording import counted, duration, number, percent, some
from slackwater.report.summary import Summary, percent_of

# Each in percent.
WAIT_IN_SPELLS, LOST, IDLE, UNUSED, FULL = 5, 5, 25, 50, 80
LEAST_WAIT_S = 60

IDLE_CAUSES = {
    "no_demand": ("No batch pod wanted it", "Label more namespaces `slackwater.io/batch=true`."),
    "held": ("Its agent had stopped placement", "`slackwater get nodes` says where, and why."),
    "reserved": (
        "It was kept for a large job",
        "Give jobs time limits, so that they can backfill.",
    ),
    "quota": ("Queues were at their limits", "Compare the limits in `slackwater get queues`."),
    "gang": ("Gangs did not fit whole", "`slackwater get jobs` says what each lacks."),
    "too_small": ("The pieces were too small", "`slackwater shapes` advises on smaller requests."),
    "constraints": ("Pods could not use those nodes", "`slackwater explain` names the rule."),
}
_LOSS_REMEDIES = {
    "evicted": "Most went to agents' evictions: lower `overSubscription.ceiling`, or let jobs save "
    "their progress.",
    "oom_killed": "Most went to kills for lack of memory: raise those jobs' memory requests.",
    "disrupted": "Most went to preemption, drains and the kubelet: see the pods' events for which.",
}
_STATES = {
    "ineffective": "Some offline work is not held back on {nodes}. `slackwater status` there "
    "says why, under {feature}.",
    "unavailable": "The feature {feature} is on, but cannot work on {nodes}. `slackwater doctor` "
    "there gives the remedy.",
    "weak": "The feature {feature} protects only in part on {nodes}. Offline pods that are "
    "BestEffort yield the most.",
}


def advice(summary: Summary) -> list[str]:
    found = [*_of_protection(summary), *_of_waits(summary), *_of_losses(summary)]
    return [*found, *_of_lending(summary, is_calm=not found)]


def _of_protection(summary: Summary) -> Iterator[str]:
    for state, text in _STATES.items():
        for feature, nodes in summary["protection"][state].items():
            where = f"{counted(len(nodes), 'node')} ({some(nodes)})"
            yield text.format(feature=feature, nodes=where)


def _of_waits(summary: Summary) -> Iterator[str]:
    hurt = [
        service
        for service in summary["services"]
        if service["beside"]
        and service["waitedSeconds"] >= LEAST_WAIT_S
        and (service["percentInSpells"] or 0) >= WAIT_IN_SPELLS
    ]
    if hurt:
        worst = hurt[0]
        guarded = worst["node"] in summary["protection"]["on"].get("guard", ())
        remedy = (
            "If its users feel that, give it the annotation `slackwater.io/objective`, and the "
            "guard will hold batch work to it."
            if guarded
            else f"Turn on the guard on {worst['node']}: it narrows and pauses work that does harm."
        )
        yield (
            f"{full_name(worst)} waited {duration(worst['waitedSeconds'])}, most of all beside "
            f"{full_name(worst['beside'][0])}. {remedy}"
        )


def _of_losses(summary: Summary) -> Iterator[str]:
    cpu, losses = summary["coreHours"], summary["losses"]
    if (share := percent_of(cpu["lost"], cpu["used"]) or 0) >= LOST:
        cause = max(losses, key=lambda each: losses[each]["coreHours"])
        yield f"{percent(share)} of batch work's CPU time was lost. {_LOSS_REMEDIES[cause]}"


def _of_lending(summary: Summary, *, is_calm: bool) -> Iterator[str]:
    cpu, scheduler = summary["coreHours"], summary["scheduler"] or {}
    if cpu["lent"] == 0:
        lends = "overSubscription" in summary["protection"]["on"]
        yield (
            "No CPU was on offer. `slackwater get nodes` says why, node by node."
            if lends
            else "Nothing is lent. The chart's `lending=true` offers idle capacity to batch pods."
        )
    idle = scheduler.get("idleCoreHours", {})
    watched = (cpu["lent"] or 0) * scheduler.get("coveragePercent", 0) / 100
    if (share := percent_of(sum(idle.values()), watched) or 0) >= IDLE:
        why, remedy = IDLE_CAUSES.get(next(iter(idle)), ("", ""))
        yield f"{percent(min(share, 100))} of the CPU on offer stayed idle. {why}. {remedy}"
    if (used := percent_of(cpu["used"], cpu["requested"])) is not None and used < UNUSED:
        yield (
            f"Batch work used {percent(used)} of the CPU that it requested. With smaller requests "
            "more jobs would fit; `slackwater shapes --usage` suggests sizes."
        )
    waiting = scheduler.get("meanWaitingCores")
    has_room = (cpu["percentWithBatch"] or 100) < FULL
    if (
        is_calm
        and waiting
        and has_room
        and (percent_of(cpu["requested"], cpu["lent"]) or 0) >= FULL
    ):
        yield (
            f"The offer was nearly all taken, and pods for {number(waiting)} more cores waited on "
            "average. Raise batch pods' CPU limits, so that they can burst, or "
            "`overSubscription.ceiling`."
        )


def full_name(workload: Summary) -> str:
    """A systemd unit has no namespace, and what is pooled has one name for both."""
    namespace, name = workload["namespace"], workload["name"]
    return f"{name}" if namespace in ("", OTHER) else f"{namespace}/{name}"
