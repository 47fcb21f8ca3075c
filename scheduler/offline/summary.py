"""A simulation's outcome as `--json` prints it."""

from collections import Counter
from typing import Any

from scheduler.core.model.amounts import PODS
from scheduler.offline.gangs import named
from scheduler.offline.shapes import nearest_rank
from scheduler.offline.simulate import Outcome, PodOutcome

VERSION = 1


def summarise(outcome: Outcome) -> dict[str, Any]:
    start = outcome.samples[0].at
    fates = [fate for _, fate in sorted(outcome.fates.items())]
    by_queue: dict[str, list[PodOutcome]] = {}
    for fate in fates:
        by_queue.setdefault(fate.pod.queue, []).append(fate)
    return {
        "version": VERSION,
        "seconds": outcome.samples[-1].at - start,
        **_figures(fates),
        "reasons": dict(Counter(f.verdict.cause.reason for f in fates if f.verdict).most_common()),
        "resources": {
            resource: {
                "available": amount,
                "peak": max(sample.held.get(resource, 0) for sample in outcome.samples),
                "stranded": outcome.stranded[resource],
            }
            for resource, amount in outcome.pool.items()
            if amount and resource != PODS
        },
        "queues": {name: _figures(each) for name, each in sorted(by_queue.items())},
        "gangs": _gangs(outcome, fates),
        "pods": {fate.pod.key: _pod(fate, start) for fate in fates},
    }


def changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[str]]:
    """What became of each pod under two configs, where that differs."""

    def fate(report: dict[str, Any], key: str) -> str:
        pod = report["pods"].get(key)
        if pod is None:
            return "untouched"
        if pod["reason"]:
            return f"waits ({pod['reason']})"
        later = f" after {pod['start']:.0f} s" if pod["start"] else ""
        return "preempted" if pod["preemptions"] else f"on {pod['node']}{later}"

    keys = sorted({*before["pods"], *after["pods"]})
    pairs = {key: [fate(before, key), fate(after, key)] for key in keys}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _gangs(outcome: Outcome, fates: list[PodOutcome]) -> dict[str, Any]:
    by_gang: dict[str, list[PodOutcome]] = {}
    for fate in fates:
        if fate.gang:
            by_gang.setdefault(fate.gang, []).append(fate)
    report = {}
    for name, members in sorted(by_gang.items()):
        starts = [fate.started for fate in members if fate.started is not None]
        report[name] = {
            "pods": len(members),
            "placed": len(starts),
            "wait": min(starts) - min(fate.submitted for fate in members) if starts else None,
            "within": named(outcome.within.get(name)),
            "reason": next((fate.verdict.cause.reason for fate in members if fate.verdict), None),
        }
    return report


def _figures(fates: list[PodOutcome]) -> dict[str, Any]:
    waits = sorted(fate.started - fate.submitted for fate in fates if fate.started is not None)
    return {
        "submitted": len(fates),
        "placed": len(waits),
        "waiting": sum(fate.verdict is not None for fate in fates),
        "preemptions": sum(fate.preemptions for fate in fates),
        "waitP50": nearest_rank(waits, 50) if waits else None,
        "waitP90": nearest_rank(waits, 90) if waits else None,
    }


def _pod(fate: PodOutcome, start: float) -> dict[str, Any]:
    return {
        "node": None if fate.verdict else fate.node,
        "start": None if fate.started is None else fate.started - start,
        "preemptions": fate.preemptions,
        "reason": fate.verdict.cause.reason if fate.verdict else None,
        "message": fate.verdict.cause.message if fate.verdict else None,
    }
