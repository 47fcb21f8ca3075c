"""`make bench-day`: calibrate once, run each arm, and save what they measured."""

import json
import os

from benchmarks import harness
from benchmarks.day import job, options, report
from benchmarks.day.arm import Plan, run_arm
from benchmarks.day.chart import save_chart
from benchmarks.day.service import calibrate
from slackwater.demo.errors import DemoError
from tests.support.tools import ToolError, conda_tool


def node_cpus() -> list[int]:
    cpus, count = sorted(os.sched_getaffinity(0)), os.cpu_count()
    if len(cpus) != count:
        raise DemoError(
            f"the node is the whole machine, but only {len(cpus)} of {count} CPUs may be used"
        )
    return cpus


def main() -> None:
    args, day = options.parse()
    cpus = node_cpus()
    args.out.mkdir(parents=True, exist_ok=True)
    try:
        for program in ("etcd", "kube-apiserver", "kube-scheduler", "helm"):
            conda_tool(program)  # Installed before any clock starts.
    except ToolError as error:
        raise DemoError(str(error)) from error
    plan = Plan(
        day=day,
        seconds=round(60 * args.minutes),
        burst=args.burst,
        cpus=cpus,
        request=calibrate(day, cpus),
        step_cpu_s={kind: job.step_cpu_s(kind) for kind in job.KINDS},
        agent_config=harness.agent_settings(args),
        audited=args.audit,
    )
    runs = [run_arm(arm, plan, args.out) for arm in args.arms]
    machine = harness.this_machine(cpus)
    text = report.markdown(plan, runs, machine)
    if args.audit:
        text += f"\n{(args.out / 'audit.md').read_text()}"
    print(text, end="")
    (args.out / "day.md").write_text(text)
    (args.out / "day.json").write_text(json.dumps(report.series(plan, runs, machine)))
    caption = f"The service follows {day.source}, in {plan.seconds} s.\n{machine}."
    save_chart(runs, caption, args.out / "day.png")


if __name__ == "__main__":
    harness.run(main)
