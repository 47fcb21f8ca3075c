"""A Guaranteed and a Burstable service beside each kind of batch work, with the real agent."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from benchmarks import harness
from benchmarks.build_job import parallel_build
from cgroupfs.kubelet import Qos
from slackwater.demo.experiment import SERVICES, Experiment
from slackwater.demo.load import INTERMITTENT, STEADY, STREAMING, Load, Service, Work, start_service
from slackwater.demo.pods import Pod
from slackwater.demo.results import Arm, Comparison, Reading, in_turn
from slackwater.demo.scratch import ScratchNode, idlest_cpus
from slackwater.demo.worker import blocks_per_second

CLASSES: tuple[Qos, ...] = ("BestEffort", "Burstable")
KINDS = ("steady", "intermittent", "limited", "streaming", "build")
HEADINGS = (
    *("Offline pod", "Batch work", "p99 / solo, no agent", "p99 / solo", "Worse p99"),
    *("Wait, no agent", "Wait", "Batch CPU", "Of that with no agent"),
)
_BESIDE: tuple[Arm, ...] = ("unmanaged", "managed")


class Cell(NamedTuple):
    qos: Qos
    kind: str

    def experiment(self, base: Experiment, works: Mapping[str, Work]) -> Experiment:
        limit = 500 * len(base.cpus) if self.kind == "limited" else None
        pod = Pod("batch", self.qos, offline=True, limit_millicores=limit)
        return replace(base, offline=pod, work=works[self.kind])


def row(cell: Cell, comparison: Comparison) -> list[str]:
    unmanaged, managed = map(comparison.median, _BESIDE)
    ratios = {arm: [comparison.ratio(arm, name) for name in managed.services] for arm in _BESIDE}
    return [
        *cell,
        *(" / ".join(f"{ratio:.2f}" for ratio in ratios[arm]) for arm in _BESIDE),
        f"**{max(ratios['managed']):.2f}x**",
        *(_waits(reading) for reading in (unmanaged, managed)),
        f"{managed.offline_cpu_percent:.0f}%",
        f"{managed.offline_cpu_percent / unmanaged.offline_cpu_percent:.0%}",
    ]


def _waits(reading: Reading) -> str:
    return " / ".join(f"{felt.wait_percent:.0f}%" for felt in reading.services.values())


def measure(
    base: Experiment, cells: Sequence[Cell], works: Mapping[str, Work], rounds: int
) -> dict[Cell, Comparison]:
    """Rounds are the outer loop, so that a noisy minute costs each cell one round, not all."""
    found: dict[Cell, list[dict[Arm, Reading]]] = {cell: [] for cell in cells}
    for index in range(rounds):
        for place, cell in enumerate(in_turn(cells, index)):
            if place % 5 == 0:  # The services alone are the same in every cell.
                solo = base.run_arm("solo", index)
            experiment = cell.experiment(base, works)
            readings: dict[Arm, Reading] = {"solo": solo}
            for arm in in_turn(_BESIDE, index):
                readings[arm] = reading = experiment.run_arm(arm, index)
                said = f"p99 {reading.p99_ms:.2f} ms, wait {_waits(reading)}"
                print(f"round {index + 1} {' '.join(cell)} {arm}: {said}", file=sys.stderr)
            found[cell].append(readings)
    return {cell: Comparison(readings) for cell, readings in found.items()}


def main(
    description: str | None = __doc__,
    services: Sequence[Pod] = SERVICES,
    start: Callable[[ScratchNode, Pod], Service] = start_service,
    kinds: Sequence[str] = KINDS,
) -> None:
    args, cpus = _parser(description, kinds).parse_args(), idlest_cpus()
    load = Load(blocks_per_second(), seconds=args.seconds, warm_up_s=args.warm_up)
    settings, batch = harness.agent_settings(args), Pod("batch", "BestEffort", offline=True)
    base = Experiment(services, batch, STEADY, cpus, load, settings, start=start)
    cells = [Cell(*each) for each in product(args.classes, args.kinds)]
    with parallel_build(len(cpus)) as build:
        works = dict(zip(KINDS, (STEADY, INTERMITTENT, STEADY, STREAMING, build), strict=True))
        found = measure(base, cells, works, args.rounds)
    print(harness.markdown_table(HEADINGS, [row(*item) for item in found.items()]))
    solo = Comparison([each for item in found.values() for each in item.rounds]).median("solo")
    p99 = " / ".join(f"{felt.p99_ms:.2f} ms" for felt in solo.services.values())
    print(f"\nPairs are {' / '.join(solo.services)}. Alone: p99 {p99}, wait {_waits(solo)}.")
    print(f"{harness.this_machine(cpus)}. Medians of {args.rounds} rounds of {args.seconds:g} s.")


def _parser(description: str | None, kinds: Sequence[str]) -> argparse.ArgumentParser:
    parser = harness.parser_with_agent_options(description)
    parser.add_argument("--classes", nargs="+", choices=CLASSES, default=CLASSES)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=kinds)
    parser.add_argument("--rounds", type=harness.positive(int), default=7)
    parser.add_argument("--seconds", type=harness.positive(float), default=2.0, help="per arm")
    parser.add_argument("--warm-up", type=harness.positive(float), default=0.3, help="seconds")
    return parser


if __name__ == "__main__":
    harness.run(main)
