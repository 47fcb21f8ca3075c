"""Write shell completion for the installed slackwater: completion.py DIRECTORY

Run it with the Python of slackwater's own environment, which needs the extra `completion`.
The files are named as each shell expects.
"""

import argparse
from pathlib import Path

import shtab

from slackwater.cli import build_parser

FILES = {"bash": "slackwater", "zsh": "_slackwater"}


def complete_paths(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                complete_paths(command)
        elif action.type is Path:
            vars(action)["complete"] = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE


def main(directory: Path) -> None:
    parser = build_parser()
    complete_paths(parser)
    directory.mkdir(parents=True, exist_ok=True)
    for shell, name in FILES.items():
        (directory / name).write_text(shtab.complete(parser, shell))


if __name__ == "__main__":
    usage = argparse.ArgumentParser(description=__doc__)
    usage.add_argument("directory", type=Path)
    main(usage.parse_args().directory)
