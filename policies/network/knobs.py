"""What network priority sets and measures. Rates are in bytes per second."""

from collections.abc import Mapping
from typing import NamedTuple

from cgroupfs.knobs import CgroupKnob, Knob
from cgroupfs.spelling import Spelling
from policies.api.view import Sensor

# Traffic control. A key is `INTERFACE@NAMESPACE`: see `tc_key`.
SHAPER = "slackwater0"
LOW_RATE = Knob(name="net.low", driver="tc", raise_stage=-1, lower_stage=2, keeps_original=True)
"""What all offline pods together may always send. 0: there is no shaper."""
BORROWED = Knob(name="net.borrowed", driver="tc", keeps_original=True)
"""What they may send on top of that."""
SHAPED = Knob(name="net.shaped", driver="tc", polled=False)
"""1 if what comes from this veth goes through the shaper."""

# openEuler's oncn-bwm. The node's hook makes the tables that hold the rates.
NODE_HOOK = Knob(
    name="net_qos.node", driver="bwm", raise_stage=-2, lower_stage=2, keeps_original=True
)
POD_HOOK = Knob(name="net_qos.pod", driver="bwm", blocking=True, keeps_original=True)
WATERLINE = Knob(name="net_qos_waterline", driver="bwm", raise_stage=-1)
BANDWIDTH = Knob(name="net_qos_bandwidth", driver="bwm", raise_stage=-1)
CLASS_ID = CgroupKnob(
    name="net_cls.classid",
    driver="bwm",
    controller="net_cls",
    v1=Spelling("net_cls.classid"),
    only_writes_change=False,
    keeps_original=True,
)
"""Of a cgroup and all below it, since new ones inherit it."""
OFFLINE_CLASS = 2**32 - 1


class Uplink(NamedTuple):
    name: str
    megabits: int | None
    """None: it does not tell its speed, as most virtual ones do not."""


class Sent(NamedTuple):
    """Counters of bytes."""

    uplink: int | None
    shaper: int | None


class Veth(NamedTuple):
    name: str
    foreign_qdisc: str | None


NAMESPACE = Sensor[str]("namespace")
MAY_ADMINISTER = Sensor[bool]("may_administer")
UPLINK = Sensor[Uplink]("uplink")
"""The place is the configured interface, or empty."""
SENT = Sensor[Sent]("sent")
"""The place is the uplink."""
VETHS = Sensor[Mapping[str, list[Veth]]]("veths")
"""The place is the addresses to look for, with spaces between them."""


def tc_key(interface: str, namespace: str) -> str:
    """With the namespace in it, a `restore` that runs in another one can say so."""
    return f"{interface}@{namespace}"
