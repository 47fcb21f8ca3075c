"""The flags of the commands that read Prometheus. Like `cli`, this imports nothing heavy."""

import argparse
import math
from pathlib import Path


def price(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a price such as 0.035")
    return value


def add_prometheus_flags(parser: argparse.ArgumentParser, *, since: str, required: bool) -> None:
    add = parser.add_argument_group("Prometheus").add_argument
    add("--prometheus", metavar="URL", required=required, help="such as http://localhost:9090")
    add("--since", metavar="DURATION", help=f"how far back, such as 36h (default: {since})")
    parser.set_defaults(default_since=since)
    add("--until", metavar="TIME", help="where to end, such as 2026-03-01T00:00Z (default: now)")
    add("--selector", metavar="MATCHERS", help='read only such series, as in cluster="east"')
    for flag, text in (
        ("--token-file", "holds a bearer token"),
        ("--password-file", "holds the password of --user"),
        ("--ca-file", "the authorities to trust (default: the system's)"),
        ("--cert-file", "a client certificate"),
        ("--key-file", "its key, if that is not in the same file"),
    ):
        add(flag, type=Path, metavar="FILE", help=text)
    add("--user", metavar="NAME", help="for basic authentication")
    add(
        "--header",
        action="append",
        default=[],
        metavar="NAME:VALUE",
        help="send this too, such as X-Scope-OrgID:team; may be repeated",
    )
    add("--insecure-skip-tls-verify", action="store_true", help="trust any server certificate")

    add = parser.add_argument_group("prices").add_argument
    add("--cpu-price", type=price, metavar="N", help="of a core for an hour")
    add("--memory-price", type=price, metavar="N", help="of a GiB for an hour")
    add("--currency", default="$", metavar="TEXT", help="shown with money (default: $)")
