from slackwater import render


def test_figures_are_written_out_in_full():
    figures = {"budget_bytes": 12_025_908_429.0, "use_percent": 100 / 3}
    feature = {"name": "f", "support": "native", "reason": "r", "remedy": "", "figures": figures}
    last = list(render.features([feature]))[-1]
    assert last.split() == ["budget_bytes=12025908429", "use_percent=33.333"]
