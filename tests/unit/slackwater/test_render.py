from slackwater import render


def test_figures_are_written_out_in_full():
    figures = {"budget_bytes": 12_025_908_429.0, "use_percent": 100 / 3}
    feature = {"name": "f", "support": "native", "reason": "r", "remedy": "", "figures": figures}
    last = list(render.features([feature]))[-1]
    assert last.split() == ["budget_bytes=12025908429", "use_percent=33.333"]


def printed(capsys, rows):
    render.show(render.columns(rows))
    return capsys.readouterr().out.splitlines()


def test_a_cell_is_text_and_never_markup(capsys):
    rows = [("[bold]a[/]", ":smile:"), ("b\n\x1b[2J", "[/nothing]")]
    assert printed(capsys, rows) == ["[bold]a[/]  :smile:", "b\\n\\x1b[2J  [/nothing]"]


def test_wide_letters_keep_the_columns_straight(capsys):
    assert printed(capsys, [("离线", "1"), ("web", "2")]) == ["离线  1", "web   2"]


def test_a_narrow_terminal_wraps_and_cuts_nothing(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "10")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = " ".join(["word"] * 500)
    assert printed(capsys, [("  a", long), ("", "")]) == [f"  a  {long}", ""]
