from typing import Self

from pydantic import Field, model_validator

from policies.api.settings import OnRequest, Section


class CpuSuppress(Section):
    threshold: int = Field(80, ge=1, le=100)
    """Percent of the node's CPU that online and offline work may use together."""
    interval: int = Field(1000, ge=100, le=60000)
    """Milliseconds between adjustments."""
    recover_percent: int = Field(10, ge=1, le=100)
    """The most that the offline budget grows in one adjustment, in percent of the node."""
    jitter_percent: int = Field(1, ge=0, le=100)
    """Changes below this percent of the node are not written."""
    floor_millicores: int = Field(100, ge=10)
    """The budget never falls below this: a starved task may hold a lock that others need."""


class QuotaBurst(OnRequest):
    pass


class QuotaTurbo(OnRequest):
    high_water_mark: int = Field(60, ge=0, le=100)
    """Node CPU use, in percent, from which raised quotas fall slowly."""
    alarm_water_mark: int = Field(80, ge=0, le=100)
    """Node CPU use, in percent, from which they fall fast."""
    sync_interval: int = Field(100, ge=100, le=10000)
    """Milliseconds between adjustments."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.high_water_mark >= self.alarm_water_mark:
            raise ValueError("highWaterMark must be below alarmWaterMark")
        return self
