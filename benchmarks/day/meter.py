"""Reads the kernel's counters of the node, the pods and the servers."""

import re
from pathlib import Path

from benchmarks.day.results import Counters
from cgroupfs.stats import parse_flat
from host.procstat import parse_stat
from slackwater.demo.errors import NoScratchError
from slackwater.demo.load import Workers
from slackwater.demo.pods import TIERS
from slackwater.demo.scratch import ScratchNode

_STALLED_US = re.compile(r"^(some|full) .*total=(\d+)", re.MULTILINE)


def used_us(node: ScratchNode, group: str) -> int:
    """It includes the cgroups that were once below this one."""
    return parse_flat(_unified(node, group, "cpu.stat"))["usage_usec"]


def read_counters(node: ScratchNode, service_group: str, servers: Workers) -> Counters:
    busy_ticks, all_ticks, _ = parse_stat(Path("/proc/stat").read_text())
    online_us = used_us(node, service_group)
    batch_us = used_us(node, TIERS["Guaranteed"]) - online_us
    threads = [
        path.read_text().split()
        for process in servers
        for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    ]
    if not threads:
        raise NoScratchError("this kernel has no /proc/PID/schedstat (CONFIG_SCHED_INFO)")
    stalled_us = dict(_STALLED_US.findall(_unified(node, service_group, "cpu.pressure")))
    if "full" not in stalled_us:
        raise NoScratchError("cpu.pressure has no `full` line, which came with Linux 5.13")
    return Counters(
        busy_ticks=busy_ticks,
        all_ticks=all_ticks,
        online_us=online_us,
        batch_us=batch_us,
        run_ns=sum(int(fields[0]) for fields in threads),
        wait_ns=sum(int(fields[1]) for fields in threads),
        some_us=int(stalled_us["some"]),
        full_us=int(stalled_us["full"]),
    )


def _unified(node: ScratchNode, group: str, name: str) -> str:
    return (node.roots.get("unified", node.roots["cpu"]) / group / name).read_text()
