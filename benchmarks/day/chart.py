"""The day's picture: each arm's CPU use, and below that the service's p99 and wait."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import LogLocator

from benchmarks.day.results import ARMS, Arm, Figures, Run
from slackwater.demo.chart import INK, OFFLINE, ONLINE

REST, EVICTION = "#c9c9c9", "#c62828"
COLOURS: dict[Arm, str] = {"alone": "#888888", "ordinary": "#8e44ad", "slackwater": "#1a9674"}


def save_chart(runs: Sequence[Run], caption: str, path: Path) -> None:
    figure = Figure(figsize=(11, 1.9 * len(runs) + 4.6), dpi=110, layout="constrained")
    *stacks, p99, wait = figure.subplots(len(runs) + 2, sharex=True)
    for axes, run in zip(stacks, runs, strict=True):
        windows = run.windows()
        edges = [_hour(run, at_s) for at_s in (0, *(each.to_s for each in windows))]
        _draw_cpu(axes, run, windows, edges)
        for lines, values in (
            (p99, [each.p99_ms for each in windows]),
            (wait, [each.wait_percent for each in windows]),
        ):
            heights = [float("nan") if each is None else each for each in values]
            lines.stairs(
                heights, edges, baseline=None, color=COLOURS[run.arm], label=ARMS[run.arm], lw=1.6
            )
    for axes, title, unit in (
        (p99, "Online p99", "ms"),
        (wait, "Online wait for a CPU", "% of its CPU time"),
    ):
        axes.set_title(title, loc="left")
        axes.set(ylabel=unit, yscale="log")  # One stalled window must not flatten the others.
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.set_axisbelow(True)
        axes.grid(axis="y", color="#eeeeee")
    wait.set(xlabel="Hour of the day", xlim=(0, 24), xticks=range(0, 25, 3))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    figure.supxlabel(caption, fontsize=9, color="#666666", parse_math=False)
    figure.savefig(path)


def _hour(run: Run, at_s: float) -> float:
    return 24 * at_s / run.samples[-1].at_s


def _draw_cpu(axes: Axes, run: Run, windows: Sequence[Figures], edges: Sequence[float]) -> None:
    # Each layer is drawn from zero, behind the one below it.
    for label, colour, tops in (
        ("the rest", REST, [each.node_percent for each in windows]),
        ("batch", OFFLINE, [each.online_percent + each.batch_percent for each in windows]),
        ("online", ONLINE, [each.online_percent for each in windows]),
    ):
        if label != "batch" or run.arm != "alone":
            axes.stairs(tops, edges, fill=True, color=colour, label=label)
    if run.arm == "slackwater":
        hours = [_hour(run, each.at_s) for each in run.samples]
        offers = [(each.offer_millicores or 0) / run.cpus / 10 for each in run.samples]
        halo = [withStroke(linewidth=3, foreground="white")]
        axes.step(hours, offers, INK, where="post", label="batch-cpu offer", path_effects=halo)
    if marks := [_hour(run, each.at_s) for each in run.evictions]:
        axes.plot(marks, [105] * len(marks), "v", color=EVICTION, label="eviction", clip_on=False)
    title = f"{ARMS[run.arm]}: node CPU {run.whole().node_percent:.0f}%"
    if run.arm != "alone":
        title += f", {run.finished} jobs finished, {len(run.evictions)} evicted"
    axes.set_title(title, loc="left")
    axes.set(ylabel="% of the node", ylim=(0, 110), yticks=range(0, 101, 25))
