"""A real Redis in a Burstable pod, beside an offline pod, with the real agent."""

import argparse
import json
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness, pairings, redis_client
from cgroupfs.spelling import MAX_SHARES
from slackwater.demo.confined import start_agent
from slackwater.demo.errors import DemoError
from slackwater.demo.load import Load, cpu_seconds, start_workers
from slackwater.demo.pods import Pod
from slackwater.demo.results import ARMS, Arm, Comparison, Reading, in_turn, percentile
from slackwater.demo.scratch import idlest_cpus, receive, scratch_node, script
from tests.support.tools import conda_tool

PAIRINGS = ("Burstable/BestEffort", "Burstable/Burstable", "BestEffort/Burstable")
# Redis alone has a p99 near 1 ms, which one stall of a virtual CPU doubles: few rounds mislead.
ROUNDS = 15


@dataclass(frozen=True)
class Setup:
    online: Pod
    offline: Pod
    cpus: Sequence[int]
    load: Load

    def run_arm(self, arm: Arm, seed: int) -> Reading:
        pods = [self.online] if arm == "solo" else [self.online, self.offline]
        with scratch_node(pods, self.cpus) as node:
            address = node.directory / "redis.sock"
            command = [str(conda_tool("redis-server")), "--port", "0", "--unixsocket", str(address)]
            server = node.spawn(self.online.container_group, [*command, "--save", ""])
            _wait_for(address)
            hogs = start_workers(node, self.offline, 0 if arm == "solo" else 2)
            # A real client is on another machine. This one outweighs every pod instead.
            node.make("client")
            node.weigh("client", MAX_SHARES)
            client = node.spawn("client", [*script(redis_client.__file__), str(address)])
            receive(client)
            if arm == "managed":
                start_agent(node, pods, {})
            clocks = []
            for moment in self.load.begin([client], hogs, seed):
                time.sleep(max(moment - time.monotonic(), 0))
                clocks.append((time.monotonic(), cpu_seconds([server, client]), cpu_seconds(hogs)))
            latencies = json.loads(receive(client))
        wall_s, online_s, offline_s = (b - a for a, b in zip(*clocks, strict=True))
        return Reading(
            p50_ms=1000 * percentile(latencies, 50),
            p99_ms=1000 * percentile(latencies, 99),
            online_cpu_percent=100 * online_s / wall_s / len(self.cpus),
            offline_cpu_percent=100 * offline_s / wall_s / len(self.cpus),
        )


def _wait_for(address: Path) -> None:
    for _ in range(1000):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(address)) == 0:
                return
        time.sleep(0.01)
    raise DemoError("redis-server did not start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=harness.positive(int), default=ROUNDS)
    parser.add_argument("--seconds", type=harness.positive(float), default=2.0, help="per arm")
    args = parser.parse_args()
    load = Load(blocks_per_s=0, arrivals_per_s=500, warm_up_s=0.3, seconds=args.seconds)
    cpus, rows = idlest_cpus(), []
    for pairing in map(pairings.parse_pairing, PAIRINGS):
        pods = Pod("redis", pairing.online), Pod("batch", pairing.offline, offline=True)
        setup = Setup(*pods, cpus, load)
        rounds = [
            {arm: setup.run_arm(arm, n) for arm in in_turn(ARMS, n)} for n in range(args.rounds)
        ]
        rows.append(pairings.row(pairing, Comparison(rounds)))
    print(harness.markdown_table(pairings.HEADINGS, rows))
    print(f"\n{harness.this_machine(cpus)}. Medians of {args.rounds} rounds of {args.seconds:g} s.")


if __name__ == "__main__":
    harness.run(main)
