from typing import Literal, Self

from pydantic import Field, model_validator

from policies.settings.base import Section
from policies.settings.network import Net


class Preemption(Section):
    resource: tuple[Literal["cpu", "memory", "net"], ...] = Field(("cpu", "memory"), min_length=1)
    """The resources in which online work goes first."""
    raise_online_best_effort: bool = True
    """Raise the CPU weight of online BestEffort pods while offline ones share their tier."""
    net: Net | None = None
    """Rates for the resource `net`."""

    @model_validator(mode="after")
    def _net_has_rates(self) -> Self:
        if "net" in self.resource and self.net is None:
            raise ValueError("the resource net needs net.waterline, bandwidthLow and bandwidthHigh")
        return self
