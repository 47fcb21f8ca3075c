import contextlib
import sys
from argparse import Namespace
from functools import partial

from agent.accounts import handover
from agent.actions.stored import read_record
from agent.actions.withdraw import withdraw
from agent.config.load import Loaded, load
from agent.config.options import node_name
from agent.daemon import logs
from agent.engine.rebuild import rebuild_once
from agent.kernel.node import Node
from agent.observe.sources.pods import PodFile, list_pods
from agent.write import statedir
from agent.write.journal import Journal, recorded_roots
from agent.write.restore import Outcome, restore
from basics.errors import InputError
from kube.errors import ApiError


def run(args: Namespace) -> int:
    logs.keep_off_stdout()
    try:
        loaded = load(args.config)
    except InputError as error:
        raise InputError(
            f"{error}\n`restore` needs no --config if the roots are unchanged"
        ) from error
    settings = loaded.config.agent
    if args.config is None:
        settings = settings.model_copy(update=recorded_roots(args.state_dir))
    node, name = Node(settings), node_name(args.node_name)
    rebuild = partial(_rebuild, args, loaded, node, name or _recorded_node(args))
    with statedir.own_tree(node.tree.layout.primary.root):
        # First, so that no more batch work arrives on a node that is about to lose its limits.
        offer = withdraw(args.state_dir, args.kubeconfig, name)
        knobs = restore(node, args.state_dir, rebuild)
        handover.discard(args.state_dir)
    outcome = Outcome(
        knobs.restored, offer.remaining + knobs.permanent, offer.failures + knobs.failures
    )
    for message in offer.done:
        print(f"restored {message}")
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


def _recorded_node(args: Namespace) -> str:
    with contextlib.suppress(InputError):  # `withdraw` reports that.
        return record.node if (record := read_record(args.state_dir)) else ""
    return ""


def _rebuild(
    args: Namespace, loaded: Loaded, node: Node, name: str, journal: Journal
) -> str | None:
    """Returns why the journal could not be made whole, if that is so."""
    pods, why = None, "give --node-name and credentials, or --pods"
    try:
        if args.pods:
            pods = PodFile(args.pods, name).pods()
        elif name:
            pods = list_pods(args.kubeconfig, name)
    except (ApiError, InputError) as error:
        why = str(error)
    if rebuild_once(loaded, node, journal, pods, name):
        return None
    return (
        f"there is no usable journal in {args.state_dir}, and without the pods it cannot be told "
        f"what else an agent has left on them or on the Node: {why}"
    )
