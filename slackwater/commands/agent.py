from argparse import Namespace

from agent.actions.api_access import batch_names
from agent.config.options import Options, node_name
from agent.daemon import startup
from slackwater import __version__
from slackwater.cli import LISTEN, address


def run(args: Namespace) -> int:
    startup.run(
        Options(
            version=__version__,
            config=args.config,
            supported_features=args.supported_features,
            node_name=node_name(args.node_name),
            kubeconfig=args.kubeconfig,
            pods=args.pods,
            state_dir=args.state_dir,
            listen=args.listen or address(LISTEN),
            once=args.once,
            dry_run=args.dry_run,
            batch_names=batch_names(
                args.extend_resource_cpu_name, args.extend_resource_memory_name
            ),
        )
    )
    return 0
