"""A real Prometheus on loopback, and history to put in it."""

import fcntl
import json
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.tools import ToolError, cache_dir

_START_S = 60
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def debian_tool(name):
    """`prometheus` or `promtool`. The package is only unpacked: installed, it starts a server."""
    if found := shutil.which(name):
        return Path(found)
    home = cache_dir() / "promtool"
    home.mkdir(parents=True, exist_ok=True)
    program = home / "usr/bin" / name
    with open(home / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            script = "apt-get update -q && apt-get download -q prometheus"
            _run(["sh", "-c", f"{script} && dpkg -x prometheus_*.deb ."], cwd=home)
    return program


def backfill(directory, series, block_hours=1458):
    """Add (metric, labels, [(time_s, value)]) to what a `Server` in `directory` will hold.

    Each series' times must rise. promtool reads all of them once for each block, whose length is
    two hours times a power of three.
    """
    data = Path(directory) / "data"
    data.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=directory) as file:
        for metric, labels, samples in series:
            pairs = ",".join(f'{k}="{v.translate(_ESCAPES)}"' for k, v in labels.items())
            name = f"{metric}{{{pairs}}}" if pairs else metric
            file.write("".join([f"{name} {value} {time_s}\n" for time_s, value in samples]))
        file.write("# EOF\n")
        file.flush()
        command = [debian_tool("promtool"), "tsdb", "create-blocks-from", "--quiet"]
        _run([*command, f"--max-block-duration={block_hours}h", "openmetrics", file.name, data])


class Server:
    """A context manager. It keeps history of any age, and leaves its blocks as they are.

    `scrape_configs` are as in Prometheus's config file. `flags` win over those given here.
    """

    def __init__(self, directory, scrape_configs=(), rule_files=(), flags=()):
        self.directory = Path(directory)
        self.log = self.directory / "prometheus.log"
        self._config = {
            "scrape_configs": list(scrape_configs),
            "rule_files": [str(path) for path in rule_files],
        }
        self._flags = [str(flag) for flag in flags]

    def __enter__(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            for _ in range(3):  # Another process may take the port first.
                if self._start():
                    return self
                if "address already in use" not in self.log.read_text():
                    break
            raise ToolError(f"Prometheus did not start:\n{self.log.read_text()[-2000:]}")
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        """What it scraped is in its write-ahead log, for the next server in this directory."""
        if process := getattr(self, "process", None):
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _start(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"http://{address}"
        config = self.directory / "prometheus.json"
        config.write_text(json.dumps(self._config))
        usual = {
            "--config.file": config,
            "--web.listen-address": address,
            "--storage.tsdb.path": self.directory / "data",
            "--storage.tsdb.retention.time": "100y",
            "--storage.tsdb.max-block-duration": "2h",
        }
        given = {flag.partition("=")[0] for flag in self._flags}
        flags = [f"{name}={value}" for name, value in usual.items() if name not in given]
        with open(self.log, "w") as log:
            command = [debian_tool("prometheus"), *flags, *self._flags]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        # The log tells, since /-/ready may be behind TLS or a password.
        deadline_s = time.monotonic() + _START_S
        while self.process.poll() is None and time.monotonic() < deadline_s:
            text = self.log.read_text()
            if "Server is ready to receive" in text and "Listening on" in text:
                return True
            time.sleep(0.02)
        return False


def _run(command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise ToolError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
