"""Notice that a file has changed, also when a ConfigMap update swaps a link above it."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from inotify_simple import INotify, flags


class FileStamp:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = self._take()

    def changed(self) -> bool:
        """Since the last call. A pipe is read once, and so never changes."""
        before, self._stamp = self._stamp, self._take()
        return before != self._stamp

    def _take(self) -> tuple[int, ...] | None:
        if not self._path.is_file():
            return None
        try:
            stat = os.stat(self._path)
        except OSError:
            return None
        return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def doorbell(paths: Iterable[Path]) -> INotify | None:
    """Readable when one of these files may have changed. Polling covers what it misses."""
    try:
        inotify = INotify()
    except OSError:
        return None
    for directory in {parent for path in paths for parent in (path.parent, path.resolve().parent)}:
        with contextlib.suppress(OSError):
            inotify.add_watch(directory, flags.CLOSE_WRITE | flags.MOVED_TO)
    return inotify
