"""Agents' accounts as Prometheus would have scraped them, with totals that are easy to work out."""

from dataclasses import dataclass, field

from agent.accounts import catalogue as c

END_S = 1_767_225_600
UNTIL = "--until=2026-01-01T00:00Z"
HOUR_S, DAY_S, GIB = 3600, 86_400, 2**30
# Eight cores and 32 GiB. Online work takes two cores, and batch work three of the four on offer.
USUAL = {
    (c.ACCOUNTED,): 1,
    (c.CPU_CAPACITY,): 8,
    (c.CPU_BUSY,): 5,
    (c.CPU_LENT,): 4,
    (c.MEMORY_CAPACITY,): 32 * GIB,
    (c.MEMORY_BUSY,): 16 * GIB,
    (c.MEMORY_LENT,): 12 * GIB,
    (c.CPU_USED, "etl"): 3,
    (c.CPU_REQUESTED, "etl"): 2,
    (c.MEMORY_USED, "etl"): 8 * GIB,
    (c.MEMORY_REQUESTED, "etl"): 10 * GIB,
    (c.ONLINE, "shop"): 2,
    (c.WAITED, "shop", "cpu"): 0.01,
}


@dataclass
class Life:
    """One run of one agent. Times are in seconds before the end, so `start_s` is the larger."""

    cluster: str
    node: str
    start_s: int
    end_s: int = 0
    rates: dict = field(default_factory=dict)
    events: list = field(default_factory=list)
    """When, the series, and the amount. The series appears only then."""
    zero_seen: bool = True
    unscraped: range = range(0)
    dropped: tuple = ()
    target: dict = field(default_factory=dict)
    gauges: list = field(default_factory=list)
    scrape_s: int = 120

    def series(self):
        ago = range(self.start_s, self.end_s - 1, -self.scrape_s)
        ago = [each for each in ago if each not in self.unscraped]
        target = {"cluster": self.cluster, "job": "agent", "instance": self.node} | self.target
        always = {(a, *(c.KINDS.get(n, c.OTHER) for n in a.labels)): 0 for a in c.ACCOUNTS}
        found = {
            key: [(END_S - t, rate * (self.start_s - t)) for t in ago]
            for key, rate in (always | USUAL | self.rates).items()
        }
        for key in {key for _, key, _ in self.events}:
            mine = [(when, amount) for when, other, amount in self.events if other == key]
            sums = ((t, sum(amount for when, amount in mine if when >= t)) for t in ago)
            born_s = max(when for when, _ in mine) + self.scrape_s * self.zero_seen
            found[key] = [(END_S - t, amount) for t, amount in sums if t <= born_s]
        for (account, *names), samples in found.items():
            if account not in self.dropped:
                labels = dict(zip(account.labels, names, strict=True))
                yield account.metric, target | labels | {"node": self.node}, samples
        for name, labels, value in [("info", {"node": self.node}, 1), *self.gauges]:
            yield f"slackwater_{name}", target | labels, [(END_S - t, value) for t in ago]


def loss(when_s, cause, cpu_s):
    return [(when_s, (c.LOSSES, "etl", cause), 1), (when_s, (c.CPU_LOST, "etl", cause), cpu_s)]


def waits(namespace, service, job, share):
    return {
        (c.SPELLS, namespace, service, "cpu"): 0.1,
        (c.SPELL_WAITED, namespace, service, "cpu"): 0.1 * share,
        (c.WAITED_BESIDE, namespace, service, "etl", job): 0.075 * share,
        (c.WAITED_BESIDE, namespace, service, "", ""): 0.025 * share,
    }


def scheduler(cluster, start_s):
    ago, target = range(start_s, -1, -120), {"cluster": cluster, "job": "scheduler"}
    for name, labels, value, rate in (
        ("wait_seconds_sum", {"queue": "q"}, 0, 3),
        ("wait_seconds_count", {"queue": "q"}, 0, 0.1),
        ("waiting_demand", {"queue": "q", "resource": "cpu"}, 6000, 0),
        ("idle_lent", {"resource": "cpu", "cause": "too_small"}, 3000, 0),
        ("idle_lent", {"resource": "cpu", "cause": "no_demand"}, 1000, 0),
        ("idle_lent", {"resource": "memory", "cause": "too_small"}, 4 * GIB, 0),
    ):
        samples = [(END_S - t, value + rate * (start_s - t)) for t in ago]
        yield f"slackwater_scheduler_{name}", target | labels, samples


def joined(lives):
    """Two lives with the same labels are one series, which is reset."""
    found = {}
    for metric, labels, samples in (each for life in lives for each in life.series()):
        found.setdefault((metric, frozenset(labels.items())), []).extend(samples)
    return [(metric, dict(labels), samples) for (metric, labels), samples in found.items()]
