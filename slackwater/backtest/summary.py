"""A fleet's backtest as the object that `--json` prints, and as a few lines for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from policies.api.actions import Lent
from policies.lending.outlook import SLOT_S
from slackwater import render
from slackwater.backtest.findings import NAMES, findings
from slackwater.backtest.fleet import SLOT_H, UNITS, Account, Fleet, NodeResult, weighted_scores
from slackwater.backtest.replay import policy_figures
from slackwater.page.wording import UNKNOWN, counted, duration, money, number, percent
from slackwater.prometheus.access import Period

Summary = Mapping[str, Any]
HOURS: dict[Lent, str] = {"cpu": "core-hours", "memory": "GiB-hours"}
TITLES: dict[Lent, str] = {"cpu": "CPU", "memory": "Memory"}
_MONTH_S = 30 * 86_400


class Prices(NamedTuple):
    hourly: Mapping[Lent, float | None]
    currency: str


def summarise(fleet: Fleet, prices: Prices) -> Summary:
    seconds, policy = len(fleet.covered) * SLOT_S, fleet.lending.settings.policy
    resources = {each: _resource(fleet, each, prices.hourly[each]) for each in UNITS}
    priced = [each["worth"] for each in resources.values() if each["worth"] is not None]
    return {
        "version": 1,
        **Period(fleet.start_s(fleet.covered.start), fleet.start_s(fleet.covered.stop)).as_json(),
        "seconds": seconds,
        "complete": not fleet.failure,
        "nodeCount": len(fleet.measured),
        "policy": policy,
        "currency": prices.currency,
        "worth": round(sum(priced), 2) if priced else None,
        "worthPer30Days": round(sum(priced) * _MONTH_S / seconds, 2) if priced else None,
        "resources": resources,
        "findings": [
            {"kind": x.kind, "serious": x.serious, "text": x.sentence, "nodes": list(x.nodes)}
            for x in findings(fleet)
        ],
        "nodes": [_node(x, policy) for x in sorted(fleet.measured, key=lambda x: x.node.name)],
    }


def _resource(fleet: Fleet, resource: Lent, price: float | None) -> dict[str, Any]:
    accounts = [each.accounts[resource] for each in fleet.results if resource in each.accounts]
    amounts = _amounts(accounts, fleet.lending.settings.policy)
    offered_h = amounts["offeredHours"]
    return {
        "lent": resource in fleet.lending.settings.resource,
        "ceilingPercent": fleet.lending.bounds[resource][0],
        **amounts,
        "price": price,
        "worth": None if price is None or offered_h is None else round(price * offered_h, 2),
        **policy_figures(weighted_scores(accounts)),
    }


def _node(result: NodeResult, policy: str) -> dict[str, Any]:
    figures: dict[str, Any] = dict.fromkeys(UNITS)
    for resource, account in result.accounts.items():
        figures[resource] = {
            "size": round(account.capacity_h / (account.slots * SLOT_H), 2),
            "measuredSeconds": account.slots * SLOT_S,
            **_amounts([account], policy),
        }
    return {"name": result.node.name, **figures}


def _amounts(accounts: Sequence[Account], policy: str) -> dict[str, float | None]:
    capacity_h = sum(each.capacity_h for each in accounts)
    offered_h = sum(each.offered_h for each in accounts)
    score = weighted_scores(accounts).get(policy)
    amounts = {
        "capacityHours": capacity_h,
        "offeredHours": offered_h,
        "usedPercent": 100 * sum(each.used_h for each in accounts) / (capacity_h or 1),
        "offeredPercent": 100 * offered_h / (capacity_h or 1),
        "overrunPercent": score.overrun_percent if score else None,
    }
    return {k: round(v, 2) if accounts and v is not None else None for k, v in amounts.items()}


def filled_percent(figures: Summary) -> float | None:
    """The utilisation if batch work spent the whole offer."""
    used = figures["usedPercent"]
    return None if used is None else float(used + figures["offeredPercent"])


def overruns(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}%"


def priced(summary: Summary) -> str:
    """Says so if the worth is of one resource only."""
    names = [NAMES[k] for k, each in summary["resources"].items() if each["worth"] is not None]
    return f" for the {names[0]} alone" if len(names) == 1 else ""


def lines(summary: Summary) -> Iterator[str]:
    yield (
        f"{counted(summary['nodeCount'], 'node')} over {duration(summary['seconds'])}, "
        f"with the policy {summary['policy']}."
    )
    yield ""
    rows = [
        (
            TITLES[resource],
            percent(each["usedPercent"]),
            percent(filled_percent(each)),
            f"{number(each['offeredHours'])} {HOURS[resource]}",
            overruns(each["overrunPercent"]),
        )
        for resource, each in summary["resources"].items()
    ]
    yield from render.columns([("", "used", "with the offer", "on offer", "overruns"), *rows])
    yield ""
    if summary["worth"] is not None:
        worth, monthly = (
            money(summary[k], summary["currency"]) for k in ("worth", "worthPer30Days")
        )
        yield f"The offer is worth {worth}{priced(summary)}, or {monthly} in 30 days."
    yield "This is an offer, not use: it saves only what batch work takes up."
    yield from render.section("About the data", (each["text"] for each in summary["findings"]))
