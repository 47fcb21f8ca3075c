"""The report's figures, as `--json` prints them. None is unknown. No I/O."""

from collections.abc import Iterator
from typing import Any, get_args

from agent.accounts import catalogue
from agent.accounts.catalogue import Account
from agent.accounts.tabs import Cause
from slackwater.report.history import History, worst_services
from slackwater.report.tally import Tally

Summary = dict[str, Any]

HOUR_S, GIB = 3600, 1 << 30
JOBS = 3
_NAMESPACE = "workload_namespace"


def summarise(history: History, cpu_price: float | None, memory_price: float | None) -> Summary:
    tallies = history.accounts
    cpu = _resource(
        HOUR_S,
        *(tallies[catalogue.CPU_CAPACITY], tallies[catalogue.CPU_BUSY]),
        *(tallies[catalogue.CPU_LENT], tallies[catalogue.CPU_REQUESTED]),
        tallies[catalogue.CPU_USED],
    )
    cpu["lost"] = _scaled(tallies[catalogue.CPU_LOST].total(), HOUR_S)
    # What is lost may have been used before the period.
    cpu["won"] = _less(cpu["used"], cpu["lost"])
    memory = _resource(
        HOUR_S * GIB,
        *(tallies[catalogue.MEMORY_CAPACITY], tallies[catalogue.MEMORY_BUSY]),
        *(tallies[catalogue.MEMORY_LENT], tallies[catalogue.MEMORY_REQUESTED]),
        tallies[catalogue.MEMORY_USED],
    )
    memory["won"] = memory["used"]
    priced = [(r["won"], p) for r, p in ((cpu, cpu_price), (memory, memory_price)) if p is not None]
    known = priced and all(amount is not None for amount, _ in priced)
    return {
        "version": 1,
        **history.period.as_json(),
        "coreHours": cpu,
        "gibHours": memory,
        "prices": {"coreHour": cpu_price, "gibHour": memory_price},
        "worth": sum(amount * price for amount, price in priced) if known else None,
        "losses": {cause: _losses(history, cause=cause) for cause in get_args(Cause)},
        "pausedSeconds": tallies[catalogue.PAUSED].total(),
        "online": _online(history),
        "services": list(_services(history)),
        "namespaces": list(_namespaces(history)),
        "nodes": list(_nodes(history)),
        "scheduler": _scheduler(history),
        "protection": _protection(history),
    }


