"""Run every benchmark that needs no guest, and save each one's table and chart.

`day` is left out, since it alone takes half an hour.
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness
from benchmarks.charts import Chart, draw

_RATIOS = Chart(
    "p99, as a multiple of the service alone", ("Unmanaged / solo", "Managed / solo"), 1, True
)
_NEIGHBOURS = Chart("p99 of the worse service, as a multiple of its own alone", ("Worse p99",), 2)
_LINK = Chart("Mbit/s", ("Online beside offline, no agent", "With the agent", "Offline meanwhile"))


@dataclass(frozen=True)
class Benchmark:
    module: str
    title: str
    charts: tuple[Chart, ...] = ()
    data: str | None = None
    """What it reads, below the directory of public data."""


BENCHMARKS = (
    Benchmark("neighbours", "Two services beside each kind of batch work", (_NEIGHBOURS,)),
    Benchmark("redis_server", "Redis beside each kind of batch work", (_NEIGHBOURS,)),
    Benchmark("pairings", "One service, in each pairing of QoS classes", (_RATIOS,)),
    Benchmark("guard", "The guard and a latency objective"),
    Benchmark("quota", "A bursty, throttled service", (Chart("ms", ("p50", "p99")),)),
    Benchmark("reaction", "From a new cgroup to its mark", (Chart("ms", ("p50", "p99"), 1, True),)),
    Benchmark("network", "A shared link", (_LINK,)),
    Benchmark(
        "footprint",
        "The agent's cost",
        (Chart("percent of a core", ("Of a core",), 2), Chart("MiB", ("RSS",), 2)),
    ),
    Benchmark(
        "lending",
        "Lending on Google's 2011 cluster data",
        (
            Chart(
                "mean offer, percent of the node", ("forecast", "ratio", "threshold", "oracle"), 2
            ),
        ),
        "usage/google-2011.tar.gz",
    ),
    Benchmark("spending", "Spending what is lent", data="usage/google-2011.tar.gz"),
    Benchmark("gangs", "Placing a gang of 1,000 pods"),
    Benchmark("bind_rate", "Bind rate", (Chart("binds a second", ("Binds/s, first to last",)),)),
    Benchmark("scale", "The scheduler at scale"),
    Benchmark("get", "`get` on a snapshot of 5,000 nodes"),
    Benchmark("backtest", "Backtesting a fleet from Prometheus"),
    Benchmark("report", "Reporting on a fleet"),
    Benchmark("failover", "Killing the leader midway"),
    Benchmark(
        "gpu_trace", "Alibaba's 2023 GPU trace", (Chart("GPUs", ("GPUs stranded",)),), "scheduling"
    ),
)


def measure(benchmark: Benchmark, data: Path | None, out: Path) -> bool:
    command = [sys.executable, "-m", f"benchmarks.{benchmark.module}"]
    if benchmark.data and data:
        command.append(str(data / benchmark.data))
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    if done.returncode:
        return False
    (out / f"{benchmark.module}.md").write_text(done.stdout)
    try:
        if benchmark.charts:
            draw(benchmark.title, done.stdout, benchmark.charts, out / f"{benchmark.module}.png")
    except LookupError as error:
        print(f"{benchmark.module}: {error}", file=sys.stderr)
        return False
    return True


def main() -> None:
    names = [benchmark.module for benchmark in BENCHMARKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--data", type=Path, help="the public traces; see docs/benchmarks.md")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    failed = []
    for benchmark in (each for each in BENCHMARKS if each.module in args.only):
        print(f"## {benchmark.title}\n", flush=True)
        if benchmark.data and not args.data:
            print("Not run: it needs --data.\n")
        elif not measure(benchmark, args.data, args.out):
            failed.append(benchmark.module)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    harness.run(main)
