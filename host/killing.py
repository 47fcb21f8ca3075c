"""SIGKILL that frees memory at once.

A process frees its memory as it exits, in its own CPU time, and offline work on a busy node gets
next to none. From Linux 5.15 another process can do that for it, but only until the victim has
begun to exit, for which one turn on a CPU is enough. So a victim is stopped, and each of its
largest processes gets a thread that kills and releases it with nothing in between.
"""

import contextlib
import heapq
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from threading import Thread

from host import threads

_PROCESS_MRELEASE = 448  # On every machine that has it.
MAX_RELEASED = 64  # Processes of one victim. Each takes a file descriptor for a moment.
MAX_THREADS = 8  # The caller waits for each to start, and then shares its CPU time with them.


def kill(pids: Sequence[int], kill_cgroups: Callable[[], bool]) -> None:
    """`kill_cgroups` tells whether it has reached them all. Raises OSError if one lives on."""
    largest = heapq.nlargest(MAX_RELEASED, pids, key=_resident_pages)
    try:
        # Or a parent could see its child die, and exit as if the job had succeeded.
        if not _send(pids, signal.SIGSTOP):
            for pid in largest[:MAX_THREADS]:
                _start_release([pid])
            del largest[:MAX_THREADS]
    finally:
        whole, refusal = kill_cgroups(), _send(pids, signal.SIGKILL)
    if refusal and not whole:
        raise refusal
    _start_release(largest)


def _resident_pages(pid: int) -> int:
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1])
    return 0


def _send(pids: Iterable[int], number: signal.Signals) -> OSError | None:
    """To all that it can. Gives the last refusal."""
    refusal = None
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            continue
        except OSError as error:
            refusal = error
    return refusal


def _start_release(pids: Iterable[int]) -> None:
    """Where it fails, a process is left to free its own memory."""
    handles = []
    for pid in pids:
        with contextlib.suppress(OSError):
            handles.append(os.pidfd_open(pid))
    try:
        if handles:
            Thread(target=_release, args=(handles,), name="release").start()
    except RuntimeError:  # There is no memory for a thread.
        for handle in handles:
            os.close(handle)


def _release(handles: Iterable[int]) -> None:
    for handle in handles:
        with contextlib.suppress(OSError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        threads.syscall(_PROCESS_MRELEASE, handle, 0)
        os.close(handle)
