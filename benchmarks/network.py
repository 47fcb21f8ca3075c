"""What an online TCP flow keeps of a link that offline flows fill, with and without the agent.

Needs root, iproute2, nftables and util-linux. All traffic stays in network namespaces of its own.
"""

import argparse
import json
import platform
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import psutil

from benchmarks.harness import markdown_table, positive, run
from benchmarks.netnode import PLANES, NetNode, net_node
from slackwater.demo.errors import DemoError

SETTLE_S = 2.0
OFFLINE_FLOWS = 8
MIXED = ("veth", "clsact", "tcx-redirect", "macvlan")
COLUMNS = {  # Whether the agent runs, the phase, and 0 for online or 1 for offline.
    "Online alone, no agent": ("no", "online alone", 0),
    "Online beside offline, no agent": ("no", "both", 0),
    "Its first second, no agent": ("no", "both, first second", 0),
    "With the agent": ("yes", "both", 0),
    "Its first second": ("yes", "both, first second", 0),
    "Offline meanwhile": ("yes", "both", 1),
    "Offline alone, with the agent": ("yes", "offline alone", 1),
}
HEADINGS = ("Pods", *COLUMNS, "Agent's share of a core")


def phases(
    node: NetNode, senders: Sequence[str], seconds: float
) -> Iterator[tuple[str, tuple[float, float]]]:
    def settled() -> tuple[float, float]:
        time.sleep(SETTLE_S)
        return node.megabits(seconds)

    with node.sending("web", "online", 1):
        yield "online alone", settled()
    with node.sending_from(senders, "offline", OFFLINE_FLOWS // len(senders)):
        yield "offline alone", settled()
        with node.sending("web", "online", 1):
            yield "both, first second", node.megabits(1)
            yield "both", settled()


def await_shaper(node: NetNode, agent: subprocess.Popen[str], logged: int) -> None:
    deadline_s = time.monotonic() + 60
    while "knob_written" not in node.log()[logged:]:
        if agent.poll() is not None or time.monotonic() > deadline_s:
            raise DemoError(f"the agent shaped nothing:\n{node.log()}")
        time.sleep(0.1)


def measure(plane: str, args: argparse.Namespace) -> list[str]:
    """One row of the table."""
    samples = defaultdict(list)
    agent_percent, logged = [], 0
    planes = MIXED if plane == "mixed" else (plane,)
    senders = [f"batch{number}" for number in range(len(planes))]
    with net_node(args.link, bridged=args.bridge) as node:
        node.add_pod("web", offline=False, plane=planes[0])
        for pod, each in zip(senders, planes, strict=True):
            node.add_pod(pod, offline=True, plane=each)
        for number in range(args.idle_pods):
            node.add_pod(f"idle{number}", offline=bool(number % 2), plane=planes[0])
        for _ in range(args.rounds):
            for phase, rates in phases(node, senders, args.seconds):
                samples["no", phase].append(rates)
            agent = node.start_agent(args.net)
            await_shaper(node, agent, logged)
            time.sleep(1)
            process = psutil.Process(agent.pid)
            process.cpu_percent()
            for phase, rates in phases(node, senders, args.seconds):
                samples["yes", phase].append(rates)
            agent_percent.append(process.cpu_percent())
            agent.terminate()
            agent.wait()
            logged = len(node.log())
            restore = node.slackwater("restore", *node.configure(args.net))
            subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
    medians = {
        key: [statistics.median(column) for column in zip(*rows, strict=True)]
        for key, rows in samples.items()
    }
    solo = medians["no", "online alone"][0]
    chosen = [medians[agent, phase][column] for agent, phase, column in COLUMNS.values()]
    cells = [f"{rate:.0f} ({rate / solo:.2%})" for rate in chosen]
    return [plane, *cells, f"{statistics.median(agent_percent):.1f}%"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--link", type=positive(int), default=1000, help="Mbit/s")
    parser.add_argument("--net", type=json.loads, default={}, help="preemption.net, as JSON")
    parser.add_argument("--seconds", type=positive(float), default=3, help="of each measurement")
    parser.add_argument("--rounds", type=positive(int), default=3)
    parser.add_argument("--bridge", action="store_true", help="bridge the pods, not route them")
    parser.add_argument("--idle-pods", type=int, default=0, help="every other one is offline")
    every = [*PLANES, "mixed"]
    parser.add_argument("--planes", nargs="+", choices=every, default=every, help="of the pods")
    args = parser.parse_args()
    rows = [measure(plane, args) for plane in args.planes]
    print(f"Linux {platform.release()}, a link of {args.link} Mbit/s, {json.dumps(args.net)}")
    print("Payload in Mbit/s, and as a share of the online flow alone without the agent\n")
    print(markdown_table(HEADINGS, rows))


if __name__ == "__main__":
    run(main)
