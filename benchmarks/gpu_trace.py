"""Time `slackwater simulate` on Alibaba's 2023 GPU trace, and count the GPUs that it strands."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import markdown_table, run

GPU = "nvidia.com/gpu"
PACKING = {
    "resources": {
        f"{GPU}/*": {"type": "MostAllocated", "weight": 2},
        "cpu": {"type": "LeastAllocated", "weight": 1},
    }
}
SRA = {"sra": {"enable": True, "resources": GPU, "weight": 10}}
ARMS: tuple[tuple[str, dict[str, Any], list[str]], ...] = (
    ("Default scoring", {}, ["--at-once"]),
    ("SRA", SRA, ["--at-once"]),
    ("Packing", PACKING, ["--at-once"]),
    ("Packing and SRA", PACKING | SRA, ["--at-once"]),
    ("Packing and SRA, at the trace's own times", PACKING | SRA, []),
)
HEADINGS = ("Settings", "Pods placed", "Most GPUs in use", "GPUs stranded", "Seconds", "CPU s")


def measure(directory: Path, arguments: dict[str, Any], flags: list[str]) -> list[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        json.dump({"plugins": [{"name": "resource-strategy-fit", "arguments": arguments}]}, config)
        config.flush()
        command = [sys.executable, "-m", "slackwater", "simulate", "--json", *flags]
        command += [f"--config={config.name}", f"--nodes={directory}/openb_node_list_all_node.csv"]
        started, cpu_s = time.monotonic(), _children_cpu_s()
        done = subprocess.run(
            [*command, str(directory / "openb_pod_list_default.csv")],
            capture_output=True,
            text=True,
        )
        wall_s, cpu_s = time.monotonic() - started, _children_cpu_s() - cpu_s
    if done.returncode:
        raise OSError(done.stderr)
    report = json.loads(done.stdout)
    gpus = report["resources"][GPU]
    placed = f"{report['placed']} of {report['submitted']}"
    return [placed, str(gpus["peak"]), str(gpus["stranded"]), f"{wall_s:.1f}", f"{cpu_s:.1f}"]


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the trace's two openb_*.csv files")
    directory = parser.parse_args().directory.absolute()
    rows = [[name, *measure(directory, arguments, flags)] for name, arguments, flags in ARMS]
    print(markdown_table(HEADINGS, rows))


if __name__ == "__main__":
    run(main)
