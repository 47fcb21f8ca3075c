"""What a command writes besides its report: files and warnings."""

import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from basics.errors import InputError, RunError
from basics.printable import printable

NO_MATPLOTLIB = "charts need matplotlib; install the extra `plot`: pip install '.[plot]' in a clone"
_MISNAMED = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A wrong name is bad usage; a full disk is a failure at run time."""
    try:
        yield
    except OSError as error:
        kind = InputError if error.errno in _MISNAMED else RunError
        raise kind(f"{path}: cannot write it: {error.strerror}") from error


def can_plot() -> bool:
    """Without importing matplotlib, which takes a second."""
    return find_spec("matplotlib") is not None


def check_chart_name(flag: str, path: Path, *other_suffixes: str) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", *other_suffixes):
        raise InputError(f"{flag} {path}: the name must end in .png, .svg or .pdf")


def check_plot(path: Path, *other_suffixes: str) -> None:
    """Call it before the work whose result `--plot` draws."""
    check_chart_name("--plot", path, *other_suffixes)
    if not can_plot():
        raise RunError(f"--plot: {NO_MATPLOTLIB}")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
