"""The few routing netlink messages that are read all the time, unpacked as in linux/rtnetlink.h.

pyroute2 makes every change. Reading through it costs a millisecond and much garbage a message.
"""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

NEWLINK, DELLINK, GETLINK, GETADDR = 16, 17, 18, 22
NEWQDISC, DELQDISC, GETQDISC, GETSTATS = 36, 37, 38, 94
_ERROR, _DONE = 2, 3
_REQUEST, _DUMP, _DUMP_INTERRUPTED = 0x1, 0x300, 0x10
_DUMP_TRIES = 5
_SOL_NETLINK, _STRICT_CHECK = 270, 12
_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_TYPE_BITS = 0x3FFF
MAX_BYTES = 65536


class Message(NamedTuple):
    kind: int
    flags: int
    body: bytes


def messages(data: bytes) -> Iterator[Message]:
    at = 0
    while at < len(data):
        length, kind, flags, *_ = _HEADER.unpack_from(data, at)
        yield Message(kind, flags, data[at + _HEADER.size : at + length])
        at += length + -length % 4


def attributes(data: bytes, at: int = 0) -> dict[int, bytes]:
    found = {}
    while at < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, at)
        found[kind & _TYPE_BITS] = data[at + _ATTRIBUTE.size : at + length]
        at += length + -length % 4
    return found


def attribute(kind: int, number: int) -> bytes:
    return struct.pack("=HHi", 8, kind, number)


def number(data: bytes) -> int:
    return int(struct.unpack_from("=i", data)[0])


def text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def connect() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)


def get(kernel: socket.socket, kind: int, body: bytes) -> bytes:
    """Ask for one object. A refusal raises OSError."""
    _send(kernel, kind, 0, body)
    return next(_replies(kernel)).body


def dump(kind: int, body: bytes, *, strict: bool = False) -> list[Message]:
    """Ask for all objects of a kind. A listing that a change has torn may lack some."""
    for _ in range(_DUMP_TRIES):
        with connect() as kernel:
            if strict:
                kernel.setsockopt(_SOL_NETLINK, _STRICT_CHECK, 1)
            _send(kernel, kind, _DUMP, body)
            found: list[Message] = []
            for message in _replies(kernel):
                if message.flags & _DUMP_INTERRUPTED:
                    break
                if message.kind == _DONE:
                    return found
                found.append(message)
    raise OSError(errno.EAGAIN, "the links change too fast to be listed")


def _send(kernel: socket.socket, kind: int, flags: int, body: bytes) -> None:
    kernel.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body)


def _replies(kernel: socket.socket) -> Iterator[Message]:
    while True:
        for message in messages(kernel.recv(MAX_BYTES)):
            if message.kind in (_ERROR, _DONE) and (code := -number(message.body)) > 0:
                raise OSError(code, os.strerror(code))
            yield message
