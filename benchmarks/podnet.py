"""Pods' network namespaces and veths, on a node that is a network namespace of this process."""

import ctypes
import ipaddress
import os
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.netnode import UPLINK
from policies.network.knobs import SHAPER
from slackwater.demo.errors import DemoError

_CLONE_NEWNET = 0x40000000
_FIRST_ADDRESS = ipaddress.ip_address("10.0.0.0")


def _unshare() -> None:
    """Move this thread, and whatever it starts from now on, to a new network namespace."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise DemoError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")


def _ip(*commands: str) -> None:
    done = subprocess.run(
        ["ip", "-batch", "-"], input="\n".join(commands), capture_output=True, text=True
    )
    if done.returncode:
        raise DemoError(f"ip: {done.stderr.strip()}")


class PodNetwork:
    """Make it in the main thread, which then has left the machine's network for good."""

    def __init__(self) -> None:
        _unshare()
        _ip(
            "link set lo up",
            f"link add {UPLINK} up type veth peer name far",
            "link set far up",
            f"address add 192.0.2.1/24 dev {UPLINK}",
            "route add default via 192.0.2.2",
        )
        self._namespaces: dict[str, int] = {}
        self._made = 0

    def plug(self, count: int) -> list[str]:
        """Make namespaces that a veth leads to. Returns their addresses."""
        numbers = range(self._made + 1, self._made + count + 1)
        self._made += count
        with ThreadPoolExecutor(2) as pool:  # Its threads end, and leave the namespaces, here.
            addresses = list(pool.map(self._plug, numbers))
        _ip(*(f"link set pod{number} up" for number in numbers))
        return addresses

    def unplug(self, addresses: Sequence[str]) -> None:
        for address in addresses:
            os.close(self._namespaces.pop(address))

    @contextmanager
    def for_one_agent(self) -> Iterator["PodNetwork"]:
        """Afterwards its pods and its shaper are gone."""
        yield self
        self.unplug(list(self._namespaces))
        _ip(f"link delete {SHAPER}")

    def _plug(self, number: int) -> str:
        address = str(_FIRST_ADDRESS + number)
        _unshare()
        self._namespaces[address] = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        _ip(
            f"link add eth0 up type veth peer name pod{number} netns {os.getpid()}",
            f"address add {address}/32 dev eth0",
        )
        return address
