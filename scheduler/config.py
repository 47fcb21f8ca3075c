"""Read and check the scheduler's config."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from basics.respell import Pairs, as_pairs, respell
from basics.textfile import InputError, parse_json, read_text
from basics.yamltext import parse_yaml
from scheduler.core.settings import checks
from scheduler.core.settings.schema import Settings

LIMIT_BYTES = 512 << 10  # It is published in a ConfigMap, beside the usage.
MAX_MESSAGES = 50


@dataclass(frozen=True)
class Config:
    settings: Settings
    data: dict[str, Any]  # As given, for `parse` to read again.
    warnings: tuple[str, ...] = ()


def load(path: Path | None) -> Config:
    if path is None:
        return parse({}, "the built-in settings")
    text, source = read_text(path, limit_bytes=LIMIT_BYTES), str(path)
    if path.suffix.lower() == ".json":
        parse_json(text, source=source, max_depth=32)
        return parse(json.loads(text, object_pairs_hook=Pairs), source)
    documents = parse_yaml(text, source=source)
    if len(documents) > 1:
        raise InputError(f"{source}: expected one YAML document, found {len(documents)}")
    for root in yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        _refuse_repeats(root, source)
    return parse(documents[0] if documents else {}, source)


def parse(given: Any, source: str) -> Config:
    """An unknown key is an error, since a ceiling with a typing mistake would be no ceiling."""
    if not isinstance(given, dict | Pairs):
        raise InputError(f"{source}: the top level must be a map, such as {{}}")
    try:
        if isinstance(given, dict):
            given = as_pairs(json.loads(json.dumps(given)))  # YAML has keys that are not text.
    except TypeError as error:
        raise InputError(f"{source}: it holds a value that JSON cannot: {error}") from error
    faults: list[str] = []
    data = respell(given, Settings, "", faults)
    faults = refusals(faults)
    if "tiers" in dict(given):
        faults.append("tiers: list the plugins under the top-level key `plugins`")
    try:
        settings = Settings.model_validate(data)
    except ValidationError as error:
        faults += describe(error)
    else:
        faults += checks.errors(settings)
    if faults:
        raise InputError("\n".join(f"{source}: {fault}" for fault in faults[:MAX_MESSAGES]))
    return Config(settings, data, tuple(f"{source}: {each}" for each in checks.warnings(settings)))


def refusals(warnings: list[str]) -> list[str]:
    """What `respell` only warns of, worded as errors."""
    return [each.replace(", ignored", "").partition("; the last one")[0] for each in warnings]


def describe(error: ValidationError) -> list[str]:
    lines = []
    for fault in error.errors():
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        text = fault["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
        if fault["type"] not in ("value_error", "missing"):
            text = f"{text[0].lower()}{text[1:]} (found {fault['input']!r:.60})"
        lines.append(f"{key.lstrip('.')}: {text}")
    return lines


def _refuse_repeats(node: yaml.Node | None, source: str) -> None:
    """PyYAML would keep the last of two `queues:` without a word."""
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                line = key.start_mark.line + 1
                raise InputError(f"{source}: line {line}: {key.value} is given more than once")
            seen.add(str(key.value))
            _refuse_repeats(value, source)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeats(item, source)
