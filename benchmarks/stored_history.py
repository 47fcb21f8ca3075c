"""Time one of slackwater's commands against a real Prometheus that holds a made-up history."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from tests.support.prometheus import Server
from tests.support.tools import cache_dir

COSTS = ("Time", "Server's CPU", "Client's CPU", "Client's RSS")


def cached(name: str, shape: Sequence[int], generate: Callable[[Path], None]) -> Path:
    """The server's directory. It is kept, so only the first run makes it."""
    directory = Path(cache_dir(), name, "-".join(map(str, shape)))
    if not (directory / ".complete").exists():
        shutil.rmtree(directory, ignore_errors=True)
        # Apart, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(generate, directory).result()
        (directory / ".complete").touch()
    return directory


def timed(history: Path, name: str, *flags: str) -> tuple[Any, list[str]]:
    """The command's JSON, and its `COSTS`. It writes its page too."""
    with (
        Server(history) as server,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryDirectory() as directory,
    ):
        command = [sys.executable, "-m", "slackwater", name, "--prometheus", server.url, *flags]
        command += ["--json", "--out", f"{directory}/page.html"]
        started_s = time.monotonic()
        with subprocess.Popen(command, stdout=output) as client:
            _, status, usage = os.wait4(client.pid, 0)
        took_s = time.monotonic() - started_s
        if status:
            sys.exit(f"benchmark failed: the {name} did")
        output.seek(0)
        return json.load(output), [
            f"{took_s:.0f} s",
            f"{sum(psutil.Process(server.process.pid).cpu_times()[:2]):.0f} s",
            f"{usage.ru_utime + usage.ru_stime:.0f} s",
            f"{usage.ru_maxrss / 1024:.0f} MiB",
        ]
