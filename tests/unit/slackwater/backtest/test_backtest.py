"""The backtest command and its usage reader."""

import json
import random
from datetime import UTC, datetime

import pytest

from basics.errors import InputError
from policies.api.settings import RELIEF_MARGIN_PERCENT
from policies.lending.settings import OverSubscription
from slackwater.backtest.replay import replay
from slackwater.backtest.usage import HEADER, MAX_ROWS, read_usage
from slackwater.cli import main

START = 1705276500  # 2024-01-14 23:55 UTC.
TIMES = [START, START + 300, START + 600]
CLEAN = f"{HEADER}\n{START},9.5,40\n{START + 300},10.25,41\n{START + 600},11,42.5\n"
LENDING = {
    "agent": {"enabledFeatures": ["preemption", "overSubscription", "resources", "eviction"]}
}


def write(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "usage.csv"
    path.write_bytes(text.encode(encoding))
    return path


def history(tmp_path, cpu, memory=30):
    rows = (f"{START + 300 * row},{percent},{memory}\n" for row, percent in enumerate(cpu))
    return str(write(tmp_path, f"{HEADER}\n{''.join(rows)}"))


def dated(spell):
    text = CLEAN.replace(",", ";")
    for time_s in TIMES:
        text = text.replace(str(time_s), spell(datetime.fromtimestamp(time_s, UTC)))
    return text


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_an_offer_never_depends_on_later_rows(resource):
    draw = random.Random(7)
    times_s = [300 * row for row in range(400)]
    used = [draw.uniform(10, 30) for _ in times_s]
    whole = replay(times_s, used, resource, OverSubscription(), 80).offers
    for cut in (1, 14, 320):
        for future in ([], [99.0] * (400 - cut)):
            rows = used[:cut] + future
            offers = replay(times_s[: len(rows)], rows, resource, OverSubscription(), 80).offers
            assert {name: offers[name][:cut] for name in whole} == {
                name: whole[name][:cut] for name in whole
            }
        assert offers["forecast"][cut] != whole["forecast"][cut]


def test_scores_and_offers_of_a_history_with_one_spike(tmp_path, capsys):
    cpu = [20] * 400
    cpu[350] = 30
    out, plot = tmp_path / "offers.csv", tmp_path / "plot.png"

    assert (
        main(["backtest", history(tmp_path, cpu), "--json", f"--out={out}", f"--plot={plot}"]) == 0
    )

    result = json.loads(capsys.readouterr().out)["resources"]["cpu"]
    assert result["scoredSteps"] == 100
    assert result["policies"]["threshold"] == {"meanOfferPercent": 39.9, "overrunPercent": 0}
    assert result["policies"]["oracle"] == {"meanOfferPercent": 58.8, "overrunPercent": 0}
    assert result["policies"]["forecast"]["overrunPercent"] == 12
    lines = out.read_text().splitlines()
    assert (lines[:2], len(lines)) == ([HEADER, f"{START},50.00,20.00"], 401)
    assert plot.read_bytes().startswith(b"\x89PNG")


def mean_offers(tmp_path, capsys, memory, config):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config))
    usage = history(tmp_path, [20] * 900, memory)
    assert main(["backtest", usage, "--json", f"--config={path}"]) == 0
    policies = json.loads(capsys.readouterr().out)["resources"]["memory"]["policies"]
    return {name: score["meanOfferPercent"] for name, score in policies.items()}


@pytest.mark.parametrize("memory", [50, 56])
def test_steady_memory_lends_the_ceiling_less_its_headroom(tmp_path, capsys, memory):
    offers = mean_offers(tmp_path, capsys, memory, LENDING)
    assert offers["forecast"] == pytest.approx(80 - memory - 5, abs=0.02)


def test_no_policy_offers_what_eviction_would_take_back(tmp_path, capsys):
    config = {**LENDING, "eviction": {"memoryHighWatermark": 60, "memoryLowWatermark": 50}}
    offers = mean_offers(tmp_path, capsys, 50, config)
    assert offers["ratio"] == offers["threshold"] == 60 - RELIEF_MARGIN_PERCENT - 50
    assert offers["forecast"] == pytest.approx(5, abs=0.02)


def test_short_history_with_a_gap_gives_offers_and_says_why_it_has_no_score(tmp_path, capsys):
    out = tmp_path / "offers.csv"
    assert main(["backtest", history(tmp_path, [20, "NaN", 25]), f"--out={out}"]) == 0
    assert [line.split(",")[1] for line in out.read_text().split()[1:]] == [
        "50.00",
        "0.00",
        "45.00",
    ]
    printed = capsys.readouterr().out
    assert "over 25 hours" in printed
    assert "1 rows have no cpu figure" in printed


