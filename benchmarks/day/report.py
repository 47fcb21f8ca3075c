"""The results as Markdown and as JSON. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from benchmarks.day.arm import Plan
from benchmarks.day.results import ARMS, STALL_WINDOW_S, Run
from benchmarks.day.service import WORK_S
from benchmarks.harness import markdown_table

DISTURBED_PERCENT = 15


def markdown(plan: Plan, runs: Sequence[Run], machine: str) -> str:
    columns = [_column(run) for run in runs]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    table = markdown_table(["", *(ARMS[run.arm] for run in runs)], rows)
    evictions = [
        f"- {ARMS[run.arm]}, at {each.at_s:.0f} s: {each.name} lost {each.cpu_s:.1f} s of CPU "
        f"time. {each.message}"
        for run in runs
        for each in run.evictions
    ]
    listed = "\n".join(["Evictions:", "", *evictions]) if evictions else "No job was evicted."
    parts = [table, listed, "\n".join(_conditions(plan, machine))]
    if any(run.whole().rest_percent > DISTURBED_PERCENT for run in runs):
        parts.append(f"The rest took over {DISTURBED_PERCENT}%, so these figures are unreliable.")
    return "\n\n".join(parts) + "\n"


def series(plan: Plan, runs: Sequence[Run], machine: str) -> dict[str, Any]:
    arms = {
        run.arm: {
            "whole": asdict(run.whole()),
            "requests": sum(map(len, run.latencies_s)),
            "finished": run.finished,
            "lost_s": run.lost_s,
            "lost_percent": run.lost_percent,
            "windows": list(map(asdict, run.windows())),
            "endings": list(map(asdict, run.endings)),
            "samples": [asdict(s) | {"counters": s.counters._asdict()} for s in run.samples],
        }
        for run in runs
    }
    return {"machine": machine, "plan": asdict(plan), "arms": arms}


def _column(run: Run) -> dict[str, str]:
    whole, (worst_some, worst_full) = run.whole(), run.worst_stalls()
    offers = [s.offer_millicores for s in run.samples if s.offer_millicores is not None]
    mean_offer = sum(offers) / len(run.samples) / run.cpus / 10 if offers else None
    worst = f"mean (worst {STALL_WINDOW_S} s)"
    return {
        "Node CPU": f"{whole.node_percent:.1f}%",
        "of which online": f"{whole.online_percent:.1f}%",
        "of which batch": f"{whole.batch_percent:z.1f}%",
        "of which the rest": f"{whole.rest_percent:z.1f}%",
        "Mean batch-cpu offer, of the node": _cell("{:.1f}%", mean_offer),
        "Online p50": _cell("{:.2f} ms", whole.p50_ms),
        "Online p99": _cell("{:.2f} ms", whole.p99_ms),
        "Online wait, of its CPU time": _cell("{:.1f}%", whole.wait_percent),
        f"Online `cpu.pressure` full, {worst}": f"{whole.full_percent:.1f}% ({worst_full:.1f}%)",
        f"Online `cpu.pressure` some, {worst}": f"{whole.some_percent:.1f}% ({worst_some:.1f}%)",
        "Batch jobs finished": str(run.finished),
        "Evictions": str(len(run.evictions)),
        "Batch CPU time lost": f"{run.lost_s:.1f} s ({run.lost_percent:.1f}%)",
    }


def _cell(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)


def _conditions(plan: Plan, machine: str) -> Iterator[str]:
    day = plan.day
    yield (
        f"Trace: {day.source}, in {plan.seconds} s. Its mean is {fmean(day.percents):.1f}% of the "
        f"node and its peak {max(day.percents):.1f}%, so the service requests "
        f"{day.request_millicores(len(plan.cpus))}m."
    )
    yield (
        f"A request is {1000 * WORK_S:g} ms of work, and cost {1000 * plan.request.cpu_s:.2f} ms "
        f"in all. A job's CPU limit is {plan.burst:g} times its request."
    )
    yield (
        "Each arm is measured from when its programs are up, and slackwater from when the first "
        "offer is on the Node. The rest is the control plane, the agent, this benchmark and "
        "whatever else the machine runs."
    )
    yield f"Machine: {machine}."
