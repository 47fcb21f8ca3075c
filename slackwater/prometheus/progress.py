"""How far a long read has come, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

Item = TypeVar("Item")
LINE_S = 5


def with_progress(items: Sequence[Item], what: str) -> Iterator[Item]:
    """A bar on a terminal. A log gets a line now and then."""
    if sys.stderr.isatty():
        yield from track(items, escape(what), console=Console(stderr=True), transient=True)
        return
    said_s = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said_s >= LINE_S:
            said_s = time.monotonic()
            print(f"{what}: {100 * done // len(items)}%", file=sys.stderr, flush=True)
        yield item
