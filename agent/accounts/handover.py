"""What a stopping agent leaves for the next, so that the accounts run on through a restart.

It holds what no scrape has seen, and the last readings, but no total: Prometheus would take a total
that came back a little lower for a counter that had been run up anew. It is used once.
"""

import contextlib
import time
from pathlib import Path
from typing import Literal

import structlog
from pydantic import BaseModel, ConfigDict, ValidationError

from agent.accounts.book import Entry
from agent.accounts.cpu_time import Reading
from agent.accounts.tabs import Tab
from agent.write import statedir
from basics.errors import InputError
from basics.textfile import read_text
from policies.readings.usage import NodeCpu

log = structlog.get_logger()

FILE = "accounts.json"
LONGEST_S = 600  # After a longer stop too much has come and gone to tell whose the time was.
LIMIT_BYTES = 4 << 20


class Handover(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    version: Literal[1] = 1
    time: float
    unshown: list[Entry]
    node: NodeCpu | None
    readings: dict[str, Reading]
    tabs: dict[str, Tab]

    @property
    def age_s(self) -> float:
        return time.time() - self.time


def leave(state_dir: Path, handover: Handover) -> None:
    try:
        statedir.replace(state_dir / FILE, handover.model_dump_json().encode())
    except (OSError, ValueError) as error:
        log.warning("accounts_not_handed_over", path=str(state_dir / FILE), error=str(error))


def take(state_dir: Path) -> Handover | None:
    path = state_dir / FILE
    if not path.exists():
        return None
    try:
        handover = Handover.model_validate_json(read_text(path, limit_bytes=LIMIT_BYTES))
        path.unlink()  # If it stayed, the next agent would count it again.
    except (OSError, InputError, ValidationError) as error:
        log.warning("accounts_start_afresh", path=str(path), error=str(error)[:200])
        discard(state_dir)
        return None
    return handover if 0 <= handover.age_s <= LONGEST_S else None


def discard(state_dir: Path) -> None:
    with contextlib.suppress(OSError):
        (state_dir / FILE).unlink()
