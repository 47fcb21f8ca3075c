import json
import sys
from argparse import Namespace

from agent.config.load import load
from agent.config.model import ConfigFile
from agent.config.volcano import Import
from slackwater.outputs import warn


def run(args: Namespace) -> int:
    if args.action == "schema":
        dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        print(json.dumps(dialect | ConfigFile.model_json_schema(), indent=2))
        return 0
    if args.action == "import":
        conversion = Import(args.file, args.supported_features)
        print(json.dumps(conversion.config(), indent=2))
        for note in conversion.notes:
            print(f"note: {note}", file=sys.stderr)
        return 0
    loaded = load(args.file, args.supported_features)
    if args.node_labels is not None:
        loaded = loaded.for_node(args.node_labels)
    warn(loaded.warnings)
    settings = loaded.config.model_dump(mode="json", exclude_none=True)
    settings["agent"]["enabledFeatures"] = loaded.feature_names()
    print(json.dumps(settings, indent=2))
    return 0
