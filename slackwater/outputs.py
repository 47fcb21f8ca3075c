"""Files that a command writes for the user."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from basics.errors import RunError
from basics.textfile import InputError

_MISNAMED = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A wrong name is bad usage; a full disk is a failure at run time."""
    try:
        yield
    except OSError as error:
        kind = InputError if error.errno in _MISNAMED else RunError
        raise kind(f"{path}: cannot write it: {error.strerror}") from error
