from argparse import Namespace
from pathlib import Path

from slackwater import render
from slackwater.page.document import page_path, save
from slackwater.prometheus.access import connect, period_of
from slackwater.prometheus.promql import Selector
from slackwater.report.advice import advice
from slackwater.report.caveats import caveats, coverage_percent
from slackwater.report.history import read_history
from slackwater.report.story import tell
from slackwater.report.summary import summarise

PAGE = Path("slackwater-report.html")


def run(args: Namespace) -> int:
    out = page_path(args.out, PAGE, as_json=args.json)
    selector, period = Selector.parse(args.selector), period_of(args)
    history = read_history(connect(args), selector, period)
    summary = summarise(history, args.cpu_price, args.memory_price)
    summary["coveragePercent"] = coverage_percent(history)
    summary |= {"advice": advice(summary), "warnings": list(caveats(history))}
    page = tell(history, summary, args.currency)
    if out:
        save(page, out)
    lines = [
        page.subtitle,
        "",
        *render.columns([tuple(each) for each in page.headlines]),
        *render.section("What to change next", summary["advice"]),
        *render.section("Warnings", summary["warnings"]),
        "",
        f"The page is in {out}.",
    ]
    render.show_report(summary, lines, as_json=args.json)
    return 0
