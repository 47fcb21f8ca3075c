"""From counters to the table and the chart."""

from dataclasses import replace

import pytest

from benchmarks.charts import tables
from benchmarks.day import report
from benchmarks.day.arm import Plan
from benchmarks.day.chart import save_chart
from benchmarks.day.history import Day
from benchmarks.day.results import Counters, Ending, Run, Sample
from benchmarks.day.service import Request

PLAN = Plan(Day("a test", (20, 40)), 100, 4, [0, 1], Request(1, 0.0006), {}, {})


def counters(second, busy_ticks=180):
    """Two CPUs, 30% online and 50% batch. The pod stalls only from second 45 to 55."""
    stalled_s = min(max(second - 45, 0), 10)
    rates = (busy_ticks, 200, 600_000, 1_000_000, 600_000_000, 90_000_000)
    return Counters(
        *(7 + second * each for each in rates), 400_000 * stalled_s, 100_000 * stalled_s
    )


RUN = Run(
    "slackwater",
    2,
    [Sample(second, counters(second), 500) for second in range(101)],
    [[0.001] * 9 + [0.02 if second < 20 else 0.001] for second in range(100)],
    [Ending("job-1-1", 10, 30, False), Ending("job-2-1", 60, 2.5, True, "it starved")],
)


def test_the_table_follows_from_the_counters():
    text = report.markdown(PLAN, [RUN], "a machine")
    assert dict(next(tables(text))) == {
        "": "Slackwater",
        "Node CPU": "90.0%",
        "of which online": "30.0%",
        "of which batch": "50.0%",
        "of which the rest": "10.0%",
        "Mean batch-cpu offer, of the node": "25.0%",
        "Online p50": "1.00 ms",
        "Online p99": "20.00 ms",
        "Online wait, of its CPU time": "15.0%",
        "Online `cpu.pressure` full, mean (worst 10 s)": "1.0% (10.0%)",
        "Online `cpu.pressure` some, mean (worst 10 s)": "4.0% (40.0%)",
        "Batch jobs finished": "1",
        "Evictions": "1",
        "Batch CPU time lost": "2.5 s (2.5%)",
    }
    assert "at 60 s: job-2-1 lost 2.5 s of CPU time. it starved" in text
    assert "unreliable" not in text


def test_other_load_on_the_machine_is_pointed_out():
    busy = replace(RUN, samples=[Sample(s, counters(s, busy_ticks=200)) for s in range(101)])
    assert "unreliable" in report.markdown(PLAN, [busy], "a machine")


def test_windows_cover_the_day_and_hold_their_own_requests():
    windows = RUN.windows()
    assert [each.from_s for each in windows] == [0, *(each.to_s for each in windows[:-1])]
    assert windows[-1].to_s == 100
    assert [each.p99_ms for each in windows] == [20 if w.from_s < 20 else 1 for w in windows]


def test_a_short_day_with_an_idle_second_is_still_drawn(tmp_path):
    samples = RUN.samples[:4]
    run = replace(RUN, samples=samples, latencies_s=[[0.001], [], [0.002]], endings=[])
    assert [each.p99_ms for each in run.windows()] == [1, None, 2]
    assert run.worst_stalls() == pytest.approx((0, 0))
    save_chart([run], "a caption", tmp_path / "day.png")
    assert (tmp_path / "day.png").read_bytes().startswith(b"\x89PNG")
