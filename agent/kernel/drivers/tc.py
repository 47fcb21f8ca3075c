"""The shaper for offline traffic, in the agent's own network namespace."""

import errno
import os
from functools import cached_property
from typing import TYPE_CHECKING

from agent.kernel.drivers import BaseDriver
from cgroupfs.knobs import Target
from cgroupfs.spelling import Value
from policies.network.knobs import BORROWED, LOW_RATE, SHAPED, SHAPER

if TYPE_CHECKING:
    from host.netlink import Link, Netlink
    from host.shaper import Shaper

INCOMPLETE = "incomplete"


class Driver(BaseDriver):
    knobs = (LOW_RATE, BORROWED, SHAPED)

    @cached_property
    def namespace(self) -> str:
        return os.readlink(self.node.proc_root / "self/ns/net").strip("net:[]")

    @cached_property
    def netlink(self) -> "Netlink":
        from host.netlink import Netlink  # pyroute2 is large, and `doctor` does without it.

        return Netlink()

    @cached_property
    def shaper(self) -> "Shaper":
        from host.shaper import Shaper

        return Shaper(self.netlink, SHAPER)

    def identity(self, target: Target) -> str | None:
        if target.key.rpartition("@")[2] != self.namespace:
            raise OSError(errno.EXDEV, "it was set in another network namespace")
        if target.knob is not SHAPED:
            return ""
        self.netlink.refresh()
        link = self._link(target)
        return None if link is None else str(link.number)

    def read(self, target: Target) -> Value | None:
        if target.knob is SHAPED:
            link = self._link(target)
            return None if link is None else int(self.shaper.is_attached(link))
        rates = self.shaper.rates()
        if target.knob is BORROWED:
            return None if rates is None else rates.ceiling - rates.low
        if rates is None:
            return INCOMPLETE if self.shaper.exists() else 0
        return rates.low

    def describe(self, target: Target, value: Value) -> str:
        name = target.key.rpartition("@")[0]
        if target.knob is SHAPED:
            return f"{name}: {f'redirect to {SHAPER}' if value else 'remove the ingress qdisc'}"
        if target.knob is BORROWED:
            return f"{name}: htb ceil = rate + {value} B/s"
        return f"{name}: remove" if value in (0, INCOMPLETE) else f"{name}: htb rate {value} B/s"

    def write(self, target: Target, value: Value) -> None:
        from host.shaper import Rates

        shaper = self.shaper
        if target.knob is LOW_RATE and value in (0, INCOMPLETE):
            shaper.remove()
        elif target.knob is SHAPED and not value:
            shaper.detach(self._existing(target))
        elif target.knob is LOW_RATE:
            old = shaper.rates() or Rates(0, 0)
            shaper.set_rates(Rates(int(value), int(value) + old.ceiling - old.low))
        elif (rates := shaper.rates()) is None:
            raise OSError(errno.ENXIO, f"{SHAPER} could not be set up")
        elif target.knob is BORROWED:
            shaper.set_rates(Rates(rates.low, rates.low + int(value)))
        else:
            shaper.attach(self._existing(target))

    def remedy(self, target: Target, error: OSError) -> str:
        if error.errno in (errno.EPERM, errno.EXDEV):
            return "run in the host's network namespace with CAP_NET_ADMIN (chart: network=true)"
        if error.errno in (errno.ENOENT, errno.EOPNOTSUPP):
            return "load the modules ifb, sch_htb, sch_ingress, cls_u32 and act_mirred"
        if error.errno == errno.EEXIST:
            return "an interface or qdisc that is not ours is in the way, and is left alone"
        return ""

    def _link(self, target: Target) -> "Link | None":
        return self.netlink.links.get(target.key.rpartition("@")[0])

    def _existing(self, target: Target) -> "Link":
        link = self._link(target)
        if link is None:
            raise OSError(errno.ENODEV, "the interface is gone")
        return link
