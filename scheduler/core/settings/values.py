"""The kinds of value that settings hold: durations, quantities and percentages."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator
from pydantic.alias_generators import to_camel

from kube.duration import parse_duration
from kube.quantity import parse_quantity
from scheduler.core.model.amounts import Amounts, whole


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, allow_inf_nan=False, defer_build=True, frozen=True
    )


def seconds(value: object) -> object:
    """A number of seconds, or text such as 30m, 1h30m, 14d or Slurm's 1-12:00:00."""
    if not isinstance(value, str | bool):  # Or pydantic would take `true` for 1.
        return value
    for parse in (float, parse_duration):
        with contextlib.suppress(ValueError):
            return parse(str(value))
    raise ValueError("expected a duration such as 90s, 30m or 14d")


def amounts(value: object) -> dict[str, int]:
    if not isinstance(value, dict):
        raise ValueError("expected resources and amounts, such as {cpu: 4, memory: 8Gi}")
    found = {}
    for key, text in value.items():
        name = resource_name(key)
        try:
            found[name] = whole(name, parse_quantity(text))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
        if found[name] < 0:
            raise ValueError(f"{name}: {text} is negative")
    return found


def resource_name(key: object) -> str:
    """`CPU` is `cpu`; a vendor's name keeps its letters."""
    name = str(key).strip()
    folded = name.lower()
    known = folded in ("cpu", "memory", "pods", "ephemeral-storage")
    if known or folded.startswith("kubernetes.io/batch-"):
        return folded
    if "/" not in name and not name.startswith("hugepages-") and "*" not in name:
        raise ValueError(f"{name!r} is not a resource such as cpu, memory or nvidia.com/gpu")
    return name


@dataclass(frozen=True)
class Portion:
    """Amounts, each fixed or a fraction of the parent queue's."""

    fixed: Amounts = field(default_factory=dict)
    fractions: Mapping[str, float] = field(default_factory=dict)
    of_all: float | None = None

    def resolve(self, parent: Amounts) -> dict[str, int]:
        fractions = self.fractions if self.of_all is None else dict.fromkeys(parent, self.of_all)
        return {r: round(parent.get(r, 0) * part) for r, part in fractions.items()} | {**self.fixed}


def _fraction(text: object) -> float | None:
    if not (isinstance(text, str) and text.strip().endswith("%")):
        return None
    number = text.strip()[:-1].strip()
    if not re.fullmatch(r"\d{1,3}(\.\d+)?", number) or float(number) > 100:
        raise ValueError(f"{text!r} is not a percentage from 0% to 100%")
    return float(number) / 100


def _portion(value: object) -> Portion:
    if (of_all := _fraction(value)) is not None:
        return Portion(of_all=of_all)
    if not isinstance(value, dict):
        raise ValueError("expected a percentage such as 30%, or amounts such as {cpu: 4}")
    value = value["resource"] if set(value) == {"resource"} else value  # As in a Queue object.
    if not isinstance(value, dict):
        raise ValueError("resource: expected amounts such as {cpu: 4}")
    parts = {key: _fraction(text) for key, text in value.items()}
    return Portion(
        amounts({key: value[key] for key, part in parts.items() if part is None}),
        {resource_name(key): part for key, part in parts.items() if part is not None},
    )


def _names(value: object) -> object:
    """A list, or one text with commas."""
    if isinstance(value, str):
        value = [name for name in value.split(",") if name.strip()]
    return [_name(name) for name in value] if isinstance(value, list) else value


def _name(value: object) -> object:
    if type(value) not in (str, int):
        return value
    if not (name := str(value).strip()).isprintable():
        raise ValueError(f"{name[:60]!a} has a character that does not print")
    return name


def _by_resource(value: object) -> object:
    return {resource_name(k): v for k, v in value.items()} if isinstance(value, dict) else value


Seconds = Annotated[float, BeforeValidator(seconds), Field(ge=0, le=1e10)]
Quantities = Annotated[Mapping[str, int], PlainValidator(amounts)]
Part = Annotated[Portion, PlainValidator(_portion)]
Name = Annotated[str, BeforeValidator(_name), Field(min_length=1, max_length=320)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
# Namespaces have no capitals, so a user with one would never match. QOSs go as they do in Slurm.
LowerName = Annotated[Name, AfterValidator(lambda name: name.lower())]
LowerNames = Annotated[Names, AfterValidator(lambda names: tuple(map(str.lower, names)))]
Weight = Annotated[int, Field(ge=-(2**31), le=2**31)]
Count = Annotated[int, Field(ge=0, le=2**32 - 1)]
Percent = Annotated[float, Field(gt=0, le=100)]
ByResource = BeforeValidator(_by_resource)
