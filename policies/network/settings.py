from typing import Self

from pydantic import Field, model_validator

from policies.api.settings import Section

MAX_RATE_MB = 9999 * 1024


class Net(Section):
    """Rates in MiB/s as Rubik has them, or else in percent of the link as Volcano has them."""

    waterline: int | None = Field(None, ge=20, le=MAX_RATE_MB)
    """Online traffic, in MiB/s, above which offline work gets only the low rate."""
    bandwidth_low: int | None = Field(None, ge=1, le=MAX_RATE_MB)
    """What offline work may always send, in MiB/s."""
    bandwidth_high: int | None = Field(None, ge=1, le=MAX_RATE_MB)
    """The most that offline work may send, in MiB/s."""
    waterline_percent: int | None = Field(None, ge=1, le=1000)
    """The waterline in percent of the link's rate. Absent: 80."""
    low_percent: int | None = Field(None, ge=1, le=1000)
    """The low rate in percent of the link's rate. Absent: 10."""
    high_percent: int | None = Field(None, ge=1, le=1000)
    """The high rate in percent of the link's rate. Absent: 40."""
    interface: str | None = Field(None, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+-]{0,14}$")
    """The link that online and offline work share. Absent: that of the default route."""

    @property
    def mebibytes(self) -> tuple[int, int, int] | None:
        """Waterline, low and high. None: the rates are percentages."""
        if self.waterline and self.bandwidth_low and self.bandwidth_high:
            return self.waterline, self.bandwidth_low, self.bandwidth_high
        return None

    @property
    def percents(self) -> tuple[int, int, int]:
        return self.waterline_percent or 80, self.low_percent or 10, self.high_percent or 40

    @model_validator(mode="after")
    def _one_ordered_form(self) -> Self:
        if not (self.waterline or self.bandwidth_low or self.bandwidth_high):
            _, low, high = self.percents
            if low > high:
                raise ValueError(f"lowPercent ({low}) must not exceed highPercent ({high})")
        elif self.waterline_percent or self.low_percent or self.high_percent:
            raise ValueError("give the rates either in MiB/s or in percent, not both")
        elif self.mebibytes is None:
            raise ValueError("waterline, bandwidthLow and bandwidthHigh go together")
        elif self.mebibytes[1] >= self.mebibytes[2]:
            raise ValueError("bandwidthLow must be below bandwidthHigh")
        return self


class NetSection(Section):
    """Its part of the section `preemption`."""

    net: Net | None = None
    """Rates for the resource `net`."""