def percent_of(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else 100 * part / whole


def _scaled(amount: float | None, unit: float) -> float | None:
    return None if amount is None else amount / unit


def _less(amount: float | None, part: float | None) -> float | None:
    return None if amount is None or part is None else max(amount - part, 0)


def _resource(unit: float, *tallies: Tally) -> Summary:
    capacity, busy, lent, requested, used = (_scaled(each.total(), unit) for each in tallies)
    return {
        "capacity": capacity,
        "lent": lent,
        "requested": requested,
        "used": used,
        "percentWithBatch": percent_of(busy, capacity),
        "percentWithoutBatch": percent_of(_less(busy, used), capacity),
    }


def _losses(history: History, **where: str) -> Summary:
    count = history.accounts[catalogue.LOSSES].total(**where)
    return {
        "count": None if count is None else round(count),
        "coreHours": _scaled(history.accounts[catalogue.CPU_LOST].total(**where), HOUR_S),
    }


def _online(history: History) -> Summary:
    tallies = history.accounts
    measured, alone = tallies[catalogue.ONLINE].total(), tallies[catalogue.ALONE].total()
    waited, waited_alone = tallies[catalogue.WAITED], tallies[catalogue.WAITED_ALONE].total()
    return {
        "waitPercent": {
            resource: percent_of(waited.total(resource=resource), measured)
            for resource in dict.fromkeys(["cpu", *waited.by("resource")])
        },
        "cpuWaitPercentAlone": percent_of(waited_alone, alone),
        "cpuWaitPercentBesideBatch": percent_of(
            _less(waited.total(resource="cpu"), waited_alone), _less(measured, alone)
        ),
    }


def _services(history: History) -> Iterator[Summary]:
    tallies = history.accounts
    waited, beside = tallies[catalogue.SPELL_WAITED], tallies[catalogue.WAITED_BESIDE]
    for namespace, name in worst_services(waited):
        where = {_NAMESPACE: namespace, "workload": name}
        resource, seconds = next(iter(waited.by("resource", **where).items()))
        jobs = beside.by_all("offline_namespace", "offline_workload", **where)
        # An agent that has no room for a job's name does not name the service either.
        total_s = max(waited.total(**where) or 0, sum(jobs.values()))
        alone_s = jobs.pop(("", ""), 0.0 if beside.rows else None)
        yield {
            "namespace": namespace,
            "name": name,
            "waitedSeconds": waited.total(**where),
            "resource": resource,
            "percentInSpells": percent_of(
                seconds, tallies[catalogue.SPELLS].total(resource=resource, **where)
            ),
            "node": next(iter(waited.by("node", **where))),
            "alonePercent": percent_of(alone_s, total_s),
            "beside": [
                {"namespace": job[0], "name": job[1], "percent": percent_of(amount, total_s)}
                for job, amount in list(jobs.items())[:JOBS]
                if amount
            ],
        }


class _Column:
    """One account by one label. A name that it lacks has 0, unless the metric is missing."""

    def __init__(self, tally: Tally, label: str, unit: float = 1, **where: str) -> None:
        self._amounts, self._unit, self._known = tally.by(label, **where), unit, bool(tally.rows)

    def __getitem__(self, name: str) -> float | None:
        return self._amounts.get(name, 0) / self._unit if self._known else None


def _namespaces(history: History) -> Iterator[Summary]:
    accounts: dict[str, tuple[Account, float]] = {
        "coreHoursUsed": (catalogue.CPU_USED, HOUR_S),
        "coreHoursRequested": (catalogue.CPU_REQUESTED, HOUR_S),
        "gibHoursUsed": (catalogue.MEMORY_USED, HOUR_S * GIB),
        "pausedSeconds": (catalogue.PAUSED, 1),
        "losses": (catalogue.LOSSES, 1),
        "coreHoursLost": (catalogue.CPU_LOST, HOUR_S),
    }
    tallies = {key: (history.accounts[account], unit) for key, (account, unit) in accounts.items()}
    columns = {key: _Column(tally, _NAMESPACE, unit) for key, (tally, unit) in tallies.items()}
    amounts = (each for tally, _ in tallies.values() for each in tally.by(_NAMESPACE).items())
    for name in dict.fromkeys(name for name, amount in amounts if amount):
        yield {"namespace": name} | {key: column[name] for key, column in columns.items()}


def _nodes(history: History) -> Iterator[Summary]:
    def column(account: Account, unit: float = 1, **where: str) -> _Column:
        return _Column(history.accounts[account], "node", unit, **where)

    capacity, busy = column(catalogue.CPU_CAPACITY), column(catalogue.CPU_BUSY)
    used, lent = column(catalogue.CPU_USED), column(catalogue.CPU_LENT)
    measured, waited = column(catalogue.ONLINE), column(catalogue.WAITED, resource="cpu")
    losses, lost = column(catalogue.LOSSES), column(catalogue.CPU_LOST, HOUR_S)
    for name, seconds in sorted(history.accounts[catalogue.ACCOUNTED].by("node").items()):
        yield {
            "node": name,
            "accountedSeconds": seconds,
            "cpuPercentWithBatch": percent_of(busy[name], capacity[name]),
            "cpuPercentWithoutBatch": percent_of(_less(busy[name], used[name]), capacity[name]),
            "coreHoursLent": _scaled(lent[name], HOUR_S),
            "coreHoursUsed": _scaled(used[name], HOUR_S),
            "cpuWaitPercent": percent_of(waited[name], measured[name]),
            "losses": losses[name],
            "coreHoursLost": lost[name],
        }


def _scheduler(history: History) -> Summary | None:
    tallies = history.scheduler
    if not any(tally.rows for tally in tallies.values()):
        return None
    waited, binds = tallies["waited"].total(), tallies["binds"].total()
    demand, covered_s = tallies["demand"].total(resource="cpu"), tallies["covered"].total() or 0
    return {
        "meanWaitSeconds": _scaled(waited, binds) if binds else None,
        "meanWaitingCores": _scaled(demand, 1000 * covered_s) if covered_s else None,
        "coveragePercent": min(100 * covered_s / history.period.seconds, 100),
        **{
            key: {
                cause: amount / unit
                for cause, amount in tallies["idle"].by("cause", resource=resource).items()
                if amount
            }
            for key, resource, unit in (
                ("idleCoreHours", "cpu", 1000 * HOUR_S),
                ("idleGibHours", "memory", GIB * HOUR_S),
            )
        },
    }


def _protection(history: History) -> Summary:
    """The nodes in each state at the period's end, by feature."""
    states, found = history.states, dict[str, dict[str, list[str]]]()
    for state, tally, where in (
        ("on", states["on"], {}),
        ("unavailable", states["on"], {"support": "unavailable"}),
        ("weak", states["weak"], {}),
        ("ineffective", states["ineffective"], {}),
    ):
        found[state] = {}
        for feature, node in sorted(tally.by_all("feature", "node", **where)):
            found[state].setdefault(feature, []).append(node)
    return found
