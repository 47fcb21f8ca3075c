"""What a page is made of. Every string is plain text, but for `commands` in a list."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Colour = Literal["online", "batch", "lent"]


class Headline(NamedTuple):
    value: str
    label: str
    note: str = ""


class Table(NamedTuple):
    """A cell that begins with a digit is set as a number. With no rows nothing is shown."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]


class Layer(NamedTuple):
    name: str
    colour: Colour
    percents: Sequence[float | None]
    """None: not known, and left blank."""
    stacked: bool = True
    """An area on top of those before it. Otherwise a line, from the bottom."""


class Chart(NamedTuple):
    title: str
    times_s: Sequence[float]
    """The ends of even steps."""
    layers: Sequence[Layer]


class Items(NamedTuple):
    texts: Sequence[str]


Block = str | Table | Chart | Items


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


class Page(NamedTuple):
    title: str
    subtitle: str
    lead: str
    caution: str
    """Why the figures may mislead. Empty if there is no such reason."""
    headlines: Sequence[Headline]
    sections: Sequence[Section]
