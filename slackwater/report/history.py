"""Every question that the report puts to Prometheus."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from statistics import median

from agent.accounts import catalogue
from agent.accounts.catalogue import ACCOUNTED, ACCOUNTS, OTHER, WAITED_BESIDE, Account
from basics.errors import InputError, RunError
from slackwater.page import wording
from slackwater.prometheus.access import Period
from slackwater.prometheus.client import Prometheus, TooMuch
from slackwater.prometheus.progress import with_progress
from slackwater.prometheus.promql import Selector
from slackwater.report.exact import EXACT, ExactAccounts
from slackwater.report.tally import Tally

PAGE_S = 86_400
STEPS = 168
SERVICES = 10
CHARTED = (
    *(catalogue.CPU_CAPACITY, catalogue.CPU_BUSY, catalogue.CPU_USED, catalogue.CPU_LENT),
    *(catalogue.MEMORY_CAPACITY, catalogue.MEMORY_BUSY, catalogue.MEMORY_USED),
    catalogue.MEMORY_LENT,
)
# Of the agents at the period's end, by feature.
_STATES = {
    "on": "slackwater_feature{} == 1",
    "weak": "slackwater_weak_pairings{} > 0",
    "ineffective": "slackwater_ineffective{} > 0",
}


@dataclass
class History:
    period: Period
    scrape_s: float
    accounts: dict[Account, Tally] = field(default_factory=lambda: defaultdict(Tally))
    times_s: list[float] = field(default_factory=list)
    """The ends of the chart's steps."""
    rates: dict[Account, dict[float, float]] = field(default_factory=dict)
    """Of the whole fleet, in the steps that have samples."""
    restarts: dict[str, int] = field(default_factory=dict)
    agents: Tally = field(default_factory=Tally)
    """1 for each, with the labels of `slackwater_info`."""
    states: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    scheduler: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    """A gauge's amounts are its values times the seconds for which it had them."""
    warnings: list[str] = field(default_factory=list)


def read_history(server: Prometheus, selector: Selector, period: Period) -> History:
    return _Reader(server, selector, period).read()


