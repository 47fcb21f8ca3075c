import sys
from argparse import Namespace

from agent.actions.withdraw import withdraw
from agent.config.load import load
from agent.config.options import node_name
from agent.daemon import logs
from agent.kernel.node import Node
from agent.write.journal import recorded_roots
from agent.write.restore import Outcome, restore
from basics.errors import InputError


def run(args: Namespace) -> int:
    logs.keep_off_stdout()
    try:
        settings = load(args.config).config.agent
    except InputError as error:
        raise InputError(
            f"{error}\n`restore` needs no --config if the roots are unchanged"
        ) from error
    if not (args.state_dir.exists() or args.node_name):
        print(f"Nothing to restore: there is no state directory {args.state_dir}.")
        return 0
    if args.config is None:
        settings = settings.model_copy(update=recorded_roots(args.state_dir))
    # First, so that no more batch work arrives on a node that is about to lose its limits.
    offer = withdraw(args.state_dir, args.kubeconfig, node_name(args.node_name))
    for message in offer.done:
        print(f"restored {message}")
    knobs = restore(Node(settings), args.state_dir)
    outcome = Outcome(
        knobs.restored, offer.remaining + knobs.permanent, offer.failures + knobs.failures
    )
    for change in outcome.restored:
        print(f"restored {change.target}: {change.command}")
    for message in outcome.permanent:
        print(f"not restored: {message}")
    for message in outcome.failures:
        print(f"slackwater: {message}", file=sys.stderr)
    print(
        f"{len(outcome.restored) + len(offer.done)} restored, "
        f"{len(outcome.permanent)} beyond undoing, {len(outcome.failures)} failed."
    )
    return 1 if outcome.failures else 0
