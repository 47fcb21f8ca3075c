"""A real Prometheus scrapes the day, and `slackwater report` is held to the cgroups' counters."""

import json
import math
import shutil
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import numpy as np

from agent.accounts.book import ZEROS
from benchmarks.day import dashboard
from benchmarks.day.kubelet import Kubelet
from benchmarks.day.manifests import NODE
from benchmarks.day.meter import used_us
from benchmarks.day.programs import Programs
from benchmarks.day.results import Run
from benchmarks.day.upsets import Upsets
from benchmarks.harness import markdown_table
from slackwater.demo.errors import DemoError
from slackwater.demo.pods import TIERS
from slackwater.demo.scratch import ScratchNode
from slackwater.prometheus.client import Prometheus
from tests.support.prometheus import Server

PRICES = ("--cpu-price=0.035", "--memory-price=0.0045")
SCRAPES, LONGEST_SCRAPE_S = 40, 15


class Audit:
    """Make it once the agent runs. It leaves audit.md, audit.json and report.html in `out`."""

    def __init__(
        self,
        stack: ExitStack,
        programs: Programs,
        kubelet: Kubelet,
        config: dict[str, Any],
        seconds: int,
    ) -> None:
        self._programs, self._kubelet, self._out = programs, kubelet, programs.out
        self._node: ScratchNode = programs.node
        self.upsets = Upsets(programs, kubelet, config, self._list_targets)
        self._scrape_s = min(max(seconds // SCRAPES, 1), LONGEST_SCRAPE_S)
        home, self._pods = self._out / "prometheus", 0
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        self._targets = (home / "targets.json").absolute()
        self._list_targets(True)
        scrape = {
            "job_name": "slackwater",
            "scrape_interval": f"{self._scrape_s}s",
            "file_sd_configs": [{"files": [str(self._targets)]}],
        }
        self._server = stack.enter_context(
            Server(home, [scrape], [dashboard.MONITORING / "alerts.yaml"])
        )
        programs.adopt("Prometheus", self._server.process.pid, self._server.log)
        self._client = Prometheus(self._server.url, {}, ssl.create_default_context())
        self._scraped_since(time.time())
        self._start_s = math.floor(time.time())

    def close(self, run: Run, began_s: float) -> None:
        """`began_s`: when the day began, since the epoch."""
        self._kubelet.stop_jobs()
        self._scraped_since(time.time() + 5)  # A drain is booked a little after its pod's end.
        end_s = math.floor(time.time())
        whole = self._report(self._start_s, end_s, "--out", str(self._out / "report.html"))
        # Both ends of this one fall between two scrapes, with batch work running.
        seconds = run.samples[-1].at_s
        edges = [round(began_s + share * seconds) for share in (0.05, 0.95)]
        times_s = [began_s + sample.at_s for sample in run.samples]
        first_us, last_us = np.interp(edges, times_s, [s.counters.batch_us for s in run.samples])
        rows = [
            ("CPU seconds", used_us(self._node, TIERS["BestEffort"]) / 1e6, _used_s(whole)),
            (
                "CPU seconds, in the middle nine tenths of the day",
                float(last_us - first_us) / 1e6,
                _used_s(self._report(edges[0], edges[1])),
            ),
            *self._losses(run, whole["losses"]),
        ]
        empty = self._empty_panels(end_s)
        found = {
            "figures": {name: {"run": real, "report": said} for name, real, said in rows},
            "emptyPanels": empty,
            "report": whole,
        }
        (self._out / "audit.json").write_text(json.dumps(found, indent=2))
        (self._out / "audit.md").write_text(self._markdown(rows, empty))

    def _list_targets(self, as_new_pod: bool) -> None:
        self._pods += as_new_pod
        agent = {"job": "slackwater-agent", "instance": NODE, "pod": f"agent-{self._pods}"}
        targets = [
            {"targets": [self._programs.agent_address()], "labels": agent | {"node": NODE}},
            {"targets": [self._programs.scheduler_address], "labels": {"job": "scheduler"}},
        ]
        draft = self._targets.with_suffix(".new")
        draft.write_text(json.dumps(targets))
        draft.replace(self._targets)

    def _scraped_since(self, time_s: float) -> None:
        """Several times, since a new series of losses shows 0 at first."""

        def is_so() -> bool:
            time.sleep(0.2)
            found = self._client.at("slackwater_accounted_seconds_total[5m]", time.time())
            return any(sum(at_s > time_s for at_s, _ in each.samples) > ZEROS for each in found)

        self._programs.wait_for(is_so, "Prometheus to scrape the agent")

    def _report(self, start_s: int, end_s: int, *flags: str) -> Any:
        command = [sys.executable, "-m", "slackwater", "report", "--json", *PRICES, *flags]
        command += [f"--prometheus={self._server.url}", f"--since={end_s - start_s}s"]
        command += [f"--until={datetime.fromtimestamp(end_s, UTC).isoformat()}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise DemoError(done.stderr)
        return json.loads(done.stdout)

    def _losses(self, run: Run, said: dict[str, Any]) -> Iterator[tuple[str, float, float]]:
        for cause, whose in (("evicted", "the agent's"), ("disrupted", "other")):
            real = [
                each.cpu_s
                for each in run.evictions
                if (cause == "evicted") == self._programs.agent_evicted(each.name)
            ]
            yield f"{whose.capitalize()} evictions", len(real), said[cause]["count"]
            yield (
                f"CPU seconds lost to {whose} evictions",
                sum(real),
                3600 * said[cause]["coreHours"],
            )

    def _empty_panels(self, end_s: int) -> list[str]:
        def has_data(query: dashboard.Query) -> bool:
            start_s = end_s if query.instant else self._start_s
            answer = self._client.over(query.text, start_s, end_s, self._scrape_s)
            return any(series.samples for series in answer)

        asked = dashboard.queries(end_s - self._start_s, self._scrape_s)
        return [query.panel for query in asked if not has_data(query)]

    def _markdown(self, rows: Sequence[tuple[str, float, float]], empty: list[str]) -> str:
        cells = [
            (name, f"{real:.5g}", f"{said:.5g}", f"{100 * (said / real - 1):z.2f}%" if real else "")
            for name, real, said in rows
        ]
        table = markdown_table(("", "The run", "The report", "Difference"), cells)
        asked = len(list(dashboard.queries(0, 0)))
        return (
            f"{table}\n\nScraped every {self._scrape_s} s. Of the dashboard's {asked} queries, "
            f"these gave no data: {', '.join(empty) or 'none'}.\n"
        )


def _used_s(report: dict[str, Any]) -> float:
    return float(3600 * report["coreHours"]["used"])
