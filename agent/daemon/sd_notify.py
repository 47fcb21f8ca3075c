"""systemd's notification protocol, as in sd_notify(3). Without systemd it does nothing."""

import contextlib
import os
import socket
import time


def notify(*lines: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        abstract = f"\0{address[1:]}" if address.startswith("@") else address
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, abstract)


def notify_reloading() -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
