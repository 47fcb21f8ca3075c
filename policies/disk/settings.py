from typing import Annotated, Literal

from pydantic import Field

from policies.api.settings import Section

Rate = Annotated[int, Field(gt=0, lt=2**63)]


class LinearModel(Section):
    rbps: Rate
    rseqiops: Rate
    rrandiops: Rate
    wbps: Rate
    wseqiops: Rate
    wrandiops: Rate


class DeviceCost(Section):
    dev: str = Field(min_length=1)
    """A name below /dev, such as sdb."""
    enable: bool = True
    """False: the disk is left as it was found."""
    model: Literal["linear"]
    param: LinearModel
    """What the disk can do: bytes, and sequential and random 4 KiB requests, per second."""

    @property
    def path(self) -> str:
        return f"/dev/{self.dev.strip().removeprefix('/dev/')}"


class NodeCost(Section):
    node_name: str = ""
    """A node's name, or `global` for nodes with no entry of their own."""
    config: tuple[DeviceCost, ...] = ()
