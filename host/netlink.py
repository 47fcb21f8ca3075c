"""This network namespace's links and ingress qdiscs, kept current by the kernel's notifications."""

import contextlib
import errno
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyroute2 import IPRoute, netlink
from pyroute2.netlink import rtnl
from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.netlink.rtnl.tcmsg import tcmsg

from host import rtnetlink as raw

DUMP = netlink.NLM_F_REQUEST | netlink.NLM_F_DUMP
CREATE = netlink.NLM_F_REQUEST | netlink.NLM_F_ACK | netlink.NLM_F_CREATE | netlink.NLM_F_EXCL
_IFF_UP = 1
_LINK = struct.Struct("=B3xiI4x")  # ifinfomsg: family, index, flags.
_IFLA_IFNAME, _IFLA_LINK, _IFLA_LINKINFO, _IFLA_LINK_NETNSID, _IFLA_INFO_KIND = 3, 5, 18, 37, 1
_QDISC = struct.Struct("=4xiII4x")  # tcmsg: index, handle, parent.
_TCA_KIND, _TCA_INGRESS_BLOCK = 1, 13
_ADDRESS = struct.Struct("=B3xi")  # ifaddrmsg: family, index.
_IFA_ADDRESS, _IFA_LOCAL, _IFA_TARGET_NETNSID = 1, 2, 10
_STATS = struct.Struct("=4xiI")  # if_stats_msg: index, and a bit for each attribute wanted.
_IFLA_STATS_LINK_64 = 1
_TX_BYTES = struct.Struct("=24xQ")  # Of rtnl_link_stats64.


def _with_attribute(base: Any, number: int, name: str, kind: str) -> Any:
    """A message class with one attribute that pyroute2 lacks or has with the wrong type."""
    known = base.nla_map[:number]
    gap = ((f"UNUSED_{n}", "hex") for n in range(len(known), number))
    made = type(base.__name__, (base,), {"nla_map": (*known, *gap, (name, kind))})
    made().compile_nla_table()  # Or it inherits the base's table, once that has been used.
    return made


TcMessage = _with_attribute(tcmsg, _TCA_INGRESS_BLOCK, "TCA_INGRESS_BLOCK", "uint32")


class Link(NamedTuple):
    number: int
    name: str
    kind: str
    up: bool
    peer: tuple[int, int] | None
    """Of a veth that leads to another namespace: that namespace's ID, and the index there."""


class Ingress(NamedTuple):
    kind: str
    block: int | None


@contextlib.contextmanager
def as_os_error() -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        raise OSError(error.code, str(error.args[1])) from error


class Netlink:
    def __init__(self) -> None:
        self.links: dict[str, Link] = {}
        self.ingress: dict[int, Ingress] = {}
        """By interface index: the ingress or clsact qdisc."""
        self.changes = 0
        """Counts notifications, so that others can tell when to read again."""
        self.route = IPRoute(ext_ack=True)
        self._kernel = raw.connect()
        self._names: dict[int, str] = {}
        self._news = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        self._news.bind((0, rtnl.RTMGRP_LINK | rtnl.RTMGRP_TC))
        self._synced = False

    def request(self, message: Any, kind: int, flags: int) -> list[Any]:
        message["header"].update(type=kind, flags=flags)
        return list(self.route.nlm_request_batch([message]))

    def refresh(self) -> None:
        while data := self._receive():
            self.changes += 1
            for message in raw.messages(data) if self._synced else ():
                self._note(message)
        if not self._synced:
            self.links, self.ingress, self._names = {}, {}, {}
            self.changes += 1
            for kind, size in ((raw.GETLINK, _LINK.size), (raw.GETQDISC, _QDISC.size)):
                for message in raw.dump(kind, bytes(size)):
                    self._note(message)
            self._synced = True

    def sent_bytes(self, name: str) -> int | None:
        """None: there is no such link. /proc/net/dev would count up every pod's veth for this."""
        if (link := self.links.get(name)) is None:
            return None
        reply = raw.get(self._kernel, raw.GETSTATS, _STATS.pack(link.number, 1))
        counters = raw.attributes(reply, _STATS.size)[_IFLA_STATS_LINK_64]
        return int(_TX_BYTES.unpack_from(counters)[0])

    def peer_addresses(self, link: Link) -> frozenset[str]:
        """The addresses of a veth's other end, without entering its namespace."""
        assert link.peer
        body = bytes(_ADDRESS.size) + raw.attribute(_IFA_TARGET_NETNSID, link.peer[0])
        try:
            # Without strict checks the kernel ignores which namespace is asked for.
            replies = raw.dump(raw.GETADDR, body, strict=True)
        except OSError as error:
            if error.errno != errno.EINVAL:  # What a namespace that has just gone gives.
                raise
            replies = []
        addresses = set()
        for *_, reply in replies:
            family, number = _ADDRESS.unpack_from(reply)
            if number == link.peer[1] and family in (socket.AF_INET, socket.AF_INET6):
                found = raw.attributes(reply, _ADDRESS.size)
                packed = found.get(_IFA_LOCAL) or found[_IFA_ADDRESS]
                addresses.add(socket.inet_ntop(family, packed))
        return frozenset(addresses)

    def _receive(self) -> bytes:
        while True:
            try:
                return self._news.recv(raw.MAX_BYTES)
            except BlockingIOError:
                return b""
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self._synced = False

    def _note(self, message: raw.Message) -> None:
        kind, _, body = message
        if kind in (raw.NEWLINK, raw.DELLINK):
            self._note_link(body, gone=kind == raw.DELLINK)
        elif kind in (raw.NEWQDISC, raw.DELQDISC):
            self._note_qdisc(body, gone=kind == raw.DELQDISC)

    def _note_link(self, body: bytes, *, gone: bool) -> None:
        family, number, flags = _LINK.unpack_from(body)
        if family != socket.AF_UNSPEC:  # A bridge reports on its ports too, under its own family.
            return
        old = self.links.get(self._names.pop(number, ""))
        if old and old.number == number:
            del self.links[old.name]
        if gone:
            self.ingress.pop(number, None)
        else:
            link = _link(number, flags, raw.attributes(body, _LINK.size))
            self.links[link.name], self._names[number] = link, link.name

    def _note_qdisc(self, body: bytes, *, gone: bool) -> None:
        number, handle, parent = _QDISC.unpack_from(body)
        if parent != rtnl.TC_H_INGRESS:
            return
        if gone:
            self.ingress.pop(number, None)
        elif handle:  # Without one it is the placeholder that a deletion leaves.
            found = raw.attributes(body, _QDISC.size)
            block = raw.number(found[_TCA_INGRESS_BLOCK]) if _TCA_INGRESS_BLOCK in found else None
            self.ingress[number] = Ingress(raw.text(found[_TCA_KIND]), block)


def _link(number: int, flags: int, found: dict[int, bytes]) -> Link:
    kind = raw.text(raw.attributes(found.get(_IFLA_LINKINFO, b"")).get(_IFLA_INFO_KIND, b""))
    peer = None
    if kind == "veth" and _IFLA_LINK_NETNSID in found:
        there = raw.number(found[_IFLA_LINK]) if _IFLA_LINK in found else 0
        peer = raw.number(found[_IFLA_LINK_NETNSID]), there or number
    return Link(number, raw.text(found[_IFLA_IFNAME]), kind, bool(flags & _IFF_UP), peer)
