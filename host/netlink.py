"""This network namespace's links and ingress qdiscs, kept current by the kernel's notifications.

Asking through pyroute2 costs about a millisecond an object, which a fast loop cannot afford.
"""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyroute2 import IPRoute, netlink
from pyroute2.netlink import rtnl
from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.netlink.rtnl.ifaddrmsg import ifaddrmsg
from pyroute2.netlink.rtnl.marshal import MarshalRtnl
from pyroute2.netlink.rtnl.tcmsg import tcmsg

DUMP = netlink.NLM_F_REQUEST | netlink.NLM_F_DUMP
CREATE = netlink.NLM_F_REQUEST | netlink.NLM_F_ACK | netlink.NLM_F_CREATE | netlink.NLM_F_EXCL
_IFF_UP = 1
# RTM_GETSTATS for IFLA_STATS_LINK_64: a header and an if_stats_msg, as in linux/if_link.h.
_RTM_GETSTATS, _LINK_64 = 94, 1
_STATS_REQUEST = struct.Struct("=IHHII4xII")
_STATS_REPLY = struct.Struct("=4xH10xi12x24xQ")  # The type, an error if it is one, and tx_bytes.


def _with_attribute(base: Any, number: int, name: str, kind: str) -> Any:
    """A message class with one attribute that pyroute2 lacks or has with the wrong type."""
    known = base.nla_map[:number]
    gap = ((f"UNUSED_{n}", "hex") for n in range(len(known), number))
    made = type(base.__name__, (base,), {"nla_map": (*known, *gap, (name, kind))})
    made().compile_nla_table()  # Or it inherits the base's table, once that has been used.
    return made


TcMessage = _with_attribute(tcmsg, 13, "TCA_INGRESS_BLOCK", "uint32")
_AddressMessage = _with_attribute(ifaddrmsg, 10, "IFA_TARGET_NETNSID", "int32")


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
        # Without strict checks the kernel ignores which namespace's addresses are asked for.
        self._strict = IPRoute(ext_ack=True, strict_check=True)
        self._marshal = MarshalRtnl()
        for marshal in (self._marshal, self.route.marshal):
            marshal.msg_map |= {rtnl.RTM_NEWQDISC: TcMessage, rtnl.RTM_DELQDISC: TcMessage}
        self._news = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        self._news.bind((0, rtnl.RTMGRP_LINK | rtnl.RTMGRP_TC))
        self._stats = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        self._synced = False

    def request(self, message: Any, kind: int, flags: int, *, strict: bool = False) -> list[Any]:
        message["header"].update(type=kind, flags=flags)
        return list((self._strict if strict else self.route).nlm_request_batch([message]))

    def refresh(self) -> None:
        while data := self._receive():
            self.changes += 1
            for message in self._marshal.parse(data) if self._synced else ():
                self._note(message)
        if not self._synced:
            self.links, self.ingress = {}, {}
            self.changes += 1
            with as_os_error():
                for message in (*self.route.get_links(), *self.route.get_qdiscs()):
                    self._note(message)
            self._synced = True

    def sent_bytes(self, name: str) -> int | None:
        """None: there is no such link. /proc/net/dev would count up every pod's veth for this."""
        if (link := self.links.get(name)) is None:
            return None
        header = (_STATS_REQUEST.size, _RTM_GETSTATS, netlink.NLM_F_REQUEST, 0, 0)
        self._stats.send(_STATS_REQUEST.pack(*header, link.number, _LINK_64))
        reply = self._stats.recv(4096)  # The kernel has answered before `send` returns.
        kind, error, sent = _STATS_REPLY.unpack_from(reply.ljust(_STATS_REPLY.size))
        if kind != netlink.NLMSG_ERROR:
            return int(sent)
        if -error != errno.ENODEV:
            raise OSError(-error, os.strerror(-error))
        return None

    def peer_addresses(self, link: Link) -> frozenset[str]:
        """The addresses of a veth's other end, without entering its namespace."""
        assert link.peer
        message = _AddressMessage()
        message["attrs"] = [("IFA_TARGET_NETNSID", link.peer[0])]
        try:
            with as_os_error():
                found = self.request(message, rtnl.RTM_GETADDR, DUMP, strict=True)
        except OSError as error:
            if error.errno != errno.EINVAL:  # What a namespace that has just gone gives.
                raise
            found = []
        return frozenset(
            each.get("IFA_LOCAL") or each.get("IFA_ADDRESS")
            for each in found
            if each.get("index") == link.peer[1]
        )

    def _receive(self) -> bytes:
        while True:
            try:
                return self._news.recv(65536)
            except BlockingIOError:
                return b""
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self._synced = False

    def _note(self, message: Any) -> None:
        kind, number = message["header"]["type"], message.get("index")
        # A bridge reports on its ports with these types too, under its own family.
        if kind in (rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK) and message["family"] == socket.AF_UNSPEC:
            self.links = {name: old for name, old in self.links.items() if old.number != number}
            if kind == rtnl.RTM_DELLINK:
                self.ingress.pop(number, None)
            else:
                link = _link(message)
                self.links[link.name] = link
        elif kind == rtnl.RTM_NEWQDISC and message["parent"] == rtnl.TC_H_INGRESS:
            block = message.get("TCA_INGRESS_BLOCK")
            if message["handle"]:  # Without one it is the placeholder that a deletion leaves.
                self.ingress[number] = Ingress(message.get("TCA_KIND"), block)
        elif kind == rtnl.RTM_DELQDISC and message["parent"] == rtnl.TC_H_INGRESS:
            self.ingress.pop(number, None)


def _link(message: Any) -> Link:
    kind = message.get(("IFLA_LINKINFO", "IFLA_INFO_KIND")) or ""
    namespace, peer = message.get("IFLA_LINK_NETNSID"), None
    if kind == "veth" and namespace is not None:
        peer = namespace, message.get("IFLA_LINK") or message["index"]
    up = bool(message["flags"] & _IFF_UP)
    return Link(message["index"], message.get("IFLA_IFNAME"), kind, up, peer)
