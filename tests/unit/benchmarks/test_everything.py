from importlib import import_module

import pytest

from benchmarks.everything import BENCHMARKS

TABLE_OF = {"redis_server": "neighbours"}


@pytest.mark.parametrize("benchmark", [b for b in BENCHMARKS if b.charts], ids=lambda b: b.module)
def test_a_chart_draws_columns_that_its_benchmark_prints(benchmark):
    module = import_module(f"benchmarks.{TABLE_OF.get(benchmark.module, benchmark.module)}")
    assert {column for chart in benchmark.charts for column in chart.columns} <= {*module.HEADINGS}
