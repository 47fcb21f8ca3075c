"""What all config sections share."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from policies.api.actions import Lent

# Evicting down to just under a threshold would have the next wobble evict again.
RELIEF_MARGIN_PERCENT = 2


class Section(BaseModel):
    """Keys are camelCase in the file. Nothing is coerced or clamped: 60.0 and "60" are errors."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
        frozen=True,
        strict=True,
    )


class OnRequest(Section):
    namespaces: tuple[str, ...] | None = None
    """The namespaces whose pods may ask for it. Absent: all."""


class Threshold(Section):
    def evicts_at(self, resource: Lent, annotations: Mapping[str, str]) -> int | None:
        """The node's use, in percent and with batch work's, from which this feature evicts."""
        raise NotImplementedError