@pytest.mark.parametrize("flag", ["--out={}", "--plot={}.gif", "--out={}/below"])
def test_bad_output_paths_are_refused_and_the_input_is_kept(tmp_path, flag):
    path = write(tmp_path, CLEAN)
    assert main(["backtest", str(path), flag.format(path)]) == 2
    assert path.read_text() == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " | "),
        "Usage of node 1, January 2024\n\n"
        + CLEAN.replace(",", ";")
        .replace("\n", ";web 1, r2\n")
        .replace("web 1, r2", "Host, rack", 1),
        CLEAN.replace("9.5", '"9,5 %"'),
        f"Usage of node-1\n\n{CLEAN},,\n# exported today\n",
        CLEAN.replace(HEADER, " Time, CPU (%), Memory Percent"),
        "\n".join([HEADER, *CLEAN.split()[:0:-1]]),
        CLEAN + CLEAN,
        CLEAN + "Total,30.75,123.5\nAverage,10.25,41.2\n",
        CLEAN.replace(HEADER, f"```csv\n{HEADER}\ns,%,%") + "```",
        "\n".join(",".join(["note", *line.split(",")[::-1]]) for line in CLEAN.split()),
        dated(lambda t: t.isoformat()),
        dated(lambda t: f"{t:%d.%m.%Y %H:%M}"),
        dated(lambda t: f"{t:%m/%d/%y %I:%M %p}"),
        dated(lambda t: f"{t:%a, %d %b %Y %H:%M:%S} GMT"),
        dated(
            lambda t: f"{datetime.fromtimestamp(t.timestamp() + 3600, UTC):%b %d %Y %X} GMT+0100"
        ),
        dated(lambda t: f"{t:%Y%m%d%H%M}"),
        dated(lambda t: f"{t.timestamp() * 1000:.0f}"),
        dated(lambda t: f"{t.timestamp():,.0f}"),
        dated(lambda t: f"{t.timestamp() / 86400 + 25569:.8f}"),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, text):
    usage = read_usage(write(tmp_path, text))
    assert usage.times_s == TIMES
    assert usage.percents == {"cpu": [9.5, 10.25, 11], "memory": [40, 41, 42.5]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "utf-32-le"])
def test_any_usual_encoding_gives_the_clean_result(tmp_path, encoding):
    text = f"Auslastung für März, in €\n{CLEAN}".replace("\n", "\r\n")
    assert read_usage(write(tmp_path, text, encoding)) == read_usage(write(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: no header"),
        (CLEAN.replace("cpu_percent", "cpu_cores"), "line 1: no column for cpu"),
        (CLEAN.replace("timestamp", "date,time"), "line 1: 2 columns could be timestamp"),
        (HEADER, "no row below it"),
        (CLEAN.replace("10.25", "10,25"), "line 3: 4 cells.*decimal commas"),
        (CLEAN.replace(",41", ""), "line 3: 2 cells"),
        (CLEAN.replace("10.25", "250"), "line 3: cpu_percent: '250' is not between 0 and 100"),
        (CLEAN.replace("10.25", "inf"), "line 3: cpu_percent: 'inf' is not a number"),
        (CLEAN + "Peak,30,50\n", "line 5: timestamp: 'Peak' is not a time"),
        (CLEAN + f"{START},1,1\n", "line 5: line 2 has the same time"),
        (CLEAN + "1e99,1,1\n", "line 5: timestamp: '1e99' is not a time between"),
        (f"{HEADER}\n01/02/2024 10:00,1,1\n", "line 2: .*--date-order"),
        (f"{HEADER}\n01/13/2024,1,1\n14/01/2024,1,1\n", "line 3: .*month first"),
        (f"{HEADER}\n10:00,1,1\n", "line 2: .*lacks its year"),
        (f"{HEADER}\n2024-01-01 10:00 IST,1,1\n", "line 2: .*the zone 'IST'"),
        pytest.param(CLEAN + "\n" * (MAX_ROWS + 50), "limit of 250000 rows", id="too-long"),
    ],
)
def test_what_cannot_be_read_names_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"usage.csv: .*{message}"):
        read_usage(write(tmp_path, text))


@pytest.mark.parametrize(("order", "time_s"), [("dmy", 1706745600), ("mdy", 1704153600)])
def test_date_order_settles_an_ambiguous_date(tmp_path, order, time_s):
    assert read_usage(write(tmp_path, f"{HEADER}\n01/02/2024,5,5\n"), order).times_s == [time_s]


@pytest.mark.parametrize(
    ("figures", "column"), [("0.3,0.4", "cpu_percent"), ("30,0.3", "memory_percent")]
)
def test_column_that_may_hold_fractions_stops_the_command(tmp_path, capsys, figures, column):
    path = write(tmp_path, f"{HEADER}\n{START},{figures}\n")
    assert main(["backtest", str(path)]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"{path}: {column} never exceeds 1, so 0.3 may mean 30% or 0.3%" in printed.err
    assert "--unit fraction or --unit percent" in printed.err


@pytest.mark.parametrize(
    ("figures", "unit", "cpu", "memory"),
    [
        ("0.07,1", "fraction", 7, 100),
        ("0.07,1", "percent", 0.07, 1),
        ("0.07,40%", "fraction", 7, 40),
        ("0.07%,40", None, 0.07, 40),
        ("0,40", None, 0, 40),
    ],
)
def test_unit_or_percent_sign_settles_small_figures(tmp_path, figures, unit, cpu, memory):
    usage = read_usage(write(tmp_path, f"{HEADER}\n{START},{figures}\n"), unit=unit)
    assert usage.percents == {"cpu": [cpu], "memory": [memory]}


def test_fractions_give_the_offers_of_their_percentages(tmp_path):
    out = tmp_path / "offers.csv"
    assert main(["backtest", history(tmp_path, [0.3], 0.4), "--unit=fraction", f"--out={out}"]) == 0
    assert out.read_text().split()[1] == f"{START},40.00,10.00"


def test_fraction_above_one_names_its_line(tmp_path):
    with pytest.raises(InputError, match=r"line 2: cpu_percent: '9\.5' is not a fraction"):
        read_usage(write(tmp_path, CLEAN), unit="fraction")
