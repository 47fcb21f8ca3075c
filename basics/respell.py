"""Bring a config as people type it to the spelling that the models expect."""

import difflib
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel


class Pairs(list[tuple[str, Any]]):
    """A JSON object with its repeated keys still there."""


def as_pairs(data: Any) -> Any:
    if isinstance(data, dict):
        return Pairs((key, as_pairs(value)) for key, value in data.items())
    return [as_pairs(item) for item in data] if isinstance(data, list) else data


def respell(data: Any, kind: Any, path: str, warnings: list[str]) -> Any:
    """Match keys and choices in any letter case, drop nulls, and warn of unknown keys.

    What does not have the expected shape is passed on, for validation to name.
    """
    kind = _bare(kind)
    if kind is object:  # Its model depends on other values, so the caller respells it.
        return data
    if isinstance(data, Pairs):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return _section(data, kind, path, warnings)
        return {key: respell(value, None, path, warnings) for key, value in data}
    if isinstance(data, list):
        item = get_args(kind)[0] if get_origin(kind) is tuple else None
        return [respell(value, item, f"{path}[{n}]", warnings) for n, value in enumerate(data)]
    if isinstance(data, str) and get_origin(kind) is Literal:
        return {str(choice).lower(): choice for choice in get_args(kind)}.get(_fold(data), data)
    return data


def key_path(location: Iterable[int | str], under: str = "") -> str:
    """The `loc` of a pydantic error as people write it, such as `queues[0].name`."""
    steps = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return (under + "".join(steps)).lstrip(".")


def _fold(text: str) -> str:
    return text.strip().lower()


def _bare(kind: Any) -> Any:
    """The type without `Annotated` and `| None`."""
    if get_origin(kind) is Annotated:
        return _bare(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return _bare(next(part for part in get_args(kind) if part is not NoneType))
    return kind


def _section(data: Pairs, model: type[BaseModel], path: str, warnings: list[str]) -> dict[str, Any]:
    fields = {_fold(field.alias or name): field for name, field in model.model_fields.items()}
    prefix = f"{path}." if path else ""
    section: dict[str, Any] = {}
    for key, value in data:
        field = fields.get(_fold(key))
        if field is None:
            if model.model_config.get("extra") == "forbid":
                section[key] = None  # For validation to refuse.
            elif key != "$schema":
                near = difflib.get_close_matches(_fold(key[:100]), fields, n=1, cutoff=0.5)
                hint = f"; did you mean {prefix}{fields[near[0]].alias}?" if near else ""
                warnings.append(f"{prefix}{ascii(key[:100])[1:-1]}: unknown key, ignored{hint}")
        elif value is not None:
            name = str(field.alias)
            if name in section:
                warnings.append(f"{prefix}{name}: given more than once; the last one counts")
            section[name] = respell(value, field.annotation, prefix + name, warnings)
    return section
