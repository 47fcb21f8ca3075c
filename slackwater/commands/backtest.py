from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from agent.config.load import load
from basics.errors import InputError
from policies.api.actions import Lent
from policies.lending.formulas import bounds
from slackwater import render
from slackwater.backtest.replay import Replay, policy_figures, replay
from slackwater.backtest.usage import HEADER, Usage, read_usage
from slackwater.outputs import check_plot, writing
from slackwater.prometheus.flags import add_prometheus_flags


def run(args: Namespace) -> int:
    _check_form(args)
    _check_outputs(args)
    loaded = load(args.config)
    settings = loaded.config.over_subscription
    features = {f.name: loaded.config.section(f.section) for f in loaded.features}
    limits = {each: bounds(each, settings.ceiling, features, {}) for each in get_args(Lent)}
    if args.prometheus is not None:
        from slackwater.backtest.command import backtest_fleet  # A file needs no numpy or urllib3.

        backtest_fleet(args, settings, limits)
        return 0
    usage = read_usage(args.file, args.date_order, args.unit)
    replays = {
        resource: replay(usage.times_s, used, resource, settings, *limits[resource])
        for resource, used in usage.percents.items()
    }
    if args.out:
        with writing(args.out):
            args.out.write_text("".join(_offer_rows(usage, replays, settings.policy)))
    if args.plot:
        from slackwater.backtest.plot import save_plot  # matplotlib takes a second to import.

        with writing(args.plot):
            save_plot(usage, replays, args.plot)
    report = _report(usage, replays, settings.policy)
    render.show_report(report, _lines(report), as_json=args.json)
    return 0


def _check_form(args: Namespace) -> None:
    if (args.file is None) == (args.prometheus is None):
        raise InputError(f"give USAGE.csv or --prometheus URL{', not both' if args.file else ''}")
    if args.file:
        flags = ArgumentParser()
        add_prometheus_flags(flags, since=args.default_since, required=False)
        foreign, form = vars(flags.parse_args([])), "--prometheus"
    else:
        foreign, form = dict.fromkeys(("plot", "date_order", "unit")), "a usage file"
    for name, default in foreign.items():
        if getattr(args, name) != default:
            raise InputError(f"--{name.replace('_', '-')} goes only with {form}")


def _check_outputs(args: Namespace) -> None:
    if args.plot:
        check_plot(args.plot, "")  # Without a suffix it is a PNG.
    taken = [path for path in (args.file, args.config) if path]
    for flag, path in (("--out", args.out), ("--plot", args.plot)):
        if path:
            if any(_is_same(path, other) for other in taken):
                raise InputError(f"{flag} {path} would overwrite another file of this command")
            taken.append(path)


def _is_same(one: Path, other: Path) -> bool:
    try:
        return (one.is_file() and one.samefile(other)) or one.absolute() == other.absolute()
    except OSError:
        return False


def _offer_rows(usage: Usage, replays: Mapping[Lent, Replay], policy: str) -> Iterator[str]:
    yield f"{HEADER}\n"
    cpu, memory = replays["cpu"].offers[policy], replays["memory"].offers[policy]
    for row, time_s in enumerate(usage.times_s):
        stamp = f"{time_s:.3f}".rstrip("0").removesuffix(".")
        yield f"{stamp},{cpu[row]:.2f},{memory[row]:.2f}\n"


def _report(usage: Usage, replays: Mapping[Lent, Replay], policy: str) -> dict[str, Any]:
    return {
        "rows": len(usage.times_s),
        "days": round((usage.times_s[-1] - usage.times_s[0]) / 86_400, 2),
        "policy": policy,
        "resources": {
            resource: {"ceilingPercent": result.ceiling, **policy_figures(result.scores)}
            for resource, result in replays.items()
        },
        "warnings": list(_warnings(usage)),
    }


def _warnings(usage: Usage) -> Iterator[str]:
    for resource, used in usage.percents.items():
        if missing := used.count(None):
            yield f"{missing} rows have no {resource} figure, and offer none of it"


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['rows']} rows over {report['days']:g} days."
    for resource, result in report["resources"].items():
        rows = [
            (
                f"{name} (in use)" if name == report["policy"] else name,
                f"{score['meanOfferPercent']:9.1f}%",
                f"{score['overrunPercent']:7.2f}%",
            )
            for name, score in result["policies"].items()
        ]
        yield from render.section(
            f"{'CPU' if resource == 'cpu' else 'Memory'}: ceiling {result['ceilingPercent']}%, "
            f"{result['scoredSteps']} steps scored",
            render.columns([("policy", "mean offer", "overruns"), *rows])
            if rows
            else ["Scoring needs over 25 hours of figures, at most an hour apart."],
        )
    yield ""
    yield "An overrun is a step whose offer, plus the next hour's online peak, passes the ceiling."
    yield "The first day is a warm-up. The oracle knows the future."
    yield from render.section("Warnings", report["warnings"])
