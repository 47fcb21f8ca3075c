"""One process of the online service, run as a script.

It prints `ready` and reads one JSON order. It then serves at the order's first rate until a second
line gives the time at which the day starts. After the day a third asks for the latencies.
"""

import json
import math
import random
import select
import sys
import time
from collections.abc import Iterator, Sequence

from slackwater.demo.worker import compute, sleep_until


def arrivals(rates_per_s: Sequence[float], seconds: float, seed: str) -> Iterator[float]:
    """Poisson arrivals, whose rate changes in equal steps. Seconds from the start."""
    chance, step_s = random.Random(seed), seconds / len(rates_per_s)
    for step, rate_per_s in enumerate(rates_per_s):
        due_s = step * step_s  # The process has no memory, so it may begin anew at each step.
        while (due_s := due_s + chance.expovariate(rate_per_s)) < (step + 1) * step_s:
            yield due_s


def warm_up(rate_per_s: float, blocks: int) -> None:
    due_s = time.monotonic()
    while not select.select([sys.stdin], [], [], max(due_s - time.monotonic(), 0))[0]:
        compute(blocks)
        due_s += random.expovariate(rate_per_s)


def main() -> None:
    print("ready", flush=True)
    order = json.loads(input())
    rates_per_s, seconds, blocks = order["rates_per_s"], order["seconds"], order["blocks"]
    print("serving", flush=True)
    warm_up(rates_per_s[0], blocks)
    start_s = float(input())
    latencies_s: list[list[float]] = [[] for _ in range(math.ceil(seconds))]
    for due_s in arrivals(rates_per_s, seconds, order["seed"]):
        sleep_until(start_s + due_s)
        compute(blocks)
        latencies_s[int(due_s)].append(time.monotonic() - start_s - due_s)
    print("done", flush=True)
    input()  # Printing takes CPU time, which must not fall into the last reading.
    print(json.dumps(latencies_s), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
