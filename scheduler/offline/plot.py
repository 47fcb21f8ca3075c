"""A simulation's picture: how full the cluster was, and who waited."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scheduler.offline.simulate import Outcome

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def save_plot(outcome: Outcome, path: Path) -> None:
    figure = Figure(figsize=(10, 6), dpi=120, layout="constrained")
    held, waiting = figure.subplots(2, 1)
    if outcome.seconds:
        _over_time(held, waiting, outcome)
    else:
        _one_moment(held, waiting, outcome)
    held.set_title("Requested by this scheduler's pods, % of what is available", loc="left")
    waiting.set_title("Pods that wait", loc="left")
    for axes in (held, waiting):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, format=path.suffix[1:].lower() or "png")


def _over_time(held: Axes, waiting: Axes, outcome: Outcome) -> None:
    samples, resources = outcome.samples, outcome.resources
    unit, seconds = next((each for each in _UNITS if outcome.seconds >= 3 * each[1]), _UNITS[-1])
    times = [(sample.at - samples[0].at) / seconds for sample in samples]
    for resource, figures in resources.items():
        percents = [100 * each.held.get(resource, 0) / figures.available for each in samples]
        held.step(times, percents, where="post", label=_plain(resource), linewidth=1.2)
    if resources:
        held.legend(frameon=False)
    waiting.step(times, [sample.waiting for sample in samples], where="post", color="#b2452f")
    waiting.set_xlabel(f"{unit} from the start")
    for axes in (held, waiting):
        axes.set_ylim(bottom=0)


def _one_moment(held: Axes, waiting: Axes, outcome: Outcome) -> None:
    resources = outcome.resources
    names = [_plain(name) for name in resources]
    used = [100 * each.peak / each.available for each in resources.values()]
    stranded = [100 * each.stranded / each.available for each in resources.values()]
    held.bar_label(
        held.barh(names, used, color="#1f6fb2"), fmt="%.1f", label_type="center", color="w"
    )
    if any(stranded):
        held.barh(names, stranded, left=used, color="#e39b2d", label="stranded")
        held.legend(frameon=False)
    held.set_xlim(0, 100)
    reasons = outcome.reasons or {"none": 0}
    waiting.bar_label(
        waiting.barh(list(reasons), list(reasons.values()), color="#b2452f"), padding=3
    )


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # Or matplotlib would read it as mathematics.
