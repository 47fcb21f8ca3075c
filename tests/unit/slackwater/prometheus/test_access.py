"""Flags, selectors and progress: all that needs no server."""

import io
import sys
import time

import pytest

from basics.errors import InputError
from slackwater.cli import build_parser
from slackwater.prometheus import progress
from slackwater.prometheus.access import connect, period_of
from slackwater.prometheus.promql import Selector

MARCH_S = 1_772_323_200


def flags(*more, url="http://127.0.0.1:9090"):
    return build_parser().parse_args(["backtest", f"--prometheus={url}", *map(str, more)])


@pytest.mark.parametrize(
    ("given", "url"),
    [
        (" prom:9090 ", "http://prom:9090"),
        ("https://prom/graph?g0.expr=up#top", "https://prom"),
        ("https://prom/east/api/v1/query_range", "https://prom/east"),
        ("HTTP://[::1]:9090/api/v1/", "http://[::1]:9090"),
        ("http://ann:se@cret@prom/subquery/", "http://prom/subquery"),
    ],
)
def test_a_url_may_be_pasted_from_anywhere(given, url):
    assert connect(flags(url=given)).url == url


@pytest.mark.parametrize(
    "url",
    ["", "ftp://a:secret@prom", "http://a:secret@prom:x", "http://[", "http://a:1/secret@prom"],
)
def test_a_bad_url_is_refused_and_not_shown(url):
    with pytest.raises(InputError, match="--prometheus: ") as error:
        connect(flags(url=url))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("--token-file={} --user=ann", "not both"),
        ("--password-file={}", "needs --user"),
        ("--key-file={}", "needs --cert-file"),
        ("--token-file={}", "one token"),
        ("--user=ann --password-file={}", "one line"),
        ("--user=ann --password-file=/dev/null", "one password"),
        ("--token-file={}.gone", "cannot read it"),
        ("--ca-file={}", "--ca-file .* not in PEM"),
        ("--cert-file={}.gone", "--cert-file .* No such file"),
        ("--header=secret", "not NAME:VALUE"),
    ],
)
def test_credentials_that_cannot_work_are_refused(tmp_path, given, words):
    (path := tmp_path / "file").write_text("secret\nsecret\n")
    with pytest.raises(InputError, match=words) as error:
        connect(flags(*given.format(path).split()))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("since", "until", "hours"),
    [
        ("36h", "2026-03-01", 36),
        ("2w", "2026-03-01T01:00+01:00", 336),
        ("1w2d", "2026-03-01 00:00Z", 216),
    ],
)
def test_a_period_ends_in_utc_unless_told(monkeypatch, since, until, hours):
    monkeypatch.setattr(time, "time", lambda: MARCH_S + 5.0)
    period = period_of(flags("--since", since, "--until", until))
    assert period == (MARCH_S - hours * 3600, MARCH_S)
    assert period_of(flags()) == (MARCH_S + 5 - 864_000, MARCH_S + 5)


@pytest.mark.parametrize(
    "flag",
    [
        "--since=7",
        "--since=1s",
        "--since=401d",
        "--until=soon",
        "--until=9999-01-01",
        "--until=0001-01-01",
    ],
)
def test_a_bad_period_names_its_flag(flag):
    with pytest.raises(InputError, match=flag.partition("=")[0]):
        period_of(flags(flag))


@pytest.mark.parametrize(
    ("text", "matchers"),
    [
        (None, ""),
        (" { a = \"x,}\" , b!~'y', } ", "a=\"x,}\",b!~'y'"),
        (r"cluster=east, pool=~a\.b|c", r'cluster="east",pool=~"a\\.b|c"'),
    ],
)
def test_a_selector_needs_no_quotes_or_braces(text, matchers):
    assert Selector.parse(text).of("up") == f"up{{{matchers}}}"


@pytest.mark.parametrize(
    "text", ["east", 'a="x"} or up{b="y"', 'a="x', "a==x", "a=x b=y", "a=\u201cx\u201d", "a=\udcff"]
)
def test_a_selector_is_nothing_but_matchers(text):
    with pytest.raises(InputError, match="--selector"):
        Selector.parse(text)


def test_a_log_gets_a_line_of_progress_now_and_then(monkeypatch, capsys):
    now_s = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now_s)
    for item in progress.with_progress(range(1, 11), "Reading"):
        now_s = 2 * item
    assert capsys.readouterr() == ("", "Reading: 30%\nReading: 60%\nReading: 90%\n")


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert list(progress.with_progress("ab", "Reading [/x]")) == ["a", "b"]
    assert "Reading [/x]" in terminal.getvalue() and "100%" in terminal.getvalue()
