"""What is asked of node_exporter's metrics. Each query gives one series for each target."""

from slackwater.prometheus.promql import Selector

CPU = "node_cpu_seconds_total"
AVAILABLE = "node_memory_MemAvailable_bytes"
TOTAL = "node_memory_MemTotal_bytes"
UNAME = "node_uname_info"


def spare_cpu(selector: Selector, interval_s: int, *, iowait: bool) -> str:
    """The share of the last minute, or scrape interval, that was idle. Below 0: a counter reset.

    Not `rate`: where a series begins or ends, it counts the rest of its window as no idle time,
    and a node would look full at every gap. And it takes an iowait counter that slips back for a
    reset, which makes the node look idle. `deriv` reads only between the samples that exist.
    """
    window_s = interval_s + max(interval_s, 60)
    shares = (
        f"avg without (cpu, mode) (deriv({selector.equal(mode=mode).of(CPU)}[{window_s}s]))"
        for mode in (("idle", "iowait") if iowait else ("idle",))
    )
    return f"round({' + '.join(shares)}, 0.0001)"


def least_available(selector: Selector, window_s: int) -> str:
    return f"min_over_time({selector.of(AVAILABLE)}[{window_s}s])"


def cpu_count(selector: Selector, window_s: int | None = None) -> str:
    """Without a window the server reads far fewer samples, but may miss a target."""
    idle = selector.equal(mode="idle").of(CPU)
    return f"count without (cpu, mode) ({_last(idle, window_s) if window_s else idle})"


def memory_size(selector: Selector, window_s: int) -> str:
    """Less the huge-page pools, as for the agent. Before Linux 4.16 there is no Hugetlb."""
    total, pools, pages, page = (
        _last(selector.of(f"node_memory_{name}"), window_s)
        for name in ("MemTotal_bytes", "Hugetlb_bytes", "HugePages_Total", "Hugepagesize_bytes")
    )
    return f"{total} - ({pools} or {pages} * {page} or {total} * 0)"


def first_counter(selector: Selector, mode: str, window_s: int) -> str:
    counter = selector.equal(cpu="0", mode=mode).of(CPU)
    return f"max without (cpu, mode) ({_last(counter, window_s)})"


def scrape_interval(selector: Selector, window_s: int) -> str:
    """The time between the last two samples of a counter that moved."""
    counters = f"{selector.equal(cpu='0').among('mode', ('idle', 'user')).of(CPU)}[{window_s}s]"
    return f"min without (cpu, mode) (idelta({counters}) / irate({counters}) > 0)"


def uname(selector: Selector, window_s: int) -> str:
    return _last(selector.of(UNAME), window_s)


def _last(series: str, window_s: int) -> str:
    return f"last_over_time({series}[{window_s}s])"
