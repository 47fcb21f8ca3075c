"""`slackwater backtest --prometheus`."""

import gc
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from basics.errors import InputError, RunError
from policies.api.actions import Lent
from policies.lending.settings import OverSubscription
from slackwater import render
from slackwater.backtest.fleet import Lending, replay_fleet
from slackwater.backtest.page import fleet_page
from slackwater.backtest.summary import Prices, lines, summarise
from slackwater.page.document import page_path, save
from slackwater.prometheus.access import connect, period_of
from slackwater.prometheus.promql import Selector

DEFAULT_PAGE = Path("slackwater-backtest.html")
_SHORTEST_S = 2 * 3600  # Targets are told apart by their counters in two different hours.


def backtest_fleet(
    args: Namespace, settings: OverSubscription, bounds: Mapping[Lent, tuple[int, int]]
) -> None:
    out = page_path(args.out, DEFAULT_PAGE, as_json=args.json)
    period, selector = period_of(args), Selector.parse(args.selector)
    if period.seconds < _SHORTEST_S:
        raise InputError(
            f"--since {args.since}: a backtest needs at least 2h, and is best with 10d"
        )
    with _rare_collections():
        fleet = replay_fleet(connect(args), selector, period, Lending(settings, bounds))
    prices = Prices({"cpu": args.cpu_price, "memory": args.memory_price}, args.currency)
    summary = summarise(fleet, prices)
    render.show_report(summary, lines(summary), as_json=args.json)
    if out:
        save(fleet_page(fleet, summary), out)
        if not args.json:
            render.show(["", f"The page is in {out}."])
    if fleet.failure:
        raise RunError(f"the result is partial: {fleet.failure}")


@contextmanager
def _rare_collections() -> Iterator[None]:
    """An answer is many small lists with no cycle. Looking for one costs more than parsing it."""
    usual = gc.get_threshold()
    gc.set_threshold(2_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
