from typing import Literal, Self

from pydantic import Field, model_validator

from policies.api.settings import Section


class Percents(Section):
    low: int = Field(20, ge=10, le=100)
    mid: int = Field(30, ge=10, le=100)
    high: int = Field(50, ge=10, le=100)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.low <= self.mid <= self.high:
            raise ValueError(f"low, mid and high ({self.low}, {self.mid}, {self.high}) must rise")
        return self


class BandwidthPercents(Percents):
    low: int = Field(10, ge=10, le=100)


class DynCache(Section):
    default_limit_mode: Literal["static", "dynamic"] = "static"
    """The group of an offline pod with no annotation: `max` if static, else `dynamic`."""
    adjust_interval: int = Field(1000, ge=10, le=10000)
    """Milliseconds between adjustments of the dynamic group."""
    perf_duration: int = Field(1000, ge=10, le=10000)
    """The fewest milliseconds over which miss rates are measured."""
    l3_percent: Percents = Field(default_factory=Percents)
    """Each group's share of the last-level cache."""
    mem_band_percent: BandwidthPercents = Field(default_factory=BandwidthPercents)
    """Each group's share of memory bandwidth."""
    mem_band_domain_mbps: int | None = Field(None, alias="memBandDomainMBps", ge=1000, le=10**7)
    """The MB/s of one cache domain that 100% stands for, on AMD and with mount option mba_MBps."""
