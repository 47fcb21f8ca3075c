"""A link's count of sent bytes: the one netlink message that is read many times a second."""

import os
import socket
import struct

from pyroute2 import netlink
from pyroute2.netlink import rtnl

# nlmsghdr, then if_stats_msg: the link's index, and a bit for each attribute wanted.
_REQUEST = struct.Struct("=IHH8x4xiI")
_STATS_LINK_64 = 1
_REPLY = struct.Struct("=4xH10xi")  # The message's type, and an error's negative errno.
_TX_BYTES = struct.Struct("=16x12x4x24xQ")  # After both headers, in rtnl_link_stats64.


class LinkCounter:
    def __init__(self) -> None:
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)

    def sent_bytes(self, index: int) -> int:
        """A refusal raises OSError."""
        header = (_REQUEST.size, rtnl.RTM_GETSTATS, netlink.NLM_F_REQUEST)
        self._kernel.send(_REQUEST.pack(*header, index, _STATS_LINK_64))
        reply = self._kernel.recv(4096)
        kind, error = _REPLY.unpack_from(reply)
        if kind == netlink.NLMSG_ERROR:
            raise OSError(-error, os.strerror(-error))
        return int(_TX_BYTES.unpack_from(reply)[0])
