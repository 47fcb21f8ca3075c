from typing import Literal

from pydantic import Field

from policies.api.settings import Section


class OverSubscription(Section):
    policy: Literal["forecast", "ratio", "threshold"] = "forecast"
    resource: tuple[Literal["cpu", "memory"], ...] = ("cpu", "memory")
    """What is offered."""
    interval: int = Field(10, ge=1, le=60)
    """Seconds between samples."""
    ceiling: int = Field(80, ge=1, le=100)
    """For the policy `forecast`: the percent of the node that online use and the offer may fill."""
    risk: float = Field(1.0, ge=0.1, le=20)
    """For the policy `forecast`: the percent of hours in which CPU may pass the ceiling."""
    ratio: int = Field(60, ge=1, le=100)
    """For the policy `ratio`: the percent of idle capacity that is offered."""
    cpu_threshold: int = Field(60, ge=1, le=100)
    """For the policy `threshold`: the percent of the CPUs from which online use is taken."""
    memory_threshold: int = Field(65, ge=1, le=100)
    """For the policy `threshold`: the same for memory."""
