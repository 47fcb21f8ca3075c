"""The dashboard's queries, as Grafana would send them with all agents chosen."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MONITORING = Path(__file__).parents[2] / "packaging/chart/files/monitoring"


class Query(NamedTuple):
    panel: str
    text: str
    instant: bool


def queries(range_s: int, scrape_s: int) -> Iterator[Query]:
    variables = {
        "$instance": ".+",
        "$__range": f"{range_s}s",
        "$__rate_interval": f"{4 * scrape_s}s",
    }
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", ()):
            text = target["expr"]
            for name, value in variables.items():
                text = text.replace(name, value)
            yield Query(panel["title"], text, target.get("instant", False))