class _Reader:
    def __init__(self, server: Prometheus, selector: Selector, period: Period) -> None:
        self._server, self._selector, self._period = server, selector, period
        count = math.ceil(period.seconds / PAGE_S)
        edges = [period.start_s + period.seconds * n // count for n in range(count + 1)]
        self._pages = [Period(*pair) for pair in pairwise(edges)]
        self._history = History(period, self._find_agents())
        self._exact = ExactAccounts(server, selector, period.start_s)

    def read(self) -> History:
        history = self._history
        steps: list[tuple[str, Callable[[], None]]] = [("the agents' states", self._states)]
        for page in self._pages:
            day = f"from {wording.moment(page.start_s)}"
            steps.append((f"the accounts {day}", partial(self._exact.read, *page)))
            steps.append((f"the waits {day}", partial(self._waits, page)))
            steps.append((f"the chart {day}", partial(self._chart, page)))
            steps.append((f"the scheduler's metrics {day}", partial(self._scheduler, page)))
        steps += [("the jobs beside services", partial(self._beside, p)) for p in self._pages]
        for what, step in with_progress(steps, "Reading Prometheus"):
            try:
                step()
            except RunError as error:
                raise RunError(f"no report, since {what} could not be read: {error}") from error
        history.accounts |= {account: self._exact.tally(account) for account in EXACT}
        history.restarts, history.warnings = self._exact.restarts(), list(self._server.warnings)
        return history

    def _find_agents(self) -> float:
        """Returns the scrape interval: each scrape books the time since the one before."""
        period, accounted = self._period, self._selector.of(ACCOUNTED.metric)
        step_s = max(period.seconds // STEPS, 10)
        grid = (period.start_s + period.seconds % step_s, period.end_s, step_s)
        query = f"quantile(0.5, idelta({accounted}[{max(step_s, 900)}s]) > 0)"
        intervals = [v for each in self._server.over(query, *grid) for _, v in each.samples]
        if not intervals:
            raise InputError(
                f"{self._server.url} has no two samples of {accounted} from "
                f"{wording.moment(period.start_s)} to {wording.moment(period.end_s)} UTC. Does it "
                "scrape the agents, and are they new enough to keep accounts? Before they are "
                "installed, use `slackwater backtest --prometheus`"
            )
        # For a moment an old pod of the agent and its successor are both there.
        twice = self._server.over(f"count by (node) ({accounted}) > 1", *grid)
        if nodes := [
            each.labels.get("node", "")
            for each in twice
            if len(each.samples) * step_s > min(max(2 * step_s, 600), period.seconds / 2)
        ]:
            raise InputError(
                f"{self._server.url} has several series at once for {wording.some(nodes)}: it "
                "scrapes an agent twice, or two clusters have a node of one name. Choose one "
                'with --selector, such as job="slackwater-agent" or cluster="east"'
            )
        if period.seconds < 3 * (scrape_s := median(intervals)):
            raise InputError(
                f"--since: the agents are scraped every {wording.duration(scrape_s)}, and a report "
                "needs three times that at least"
            )
        return scrape_s

    def _states(self) -> None:
        of, end_s, lately = self._selector.of, self._period.end_s, self._window_s(0)
        info = f"last_over_time({of('slackwater_info')}[{lately}s])"
        self._history.agents.add(self._server.at(info, end_s))
        for state, form in _STATES.items():
            metric, _, test = form.partition("{}")
            query = (
                "count by (node, feature, support) "
                f"((last_over_time({of(metric)}[{lately}s]){test})"
                f" * on (job, instance) group_left (node) topk by (job, instance) (1, {info}))"
            )
            self._history.states[state].add(self._server.at(query, end_s))

    def _waits(self, page: Period) -> None:
        for account in (each for each in ACCOUNTS if each not in (*EXACT, WAITED_BESIDE)):
            form = _increase(self._selector.of(account.metric), "node", *account.labels)
            self._add(self._history.accounts[account], form, page)

    def _beside(self, page: Period) -> None:
        """Only for the services that are shown, since every job that ran may have a series."""
        tallies = self._history.accounts
        names = [name for _, name in worst_services(tallies[catalogue.SPELL_WAITED])]
        series = self._selector.among("workload", [*names, OTHER]).of(WAITED_BESIDE.metric)
        self._add(tallies[WAITED_BESIDE], _increase(series, *WAITED_BESIDE.labels), page)

    def _add(self, tally: Tally, form: Callable[[int], str], page: Period) -> None:
        """`form` gives the query for a window of so many seconds."""
        try:
            tally.add(self._server.at(form(page.seconds), page.end_s))
        except TooMuch:
            if page.seconds < 2 * self._window_s(0):
                raise
            middle_s = page.start_s + page.seconds // 2
            self._add(tally, form, Period(page.start_s, middle_s))
            self._add(tally, form, Period(middle_s, page.end_s))

    def _chart(self, page: Period) -> None:
        history = self._history
        count = max(min(STEPS // len(self._pages), int(page.seconds / history.scrape_s)), 1)
        step_s = page.seconds // count
        times_s = [page.end_s - step_s * back for back in reversed(range(count))]
        history.times_s += times_s
        for account in CHARTED:
            query = f"sum(rate({self._selector.of(account.metric)}[{self._window_s(step_s)}s]))"
            for series in self._server.over(query, times_s[0], page.end_s, step_s):
                history.rates.setdefault(account, {}).update(series.samples)

    def _scheduler(self, page: Period) -> None:
        def of(name: str) -> str:
            return self._selector.of(f"slackwater_scheduler_{name}")

        step_s, demand = max(min(page.seconds // 100, 60), 1), of("waiting_demand")
        for name, form in {
            "waited": _increase(of("wait_seconds_sum")),
            "binds": _increase(of("wait_seconds_count")),
            "idle": _integral(f"sum by (resource, cause) ({of('idle_lent')})", step_s),
            "demand": _integral(f"sum by (resource) ({demand})", step_s),
            "covered": _integral(f"group({demand})", step_s),
        }.items():
            self._add(self._history.scheduler[name], form, page)

    def _window_s(self, step_s: float) -> int:
        """A rate needs two samples, and one may be missed."""
        return math.ceil(max(step_s, 3 * self._history.scrape_s))


def _increase(series: str, *labels: str) -> Callable[[int], str]:
    return lambda window_s: f"sum by ({', '.join(labels)}) (increase({series}[{window_s}s]))"


def _integral(gauge: str, step_s: int) -> Callable[[int], str]:
    return lambda window_s: f"{step_s} * sum_over_time({gauge}[{window_s}s:{step_s}s])"


def worst_services(waited: Tally) -> list[tuple[str, ...]]:
    """Without those that the agents have pooled, which are no one service."""
    amounts = waited.by_all("workload_namespace", "workload").items()
    return [service for service, seconds in amounts if seconds and OTHER not in service][:SERVICES]
