"""Puts load on a scratch node's pods, and reads what it did to the service."""

import json
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass

from slackwater.demo import worker
from slackwater.demo.errors import DemoError
from slackwater.demo.pods import Pod
from slackwater.demo.results import Reading, percentile
from slackwater.demo.scratch import ScratchNode, receive, script, send

Workers = Sequence[subprocess.Popen[str]]


@dataclass(frozen=True)
class Load:
    """The service has one server per CPU, each with its own queue of arrivals."""

    blocks_per_s: float  # Calibrated once, so that every arm does the same work.
    work_ms: float = 1.0  # Per request, on an undisturbed CPU.
    arrivals_per_s: float = 250  # Per server.
    burst: int = 1  # Requests that arrive together.
    warm_up_s: float = 0.15
    seconds: float = 1.25

    def begin(self, servers: Workers, hogs: Workers, seed: int) -> tuple[float, float]:
        """Set the workers going. Returns when the measured time starts and ends."""
        start = time.monotonic() + 0.01
        measure_from = start + self.warm_up_s
        end = measure_from + self.seconds
        order = {
            "start": start,
            "measure_from": measure_from,
            "end": end,
            "arrivals_per_s": self.arrivals_per_s,
            "burst": self.burst,
            "blocks": max(round(self.blocks_per_s * self.work_ms / 1000), 1),
        }
        for number, server in enumerate(servers):
            send(server, json.dumps({**order, "job": "serve", "seed": f"{seed}/{number}"}))
        for hog in hogs:
            send(hog, json.dumps({**order, "job": "crunch"}))
        return measure_from, end

    def measure(self, servers: Workers, hogs: Workers, seed: int) -> Reading:
        def clocks_at(moment: float) -> tuple[float, float, float]:
            time.sleep(max(moment - time.monotonic(), 0))
            return time.monotonic(), cpu_seconds(servers), cpu_seconds(hogs)

        first, last = map(clocks_at, self.begin(servers, hogs, seed))
        wall_s, online_s, offline_s = (b - a for a, b in zip(first, last, strict=True))
        latencies = [s for process in (*servers, *hogs) for s in json.loads(receive(process))]
        if not latencies:
            raise DemoError(f"no request arrived in {self.seconds} s")
        return Reading(
            p50_ms=1000 * percentile(latencies, 50),
            p99_ms=1000 * percentile(latencies, 99),
            online_cpu_percent=100 * online_s / wall_s / len(servers),
            offline_cpu_percent=100 * offline_s / wall_s / len(servers),
        )


def start_workers(node: ScratchNode, pod: Pod, per_cpu: int = 1) -> Workers:
    """They sleep until a load gives them their orders."""
    command = script(worker.__file__)
    workers = [node.spawn(pod.container_group, command) for _ in range(per_cpu * len(node.cpus))]
    for process in workers:
        receive(process)
    return workers


def cpu_seconds(processes: Workers) -> float:
    """Exact, unlike the ticks in /proc. The ID is what clock_getcpuclockid(3) returns on Linux."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)
