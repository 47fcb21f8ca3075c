"""Two files in the state directory: what we have published, and the forecast's history."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from agent.actions.api_access import is_resource_name
from agent.actions.background import BackgroundTask
from agent.write import statedir
from basics.errors import InputError
from basics.textfile import parse_json, read_text
from policies.api.actions import History, Lent

OFFER_FILE, HISTORY_FILE = "offer.json", "history.json"
VERSION = 1
LIMIT_BYTES = 1 << 20


@dataclass(frozen=True)
class Record:
    """Saved before a key first reaches the Node, so that we remove our own keys and no others."""

    node: str
    namespace: str
    kubeconfig: str
    resources: tuple[str, ...]


def _read(path: Path) -> dict[str, Any]:
    data = parse_json(read_text(path, limit_bytes=LIMIT_BYTES), source=str(path), max_depth=8)
    if not isinstance(data, dict) or data.pop("version", None) != VERSION:
        raise InputError(f"{path}: not in format version {VERSION}")
    return data


def read_record(state_dir: Path) -> Record | None:
    path = state_dir / OFFER_FILE
    if not path.exists():
        return None
    match _read(path):
        case {
            "node": str(node),
            "namespace": str(namespace),
            "kubeconfig": str(kubeconfig),
            "resources": list(names),
        } if all(isinstance(name, str) and is_resource_name(name) for name in names):
            return Record(node, namespace, kubeconfig, tuple(names))
    raise InputError(f"{path}: a key is missing or has a wrong value")


def write_record(state_dir: Path, record: Record | None) -> None:
    if record is None:
        (state_dir / OFFER_FILE).unlink(missing_ok=True)
    else:
        data = json.dumps({"version": VERSION, **asdict(record)})
        statedir.replace(state_dir / OFFER_FILE, data.encode())


class HistoryFile:
    def __init__(self, state_dir: Path, *, read_only: bool) -> None:
        self.latest: Mapping[Lent, History] = {}
        self._path = state_dir / HISTORY_FILE
        self._read_only = read_only
        self._task: BackgroundTask[str] = BackgroundTask("history", None)
        self._damage = self._error = ""
        try:
            if self._path.exists():
                self.latest = self._parse(_read(self._path))
        except InputError as error:
            self._damage = f"{error}; the forecast starts afresh"

    def keep(self, history: Mapping[Lent, History]) -> None:
        """Saves once a slot."""
        self.collect()
        if self._task.busy or _slots(history).items() <= _slots(self.latest).items():
            return
        self.latest = {**self.latest, **history}
        if not self._read_only:
            self._task.start(partial(self._save, self.latest))

    def collect(self, *, wait: bool = False) -> None:
        if (error := self._task.collect(wait=wait)) is not None:
            self._error = error

    def problems(self) -> Iterator[str]:
        return filter(None, (self._damage, self._error))

    def _save(self, history: Mapping[Lent, History]) -> str:
        data = {
            resource: {"size": each.size, "lastSlot": each.last_slot, "peaks": each.peaks}
            for resource, each in history.items()
        }
        try:
            if self._damage and self._path.exists():
                statedir.set_aside(self._path)
            statedir.replace(self._path, json.dumps({"version": VERSION, **data}).encode())
        except OSError as error:
            return f"cannot save {self._path}: {error.strerror}; a restart would lose the history"
        self._damage = ""
        return ""

    def _parse(self, data: dict[str, Any]) -> dict[Lent, History]:
        history = {}
        for resource in filter(data.__contains__, get_args(Lent)):
            match data[resource]:
                case {"size": int(size), "lastSlot": int(slot), "peaks": list(peaks)} if all(
                    peak is None or (isinstance(peak, int | float) and 0 <= peak <= 100)
                    for peak in peaks
                ):
                    history[resource] = History(size, slot, tuple(peaks))
                case _:
                    raise InputError(f"{self._path}: {resource} is not a history")
        return history


def _slots(history: Mapping[Lent, History]) -> dict[Lent, int]:
    return {resource: each.last_slot for resource, each in history.items()}
