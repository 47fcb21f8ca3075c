"""What quotaTurbo and quotaBurst do for a bursty, throttled service, with the real agent."""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from benchmarks import harness
from slackwater.demo.confined import start_agent
from slackwater.demo.errors import DemoError
from slackwater.demo.load import STEADY, Load, start_batch, start_service, start_workers
from slackwater.demo.pods import Pod
from slackwater.demo.results import Reading, in_turn
from slackwater.demo.scratch import ScratchNode, idlest_cpus, scratch_node
from slackwater.demo.worker import blocks_per_second

SERVICE = Pod("service", "Burstable", millicores=200, limit_millicores=200)
ANNOTATIONS = {
    "neither": {},
    "quotaTurbo": {"volcano.sh/quota-turbo": "true"},
    "quotaBurst": {"volcano.sh/enable-quota-burst": "true"},
}
# At 98 a full node is barely past the mark, where the fast fall alone would take longest.
ALARM_MARKS = (80, 98)
RISE_S = 3
GIVE_UP_S = 10
HEADINGS = ("Feature", "p50", "p99", "p99 cut by")


def latency(feature: str, cpus: Sequence[int], load: Load, seed: int) -> Reading:
    pod = replace(SERVICE, annotations=ANNOTATIONS[feature])
    with scratch_node([pod], cpus) as node:
        service = start_service(node, pod)
        if pod.annotations:
            start_agent(node, [pod], {"agent": {"enabledFeatures": [feature]}})
        if feature != "quotaTurbo":  # Only it has anything to learn.
            load = replace(load, warm_up_s=0.5)
        return load.measure(node, [service], None, seed)


def latency_table(cpus: Sequence[int], load: Load, rounds: int) -> str:
    readings: dict[str, list[Reading]] = {feature: [] for feature in ANNOTATIONS}
    for index in range(rounds):
        for feature in in_turn(list(ANNOTATIONS), index):
            readings[feature].append(reading := latency(feature, cpus, load, index))
            print(f"round {index + 1} {feature}: p99 {reading.p99_ms:.1f} ms", file=sys.stderr)
    p99 = {name: median(each.p99_ms for each in found) for name, found in readings.items()}
    rows = [
        [
            feature,
            f"{median(each.p50_ms for each in found):.1f} ms",
            f"{p99[feature]:.1f} ms",
            f"{1 - p99[feature] / p99['neither']:.0%}",
        ]
        for feature, found in readings.items()
    ]
    return harness.markdown_table(HEADINGS, rows)


def quotas_us(node: ScratchNode, pod: Pod) -> list[int]:
    groups = (pod.group, pod.container_group)
    return [int(node.files(group).read(node.quota_file).split()[0]) for group in groups]


def fall_back(load: Load, alarm_mark: int, seed: int) -> tuple[float, float]:
    """The raised quota over its spec, and the seconds from a full node until it is back."""
    pod = replace(SERVICE, annotations=ANNOTATIONS["quotaTurbo"])
    neighbour = Pod("neighbour", "Burstable")
    settings = {
        "agent": {"enabledFeatures": ["quotaTurbo"]},
        "quotaTurbo": {"alarmWaterMark": alarm_mark},
    }
    # The mark is a share of the whole node, so this needs every CPU.
    with scratch_node([pod, neighbour], sorted(os.sched_getaffinity(0))) as node:
        spec_us = quotas_us(node, pod)
        servers, hogs = start_workers(node, pod)[:2], start_batch(node, neighbour, STEADY)
        start_agent(node, [pod, neighbour], settings)
        replace(load, seconds=3 * GIVE_UP_S).begin(servers, None, seed)
        time.sleep(min(load.warm_up_s, RISE_S))
        deadline = time.monotonic() + GIVE_UP_S
        while (raised_us := quotas_us(node, pod))[1] == spec_us[1]:
            pause(deadline, "quotaTurbo raised no quota; is the machine quiet?")
        began = time.monotonic()
        replace(load, seconds=GIVE_UP_S).begin([], hogs, seed)
        while quotas_us(node, pod) != spec_us:
            pause(began + GIVE_UP_S, f"the quota was still raised after {GIVE_UP_S} s")
        return raised_us[1] / spec_us[1], time.monotonic() - began


def pause(deadline: float, failure: str) -> None:
    if time.monotonic() > deadline:
        raise DemoError(failure)
    time.sleep(0.005)


def fall_back_table(load: Load, rounds: int) -> str:
    rows = []
    for mark in ALARM_MARKS:
        raised, seconds = zip(*(fall_back(load, mark, seed) for seed in range(rounds)), strict=True)
        times = (f"{pick:.2f} s" for pick in (median(seconds), max(seconds)))
        rows.append([f"{mark}%", f"{median(raised):.2f}x", *times])
    headings = ("Alarm mark", "Quota before / spec", "Back at the spec, median", "Slowest")
    return harness.markdown_table(headings, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=harness.positive(int), default=3)
    parser.add_argument("--seconds", type=harness.positive(float), default=8, help="per arm")
    parser.add_argument(
        "--warm-up", type=harness.positive(float), default=20, help="seconds for quotaTurbo to rise"
    )
    args = parser.parse_args()

    cpus = idlest_cpus()
    # Two servers use half of the limit on average, and now and then more than all of it.
    load = Load(
        blocks_per_second(),
        work_ms=1,
        arrivals_per_s=10,
        burst=5,
        warm_up_s=args.warm_up,
        seconds=args.seconds,
    )
    print(latency_table(cpus, load, args.rounds), end="\n\n", flush=True)
    print(fall_back_table(load, args.rounds))
    where = harness.this_machine(cpus)
    print(f"\n{where}. Medians of {args.rounds} rounds of {args.seconds:g} s.")


if __name__ == "__main__":
    harness.run(main)
