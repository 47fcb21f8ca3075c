"""The command's options. Everything that can be wrong with them is found before anything starts."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from agent.config import load
from basics.errors import InputError
from benchmarks import day, harness
from benchmarks.day import history
from benchmarks.day.results import ARMS

FEATURES = "preemption,guard,overSubscription,resources,eviction"
MINUTES = (0.1, 100)  # The accounts' tokens last for two hours.
BURST = (1, 16)
AUDIT_MINUTES = 1.2  # Nine tenths of it must be long enough for a report.


def parse(arguments: Sequence[str] | None = None) -> tuple[argparse.Namespace, history.Day]:
    parser = _parser()
    args = parser.parse_args(arguments)
    for name, (least, most) in (("minutes", MINUTES), ("burst", BURST)):
        if not least <= getattr(args, name) <= most:
            parser.error(f"--{name} must be from {least} to {most}")
    if args.trace is None and (args.job or args.day):
        parser.error("--job and --day need --trace")
    if args.audit and args.minutes < AUDIT_MINUTES:
        parser.error(f"--audit needs --minutes of {AUDIT_MINUTES} or more")
    args.arms = ["slackwater"] if args.audit else list(dict.fromkeys(args.arms))
    try:
        load.parse(json.dumps(harness.agent_settings(args)), Path("--settings"))
        if args.trace is None:
            return args, history.built_in()
        return args, history.read_day(args.trace, args.job, args.day)
    except InputError as error:
        parser.error(str(error))


def _parser() -> argparse.ArgumentParser:
    parser = harness.parser_with_agent_options(day.__doc__)
    parser.prog = "python -m benchmarks.day"
    parser.set_defaults(features=FEATURES)
    add = parser.add_argument
    add("--trace", type=Path, help="a usage file, or a directory or tar archive of them")
    add("--job", help="median (the default), busiest or quietest by mean CPU, or a file's name")
    add("--day", type=harness.positive(int), help="from 1; by default the second, if there is one")
    add("--minutes", type=float, default=10, help="how long the day lasts in each arm (10)")
    add("--burst", type=float, default=4, help="a job's CPU limit over its request (4)")
    add("--arms", nargs="+", choices=ARMS, default=list(ARMS), help="in the order to run")
    add(
        "--audit",
        action="store_true",
        help="one arm, with restarts and evictions: is the report right?",
    )
    add("--out", type=Path, default=Path("build/bench"), help="for the table, chart and logs")
    return parser
