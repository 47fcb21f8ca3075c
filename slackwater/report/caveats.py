"""What the history lacks, in sentences. No I/O."""

from collections.abc import Iterator
from itertools import groupby

from agent.accounts import catalogue
from agent.accounts.catalogue import ACCOUNTS
from slackwater.page.wording import counted, duration, moment, percent, some
from slackwater.report.history import History


def coverage_percent(history: History) -> float:
    """Of the period, over the nodes that have any accounts."""
    covered = history.accounts[catalogue.ACCOUNTED].by("node").values()
    whole_s = history.period.seconds
    return 100 * sum(min(each, whole_s) for each in covered) / (whole_s * max(len(covered), 1))


def caveats(history: History) -> Iterator[str]:
    yield from (f"The server warned: {warning}" for warning in history.warnings)
    if missing := [each.metric for each in ACCOUNTS if not history.accounts[each].rows]:
        yield (
            f"The server has no {some(missing)}, so what depends on that is unknown. Does its "
            "scrape config drop metrics?"
        )
    if history.accounts[catalogue.ONLINE].total() == 0:
        yield "No online wait was measured. That takes `preemption` or `eviction`, and online work."
    if not any(tally.rows for tally in history.scheduler.values()):
        yield "The server has none of the scheduler's accounts, so what waited for room is unknown."
    elif (led_s := history.scheduler["covered"].total() or 0) < 0.95 * history.period.seconds:
        yield (
            f"The scheduler's accounts cover only {duration(led_s)}. What waited for room, and "
            "what stayed idle, is of that time alone."
        )
    yield from _gaps(history)
    if history.restarts:
        yield (
            f"Counters were reset by {counted(sum(history.restarts.values()), 'restart')} of an "
            f"agent, on {some(history.restarts)}. The totals span each reset. A clean restart "
            "loses only jobs that start and end during it; a crash loses the time from the last "
            "scrape to the next start."
        )
    nodes = history.accounts[catalogue.ACCOUNTED].by("node")
    agents = history.agents.by_all("node", "instance")
    if older := [node or instance for node, instance in agents if node not in nodes]:
        yield f"The agents at {some(older)} keep no accounts, and are left out. Are they too old?"
    if dry := history.agents.by("node", dry_run="true").keys() & nodes.keys():
        yield (
            f"The agents on {some(sorted(dry))} make a dry run. Their offline work is counted, "
            "though they neither lend to it nor hold it back."
        )


def _gaps(history: History) -> Iterator[str]:
    whole_s, slack_s = history.period.seconds, 2.5 * history.scrape_s
    covered = history.accounts[catalogue.ACCOUNTED].by("node")
    short = [
        f"{node} ({percent(100 * seconds / whole_s)})"
        for node, seconds in reversed(covered.items())
        if whole_s - seconds > max(slack_s, whole_s / 200)
    ]
    if short:
        yield (
            f"The accounts cover only a part of the period on {some(short)}: the node, its agent "
            "or the server's history was not there. The rest is left out, and not counted as idle."
        )
    sampled = history.rates.get(catalogue.CPU_CAPACITY, {})
    edges = [history.period.start_s, *history.times_s]
    steps = groupby(range(len(history.times_s)), key=lambda n: history.times_s[n] in sampled)
    blanks = [list(run) for known, run in steps if not known]
    if sampled and blanks:
        spans = [
            f"{duration(edges[run[-1] + 1] - edges[run[0]])} from {moment(edges[run[0]])}"
            for run in blanks
        ]
        yield (
            f"The server has no sample of any agent for {some(spans)}. The charts are blank there. "
            "What an agent counted meanwhile is in the totals, but its waits may not be."
        )
