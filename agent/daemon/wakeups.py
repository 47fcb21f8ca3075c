"""What the loop sleeps on: signals, other threads and inotify."""

import contextlib
import os
import select
import signal
from types import FrameType


class Wakeups:
    def __init__(self) -> None:
        self.stop = False
        self.reload = False
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._poll = select.poll()
        self._poll.register(self._reader, select.POLLIN)

    def catch_signals(self) -> None:
        # A signal may land on any thread; this way the loop still hears of it.
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def listen_to(self, fd: int | None) -> None:
        if fd is not None:
            self._poll.register(fd, select.POLLIN)

    def wake(self) -> None:
        """Safe from any thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def sleep(self, timeout_s: float) -> set[int]:
        """Returns the descriptors that can be read."""
        ready = {fd for fd, _ in self._poll.poll(max(timeout_s, 0) * 1000)}
        if self._reader in ready:
            os.read(self._reader, 65536)
        return ready

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGHUP:
            self.reload = True
        else:
            self.stop = True
        self.wake()
