"""The commands and their flags. This module imports nothing heavy, so that --help is quick."""

import argparse
import io
import os
import sys
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from basics.errors import InputError, RunError
from slackwater import __version__
from slackwater.prometheus.flags import add_prometheus_flags

STATE_DIR = Path("/var/lib/slackwater")
LISTEN = "127.0.0.1:3300"


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.strip().removeprefix("http://").rstrip("/").rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as {LISTEN}")
    return host.strip("[]"), int(port)


def labels(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.split(",") if item.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as pool=batch,zone=a")
    return {key.strip(): value.strip() for key, _, value in pairs}


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def view(text: str) -> tuple[str, str]:
    """Which list, and the name if it is given as in node/NAME."""
    kind, slash, name = text.partition("/")
    word = kind.lower().removesuffix("s")
    if word in ("job", "vcjob", "podgroup", "pod") and slash:
        return "jobs", text
    if (word := {"no": "node", "q": "queue"}.get(word, word)) not in (
        "node",
        "queue",
        "job",
        "share",
    ):
        raise argparse.ArgumentTypeError(f"{kind!r} is not nodes, queues, jobs or shares")
    return f"{word}s", name


_FLAGS: dict[str, dict[str, Any]] = {
    "--config": {
        "type": Path,
        "metavar": "FILE",
        "help": "the config (default: /etc/slackwater/config.json, if it exists)",
    },
    "--supported-features": {
        "metavar": "LIST",
        "help": "features to allow, with commas; * is all and -NAME excludes one",
    },
    "--node-name": {"metavar": "NAME", "help": "default: $RUBIK_NODE_NAME or $KUBE_NODE_NAME"},
    "--kubeconfig": {
        "type": Path,
        "metavar": "FILE",
        "help": "default: the pod's own account, or else $KUBECONFIG or ~/.kube/config",
    },
    "--pods": {
        "type": Path,
        "metavar": "FILE",
        "help": "take the pods from the output of `kubectl get pods -o json` or `-o yaml`",
    },
    "--state-dir": {
        "type": Path,
        "default": STATE_DIR,
        "metavar": "DIR",
        "help": f"holds the journal and the lock (default: {STATE_DIR})",
    },
    "--listen": {
        "type": address,
        "metavar": "HOST:PORT",
        "help": f"the agent's address for health, metrics and status (default: {LISTEN})",
    },
    **{
        f"--extend-resource-{resource}-name": {
            "metavar": "NAME",
            "help": f"the name of lent {word} (default: kubernetes.io/batch-{resource})",
        }
        for resource, word in (("cpu", "CPU"), ("memory", "memory"))
    },
    "--once": {
        "action": "store_true",
        "help": "make one full pass and exit, leaving the writes that are safe with no agent",
    },
    "--dry-run": {"action": "store_true", "help": "decide and report, but change nothing"},
    "--json": {"action": "store_true", "help": "print JSON"},
}


def build_parser(prog: str = "slackwater", only: Collection[str] = ()) -> argparse.ArgumentParser:
    """With `only`, it has no other commands."""
    parser = argparse.ArgumentParser(
        prog=prog,
        description="Fill idle servers with batch work without hurting online services.",
        epilog="Exit status: 0 success, 1 failure at run time, 2 bad usage or bad input.",
    )
    parser.add_argument("-v", "--version", action="version", version=f"slackwater {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, text: str, flags: str = "", under: Any = commands) -> Any:
        if only and under is commands and name not in only:
            under = argparse.ArgumentParser().add_subparsers()
        sub = under.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        sub.set_defaults(module=f"slackwater.commands.{name}")
        for flag in flags.split():
            sub.add_argument(flag, **_FLAGS[flag])
        return sub

    command(
        "agent",
        "run the node agent",
        "--config --supported-features --node-name --kubeconfig --pods --state-dir --listen "
        "--once --dry-run --extend-resource-cpu-name --extend-resource-memory-name",
    )
    doctor = command(
        "doctor",
        "show what this node can do, and why not",
        "--config --supported-features --node-name --pods --state-dir --json",
    )
    doctor.add_argument(
        "--verify",
        action="store_true",
        help="also prove each enabled feature in scratch cgroups; exit 1 if one fails",
    )
    status = command(
        "status", "show what the running agent sees and did", "--listen --state-dir --json"
    )
    status.add_argument(
        "--watch",
        type=positive,
        nargs="?",
        const=2,
        metavar="SECONDS",
        help="show it again every 2 seconds, or as given, until Ctrl-C",
    )
    command(
        "restore",
        "undo everything that the agent did",
        "--config --state-dir --kubeconfig --node-name --pods",
    )

    config = command("config", "check or import a config, or print its schema")
    actions = config.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    check = command("check", "validate, and print the settings", "--supported-features", actions)
    check.add_argument("file", type=Path, metavar="FILE", help="the agent's config")
    check.add_argument(
        "--node-labels",
        type=labels,
        metavar="KEY=VALUE,...",
        help="print the settings that a node with these labels would get",
    )
    convert = command("import", "turn Volcano's agent ConfigMap into a config", "", actions)
    convert.add_argument("file", type=Path, metavar="FILE", help="the ConfigMap, as YAML or JSON")
    convert.add_argument(
        "--supported-features",
        default="*",
        metavar="LIST",
        help="the value of this flag on Volcano's agent (default: *)",
    )
    schema = command("schema", "print the config's JSON Schema", "", actions)
    for action in (check, convert, schema):
        action.set_defaults(module="slackwater.commands.config")

    run = command("run", "run a command as a managed workload", "--config --state-dir")
    run.add_argument("--offline", action="store_true", help="yield to everything else")
    run.add_argument("--user", metavar="NAME", help="run it as this user; needs root")
    run.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="with its arguments"
    )

    backtest = command(
        "backtest", "replay a usage history through the lending policies", "--config --json"
    )
    backtest.add_argument(
        "file",
        type=Path,
        nargs="?",
        metavar="USAGE.csv",
        help="timestamp,cpu_percent,memory_percent",
    )
    backtest.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the offers as CSV; with --prometheus, the page "
        "(default: slackwater-backtest.html)",
    )
    backtest.add_argument("--plot", type=Path, metavar="FILE", help="draw use and offers")
    _add_usage_options(backtest)
    add_prometheus_flags(backtest, since="10d", required=False)

    report = command("report", "show what was lent, used, lost and felt", "--json")
    report.add_argument(
        "--out",
        type=Path,
        metavar="FILE.html",
        help="where to save the page (default: slackwater-report.html, or none with --json)",
    )
    add_prometheus_flags(report, since="7d", required=True)

    _add_scheduling(command)

    demo = command("demo", "show protection working on this machine", "--json")
    demo.set_defaults(module="slackwater.demo.command")
    demo.add_argument(
        "--out",
        type=Path,
        default=Path("slackwater-demo.png"),
        metavar="FILE",
        help="where to save the chart (default: %(default)s)",
    )
    demo.add_argument("--rounds", type=positive, metavar="N", help="rounds of each arm")
    return parser


