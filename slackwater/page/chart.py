"""Shares of the fleet over time. Only the plot is SVG, so the labels keep their size on a phone."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from xml.etree.ElementTree import Element

from slackwater.page.elements import element
from slackwater.page.parts import Chart

_TICKS = 4
Heights = Sequence[float | None]


def chart(part: Chart) -> Element:
    plot = element(
        "svg",
        element("path", style_class="grid", d=" ".join(f"M0 {y}H100" for y in range(0, 101, 25))),
        *_shapes(part),
        viewBox="0 0 100 100",
        preserveAspectRatio="none",
        role="img",
        aria_label=f"{part.title}: {', '.join(layer.name for layer in part.layers)}",
    )
    keys = (
        element("span", layer.name, style_class=f"{layer.colour} {'' if layer.stacked else 'line'}")
        for layer in part.layers
    )
    return element(
        "figure",
        element("figcaption", element("b", part.title), *keys),
        element("div", *(element("span", f"{y}%") for y in range(100, -1, -25)), style_class="y"),
        plot,
        element("div", *(element("span", text) for text in _ticks(part.times_s)), style_class="x"),
    )


def _shapes(part: Chart) -> Iterator[Element]:
    below: Heights = [0.0] * len(part.times_s)
    for layer in part.layers:
        if layer.stacked:
            pairs = zip(below, layer.percents, strict=True)
            top = [None if low is None or more is None else low + more for low, more in pairs]
            outline = " ".join(
                f"M{_steps(top, run)} {_steps(below, run[::-1], backwards=True)}Z"
                for run in _known_runs(top)
            )
            yield element("path", style_class=layer.colour, d=outline)
            below = top
        else:
            line = " ".join(f"M{_steps(layer.percents, r)}" for r in _known_runs(layer.percents))
            yield element("path", style_class=f"{layer.colour} line", d=line)


def _known_runs(heights: Heights) -> list[list[int]]:
    runs = groupby(range(len(heights)), key=lambda index: heights[index] is not None)
    return [list(run) for known, run in runs if known]


def _steps(heights: Heights, run: Sequence[int], *, backwards: bool = False) -> str:
    """Each figure is a mean over its step, so it is drawn level: a lone one shows too."""
    return " ".join(
        f"{100 * (index + side) / len(heights):.2f},{100 - min(heights[index] or 0, 100):.1f}"
        for index in run
        for side in ((1, 0) if backwards else (0, 1))
    )


def _ticks(times_s: Sequence[float]) -> Iterator[str]:
    step_s = (times_s[-1] - times_s[0]) / max(len(times_s) - 1, 1)
    first_s, span_s = times_s[0] - step_s, step_s * len(times_s)
    form = "%d %b" if span_s >= _TICKS * 86_400 else "%a %Hh" if span_s > 86_400 else "%H:%M"
    for tick in range(_TICKS + 1):
        yield datetime.fromtimestamp(first_s + span_s * tick / _TICKS, UTC).strftime(form)
