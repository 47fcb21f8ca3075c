"""`slackwater report` against a real Prometheus, which holds one small fleet for each case."""

import json
import re

import pytest

from agent.accounts import catalogue as c
from slackwater.cli import main
from slackwater.prometheus.client import Prometheus
from tests.packaging.programs import need
from tests.support.browser import Browser
from tests.support.fleet import DAY_S, HOUR_S, UNTIL, Life, joined, loss, scheduler, waits
from tests.support.prometheus import Server, backfill

ODD = '<img src=x onerror=alert(1)>"}) or vector(1) #\\.*\x1b[2J' + "é" * 60
SPAN_S, SHORT_S = 30 * HOUR_S, 2 * HOUR_S
OLD_S = 9 * DAY_S
FEATURES = [
    ("feature", {"feature": "guard", "support": "native"}, 1),
    ("feature", {"feature": "dynCache", "support": "unavailable"}, 1),
    ("weak_pairings", {"feature": "preemption.cpu"}, 2),
]
POOLED = waits(c.OTHER, c.OTHER, c.OTHER, 0.9)
LOSSES = [*loss(29 * HOUR_S, "evicted", 7200), *loss(240, "disrupted", 3600)]
LIVES = [
    Life(
        "plain", "a", SPAN_S + HOUR_S, rates=waits("shop", "web", "nightly", 0.2), gauges=FEATURES
    ),
    Life(
        "plain",
        "b",
        SPAN_S + HOUR_S,
        events=[*loss(SPAN_S + 600, "evicted", 99), *LOSSES],
        zero_seen=False,
    ),
    # The second life soon passes the first, so that no coarse look would see it fall.
    Life("restarts", "a", SPAN_S, SPAN_S - 600, events=loss(SPAN_S - 240, "oom_killed", 360)),
    Life("restarts", "a", SPAN_S - 720, 7200, events=loss(DAY_S, "oom_killed", 720)),
    Life("restarts", "a", 7080, target={"pod": "new"}),
    Life("gap", "a", SHORT_S, unscraped=range(1800, 5400)),
    Life("edge", "a", SPAN_S, unscraped=range(10 * HOUR_S, 20 * HOUR_S), rates=POOLED),
    Life("late", "a", OLD_S, unscraped=range(HOUR_S + 1, OLD_S + 1)),
    Life("dropped", "a", SHORT_S, dropped=(c.CPU_USED, c.LOSSES, c.WAITED)),
    Life("twice", "a", SHORT_S),
    Life("twice", "a", SHORT_S, target={"job": "again"}),
    Life("odd", ODD, SHORT_S, 3720, rates={(c.CPU_USED, ODD): 1} | waits(ODD, ODD, ODD, 0.5)),
    Life("odd", ODD, 3600, rates={(c.CPU_USED, ODD): 1}),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    home = tmp_path_factory.mktemp("prometheus")
    backfill(
        home, [*joined(LIVES), *scheduler("plain", SPAN_S + HOUR_S), *scheduler("edge", 6 * HOUR_S)]
    )
    with Server(home) as server:
        yield server.url


def command(url, cluster, seconds, *flags):
    where = [f"--prometheus={url}", f"--selector=cluster={cluster}"]
    return main(["report", *where, f"--since={seconds}s", UNTIL, *map(str, flags)])


@pytest.fixture
def report(url, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(cluster, seconds=SHORT_S, *flags):
        assert command(url, cluster, seconds, "--json", *flags) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


def test_the_figures_of_a_plain_fleet(report, tmp_path):
    found = report("plain", SPAN_S, "--cpu-price=0.5", "--memory-price=0.1")
    assert (found["start"], found["end"]) == ("2025-12-30T18:00:00Z", "2026-01-01T00:00:00Z")
    assert found["coreHours"] == pytest.approx(
        {"capacity": 480, "lent": 240, "requested": 120, "used": 180, "lost": 3, "won": 177}
        | {"percentWithBatch": 62.5, "percentWithoutBatch": 25}
    )
    assert (found["gibHours"]["won"], found["worth"]) == pytest.approx((480, 177 * 0.5 + 48))
    assert found["losses"]["evicted"] == {"count": 1, "coreHours": 2}
    assert found["losses"]["disrupted"] == {"count": 1, "coreHours": 1}
    assert found["losses"]["oom_killed"] == {"count": 0, "coreHours": 0}
    assert found["online"]["waitPercent"] == pytest.approx({"cpu": 0.5})
    (service,) = found["services"]
    assert (service["name"], service["node"], service["resource"]) == ("web", "a", "cpu")
    assert (service["waitedSeconds"], service["percentInSpells"]) == pytest.approx((2160, 20))
    assert service["beside"] == [
        {"namespace": "etl", "name": "nightly", "percent": pytest.approx(75)}
    ]
    assert [(each["node"], each["losses"]) for each in found["nodes"]] == [("a", 0), ("b", 2)]
    assert [each["namespace"] for each in found["namespaces"]] == ["etl"]
    idle = found["scheduler"].pop("idleCoreHours")
    assert idle == pytest.approx({"too_small": 90, "no_demand": 30}, rel=0.01)
    assert found["scheduler"]["meanWaitSeconds"] == pytest.approx(30)
    assert found["scheduler"]["meanWaitingCores"] == pytest.approx(6, rel=0.01)
    assert (found["warnings"], found["coveragePercent"]) == ([], 100)
    unavailable, weak, waited, unused = found["advice"]
    assert "dynCache is on, but cannot work on 1 node (a)" in unavailable
    assert "preemption.cpu protects only in part" in weak
    assert waited.startswith("shop/web waited 36 min, most of all beside etl/nightly. If its users")
    assert unused.startswith("50% of the CPU on offer stayed idle. The pieces were too small")
    assert list(tmp_path.iterdir()) == []


def test_restarts_are_spanned_exactly_and_named(report):
    found = report("restarts", SPAN_S)
    assert found["coreHours"]["used"] == pytest.approx(3 * (SPAN_S - 240) / HOUR_S, rel=1e-9)
    assert found["losses"]["oom_killed"] == {"count": 2, "coreHours": pytest.approx(0.3)}
    assert any("2 restarts of an agent, on a." in each for each in found["warnings"])


def test_a_gap_in_the_scrapes_is_blank_and_named_but_loses_nothing(report, tmp_path):
    found = report("gap", SHORT_S, "--out=page.html")
    assert found["coreHours"]["used"] == pytest.approx(6)
    (gap,) = (each for each in found["warnings"] if "no sample of any agent" in each)
    assert re.search(r"for 5\d min from 2025-12-31 22:3\d", gap)
    areas = re.findall(r'<path d="([^"]*)" class="batch"', (tmp_path / "page.html").read_text())
    assert [area.count("M") for area in areas] == [2, 2]


def test_a_gap_between_two_pages_and_one_in_the_schedulers_history(report):
    found = report("edge", SPAN_S)
    assert (found["coreHours"]["percentWithoutBatch"], found["gibHours"]["won"]) == (25, 240)
    assert found["scheduler"]["meanWaitingCores"] == pytest.approx(6)
    assert any("scheduler's accounts cover only 6 h" in each for each in found["warnings"])
    assert found["services"] == []


def test_a_server_that_allows_few_samples_is_asked_in_smaller_pieces(tmp_path, capsys):
    backfill(tmp_path, [*joined([Life("c", "a", DAY_S)]), *scheduler("c", DAY_S)])
    with Server(tmp_path, flags=["--query.max-samples=400"]) as server:
        assert command(server.url, "c", DAY_S, "--json") == 0, capsys.readouterr().err
    found = json.loads(capsys.readouterr().out)
    assert (found["coreHours"]["won"], found["online"]["waitPercent"]["cpu"]) == pytest.approx(
        (72, 0.5)
    )


def test_a_period_of_too_few_scrapes_is_refused(url, capsys):
    assert command(url, "plain", 300, "--json") == 2
    assert "scraped every 2 min" in capsys.readouterr().err


def test_what_an_agent_counted_before_its_first_scrape_is_left_out(report, tmp_path):
    found = report("late", SHORT_S, "--out=page.html")
    assert (found["coreHours"]["used"], found["coveragePercent"]) == pytest.approx((3, 50))
    assert found["coreHours"]["percentWithBatch"] == pytest.approx(62.5)
    assert any("only a part of the period on a (50%)" in each for each in found["warnings"])
    assert "Read with care: the accounts cover 50%" in (tmp_path / "page.html").read_text()


def test_a_missing_metric_is_unknown_and_not_zero(report, tmp_path):
    found = report("dropped", SHORT_S, "--out=page.html", "--cpu-price=1")
    cpu = found["coreHours"]
    assert (cpu["used"], cpu["won"], cpu["percentWithoutBatch"], found["worth"]) == (None,) * 4
    assert (found["losses"]["evicted"]["count"], found["scheduler"]) == (None, None)
    assert (found["online"]["waitPercent"], found["nodes"][0]["losses"]) == ({"cpu": None}, None)
    assert "no slackwater_offline_cpu_seconds_total, " in found["warnings"][0]
    assert "some metrics are missing" in (page := (tmp_path / "page.html").read_text())
    assert "No batch work" not in page


@pytest.mark.parametrize(
    ("cluster", "flag", "said"),
    [
        ("twice", "--json", "scrapes an agent twice"),
        ("nowhere", "--json", "Does it scrape the agents"),
        ("plain", "--out=page.pdf", "must end in .html"),
        ("plain", "--out=no/such/page.html", "there is no directory no/such"),
    ],
)
def test_what_cannot_give_a_true_page_is_refused(url, capsys, cluster, flag, said):
    assert command(url, cluster, SHORT_S, flag) == 2
    assert said in capsys.readouterr().err


def test_a_server_that_dies_midway_leaves_the_old_page(tmp_path, capsys, monkeypatch):
    backfill(tmp_path, joined([Life("c", "a", SHORT_S)]))
    page, ask = tmp_path / "page.html", Prometheus.at
    page.write_text("last week's")
    with Server(tmp_path) as server:

        def dying(self, query, time_s):
            if "increase" in query:
                server.process.kill()
                server.process.wait()
            return ask(self, query, time_s)

        monkeypatch.setattr(Prometheus, "at", dying)
        assert command(server.url, "c", SHORT_S, f"--out={page}") == 1
    out, err = capsys.readouterr()
    assert (out, page.read_text()) == ("", "last week's")
    assert "no report, since the waits from 2025-12-31 22:00 could not be read" in err


def test_names_stay_text_in_queries_and_the_terminal(url, report, capsys):
    found = report("odd")
    assert found["coreHours"]["used"] == pytest.approx(4 * (SHORT_S - 120) / HOUR_S)
    assert found["services"][0]["beside"][0]["name"] == ODD
    assert command(url, "odd", SHORT_S) == 0
    out = capsys.readouterr().out
    assert "\x1b" not in out
    assert "\\x1b[2J" in out
    assert "slackwater-report.html" in out


@pytest.mark.parametrize(("cluster", "seconds"), [("plain", SPAN_S), ("odd", SHORT_S)])
def test_the_page_in_a_browser(report, tmp_path, cluster, seconds):
    need("chromium")
    page = tmp_path / "page.html"
    report(cluster, seconds, f"--out={page}", "--cpu-price=0.035")
    with Browser(tmp_path / "profile") as browser:
        for width in (1366, 360):
            browser.open(page, width)
            (tmp_path / f"{width}.png").write_bytes(browser.screenshot())
            assert browser.evaluate("document.documentElement.scrollWidth") <= width
            sizes = (
                "[...document.querySelectorAll('main *')].map(e => getComputedStyle(e).fontSize)"
            )
            assert min(float(size[:-2]) for size in browser.evaluate(sizes)) >= 12
        assert browser.evaluate("document.querySelectorAll('img, script').length") == 0
        assert ("<img src=x" in browser.evaluate("document.body.innerText")) == (cluster == "odd")
        (tmp_path / "page.pdf").write_bytes(printed := browser.pdf())
        assert 1 <= len(re.findall(rb"/Type /Page\b", printed)) <= 4
        assert (browser.complaints, set(browser.requests) - {"data:,"}) == ([], {page.as_uri()})