def _add_usage_options(reader: argparse.ArgumentParser) -> None:
    reader.add_argument(
        "--date-order",
        choices=("dmy", "mdy"),
        help="how to read dates such as 01/02/2024, if the file leaves it open",
    )
    reader.add_argument(
        "--unit",
        choices=("percent", "fraction"),
        help="whether 0.5 is half a percent or half the node, if a column never exceeds 1",
    )


def _add_listing_options(get: argparse.ArgumentParser) -> None:
    get.add_argument("view", type=view, metavar="WHAT", help="nodes, queues, jobs or shares")
    get.add_argument("name", nargs="?", metavar="NAME", help="list only this one")
    get.add_argument("-n", "--namespace", metavar="NAME", help="list only this namespace's jobs")
    get.add_argument(
        "-A", "--all-namespaces", action="store_true", help="list every namespace's, as by default"
    )
    get.add_argument(
        "-o", "--output", choices=("wide", "json"), help="add columns, or do as --json does"
    )
    get.add_argument("--no-headers", action="store_true", help="leave out headings and totals")


def _add_scheduling(command: Any) -> None:
    def scheduling(name: str, text: str, flags: str, default_config: str) -> Any:
        sub = command(name, text, flags)
        about = f"the scheduler's config, in YAML or JSON (default: {default_config})"
        sub.add_argument("--config", type=Path, metavar="FILE", help=about)
        return sub

    def file(sub: Any, flag: str, text: str) -> None:
        sub.add_argument(flag, type=Path, metavar="FILE", help=text)

    live = scheduling("scheduler", "run the batch scheduler", "--kubeconfig", "built-in settings")
    live.add_argument(
        "--listen", type=address, metavar="HOST:PORT", help="serve health and metrics here"
    )
    live.add_argument("--check", action="store_true", help="only check the config, and exit")
    live.add_argument(
        "--adoption", action="store_true", help="report pods that the webhook has not converted"
    )

    hook = scheduling("webhook", "convert pods at admission", "--kubeconfig", "built-in settings")
    hook.add_argument(
        "--tls-listen",
        type=address,
        default=address("0.0.0.0:9443"),
        metavar="HOST:PORT",
        help="serve the API server here (default: 0.0.0.0:9443)",
    )
    hook.add_argument(
        "--listen", type=address, metavar="HOST:PORT", help="serve health and metrics here"
    )
    adopt = scheduling(
        "adopt", "show what adoption makes of manifests", "--kubeconfig --json", "built-in settings"
    )
    adopt.add_argument(
        "file", type=Path, nargs="?", metavar="FILE", help="YAML or JSON, or - for standard input"
    )
    adopt.add_argument(
        "-n", "--namespace", metavar="NAME", help="instead, say what the label would do there"
    )

    theirs = "the one that the scheduler runs with"
    get = scheduling("get", "list nodes, queues, jobs or shares", "--kubeconfig --json", theirs)
    _add_listing_options(get)
    explain = scheduling("explain", "say why a pod or a job waits", "--kubeconfig --json", theirs)
    explain.add_argument(
        "pod",
        metavar="POD",
        help="NAME or NAMESPACE/NAME; or job/NAME, vcjob/NAME or podgroup/NAME",
    )
    explain.add_argument("name", nargs="?", metavar="NAME", help="after a kind, as in `job NAME`")
    explain.add_argument("-n", "--namespace", metavar="NAME", help="its namespace")
    explain.add_argument("--all-nodes", action="store_true", help="list more than the nearest ten")
    snapshot = scheduling("snapshot", "save what the scheduler sees", "--kubeconfig", theirs)
    file(snapshot, "--out", "where to save it (default: standard output)")
    simulate = scheduling("simulate", "rerun a snapshot or a trace", "--json", "the snapshot's")
    simulate.add_argument("file", type=Path, metavar="FILE", help="a snapshot, or pods as CSV")
    file(simulate, "--nodes", "the nodes of a trace, as CSV")
    simulate.add_argument(
        "--at-once", action="store_true", help="submit all pods together, and let none end"
    )
    simulate.add_argument(
        "--usage",
        type=Path,
        metavar="DIRECTORY",
        help="run the pods as batch pods, on what each node lends beside the use in its NAME.csv",
    )
    simulate.add_argument(
        "--warm-up",
        type=float,
        metavar="DAYS",
        help="how far into the usage files the first pod comes (default: 2)",
    )
    simulate.add_argument(
        "--evict-at",
        choices=("need", "ceiling", "offer"),
        help="when agents evict: for need (the default), at the ceiling, or as the offer falls",
    )
    _add_usage_options(simulate)
    file(simulate, "--plot", "save a chart (.png, .svg or .pdf)")
    shapes = scheduling("shapes", "advise on request sizes", "--kubeconfig --json", theirs)
    shapes.add_argument(
        "file",
        type=Path,
        nargs="?",
        metavar="FILE",
        help="a snapshot or CSV (default: the cluster)",
    )
    file(shapes, "--usage", "measured CPU use by pod, as CSV or from `kubectl top pods -A`")
    for reader in (get, explain):
        file(reader, "--snapshot", "read this instead of the cluster")
    for reader in (get, explain, snapshot, shapes):
        reader.add_argument(
            "--context", metavar="NAME", help="the kubeconfig's context (default: its current one)"
        )
        reader.add_argument(
            "--scheduler-namespace",
            metavar="NAME",
            help="where the scheduler runs (default: slackwater, or else kube-system)",
        )


def main(argv: Sequence[str] | None = None) -> int:
    return run(parse(build_parser(), argv))


def parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """As in `get job -n team etl`: argparse gives up on an optional NAME at the first flag."""
    args, left = parser.parse_known_args(argv)
    if len(left) == 1 and not left[0].startswith("-") and getattr(args, "name", "") is None:
        args.name = left.pop()
    if left:
        parser.error(f"unrecognized arguments: {' '.join(left)}")
    return args


def run(args: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a pod's letters.
    try:
        status: int = import_module(args.module).run(args)
        sys.stdout.flush()
    except (InputError, RunError) as error:
        print(f"slackwater: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As under `| head`. Python would complain again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
