"""`kubectl slackwater`: the commands that read a cluster, with kubectl's ways."""

import sys
from collections.abc import Sequence

from slackwater.cli import build_parser, parse, run

COMMANDS = ("get", "explain", "snapshot", "shapes", "simulate")
_GLOBAL_FLAGS = ("--context", "--kubeconfig", "--namespace", "-n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser("kubectl slackwater", only=COMMANDS)
    args = parse(parser, _command_first(sys.argv[1:] if argv is None else argv))
    # Even in a pod kubectl takes a kubeconfig first, and its plugin must see the same cluster.
    args.context = getattr(args, "context", None) or ""
    return run(args)


def _command_first(words: Sequence[str]) -> list[str]:
    """kubectl takes its global flags before the command too."""
    at = 0
    while at < len(words):
        if words[at] in _GLOBAL_FLAGS:
            at += 2
        elif words[at].partition("=")[0] in _GLOBAL_FLAGS or words[at].startswith("-n"):
            at += 1
        else:
            return [words[at], *words[:at], *words[at + 1 :]]
    return list(words)
