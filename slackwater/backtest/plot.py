"""The backtest's picture: online use, and how high each policy would fill the node."""

import math
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from policies.api.actions import Lent
from slackwater.backtest.replay import WARM_UP_S, Replay
from slackwater.backtest.usage import Series, Usage

_COLOURS = {"forecast": "#e39b2d", "ratio": "#8e5ea2", "threshold": "#3a9a6b"}
_DAY_S = 86_400


def save_plot(usage: Usage, replays: Mapping[Lent, Replay], path: Path) -> None:
    figure = Figure(figsize=(11, 3.4 * len(replays)), dpi=120, layout="constrained")
    rows = figure.subplots(len(replays), 1, sharex=True, squeeze=False)[:, 0]
    days = [(time_s - usage.times_s[0]) / _DAY_S for time_s in usage.times_s]
    for axes, (resource, result) in zip(rows, replays.items(), strict=True):
        _draw(axes, days, usage.percents[resource], result)
        axes.set_title(f"{'CPU' if resource == 'cpu' else 'Memory'}, % of the node", loc="left")
    rows[-1].set_xlabel("days from the first row (the shaded one is not scored)")
    figure.savefig(path, format=path.suffix[1:].lower() or "png")


def _draw(axes: Axes, days: list[float], used: Series, result: Replay) -> None:
    online = [math.nan if percent is None else percent for percent in used]
    axes.fill_between(days, online, color="#1f6fb2", alpha=0.6, linewidth=0, label="online use")
    for name, offers in reversed(list(result.offers.items())):
        label = f"online + {name} offer"
        if score := result.scores.get(name):
            label += (
                f"\n{score.mean_offer_percent:.1f}% lent, {score.overrun_percent:.2f}% overruns"
            )
        filled = [percent + offer for percent, offer in zip(online, offers, strict=True)]
        axes.plot(days, filled, color=_COLOURS[name], linewidth=0.9, label=label)
    axes.axhline(result.ceiling, color="#333333", linestyle="--", linewidth=1, label="ceiling")
    axes.axvspan(0, min(days[-1], WARM_UP_S / _DAY_S), color="#000000", alpha=0.06, linewidth=0)
    axes.set_ylim(0, 100)
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
