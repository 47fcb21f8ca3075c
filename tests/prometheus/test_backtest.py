"""`backtest --prometheus` on node_exporter's history, in a real Prometheus."""

import json
import random
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from slackwater.backtest import fleet, history
from slackwater.backtest.usage import HEADER
from slackwater.cli import main
from slackwater.prometheus.client import Prometheus
from tests.support.prometheus import Server, backfill

HOURS, END_S, GIB = 50, 1_772_323_200, 1 << 30
START_S = END_S - HOURS * 3600
ODD = '<script>alert("a|b")</script>\\\x1b[2J'
DRAW = random.Random(1)
MINUTES = [
    (DRAW.randint(15, 30) + 40 * (DRAW.random() < 0.003), DRAW.randint(40, 44))
    for _ in range(HOURS * 60)
]


def exporter(case, hours=(0, HOURS), *, every_s=60, cpus=2, use=(25, 50), **more):
    """A node's series. `use` is CPU and memory in percent, or a list with that for each minute."""
    boot_h, drop = more.pop("boot_h", -100), more.pop("drop", ())
    memory, hostname = more.pop("memory", {}), more.pop("hostname", None)
    labels = {"case": case, "job": "node", "instance": "10.0.0.1:9100", **more}
    first_s, last_s = (START_S + round(3600 * each) - 7 for each in hours)
    times_s = range(first_s, last_s + 1, every_s)
    uses = [use if isinstance(use, tuple) else use[(t - START_S) // 60] for t in times_s]
    idle_s = [(first_s - START_S - 3600 * boot_h) * 0.7]
    for cpu, _ in uses[1:]:
        idle_s.append(idle_s[-1] + every_s * (95 - cpu) / 100)
    counters = {"idle": idle_s, "iowait": [(t - START_S - 3600 * boot_h) / 20 for t in times_s]}
    total = cpus * 4 * GIB
    for mode in counters.keys() - set(drop):
        for cpu in range(cpus):
            samples = zip(times_s, counters[mode], strict=True)
            yield "node_cpu_seconds_total", {**labels, "cpu": str(cpu), "mode": mode}, samples
    if "memory" not in drop:
        available = [(t, total * (100 - x) / 100) for t, (_, x) in zip(times_s, uses, strict=True)]
        yield "node_memory_MemAvailable_bytes", labels, available
        for name, value in {"MemTotal_bytes": total, **memory}.items():
            yield f"node_memory_{name}", labels, [(t, value) for t in times_s]
    if hostname:
        uname = {**labels, "nodename": hostname, "sysname": "Linux"}
        uname["exported_release" if "release" in labels else "release"] = "6.1"
        yield "node_uname_info", uname, [(t, 1) for t in times_s]


POOLS = {"MemTotal_bytes": 12 * GIB}
EXPORTERS = [
    exporter("one", use=MINUTES),
    *(exporter(f"every{each}", every_s=each) for each in (15, 120, 300)),
    exporter("sizes", instance="small", cpus=1, use=(70, 50)),
    exporter("sizes", instance="large", cpus=4, use=(20, 50)),
    exporter("gap", (0, 30)),
    exporter("gap", (40, HOURS)),
    exporter("reboot", (0, 30.5)),
    exporter("reboot", (30.5 + 1 / 60, HOURS), boot_h=30.5),
    exporter("resize", (0, 30.4)),
    exporter("resize", (30.5, HOURS), cpus=4, boot_h=30.45),
    exporter("pod", (0, 30.5), pod="a", hostname="web", release="helm"),
    exporter("pod", (30.5, HOURS), pod="b", hostname="web", release="helm", instance="10.0.9.9:80"),
    exporter("twice", node="web"),
    exporter("twice", job="again", every_s=30, instance="10.0.0.1:9101"),
    *(exporter("clusters", cluster=name) for name in ("east", "west")),
    exporter("sites", site="a"),
    exporter("sites", site="b", boot_h=-200),
    exporter("brief", instance="old"),
    exporter("brief", (10.2, 10.7), instance="spot"),
    exporter("young", (20, HOURS)),
    exporter("pools", memory={**POOLS, "Hugetlb_bytes": 4 * GIB}),
    exporter("pages", memory={**POOLS, "HugePages_Total": 4, "Hugepagesize_bytes": GIB}),
    exporter("noidle", drop=["idle"]),
    exporter("lostidle", (0, 30)),
    exporter("lostidle", (30 + 1 / 60, HOURS), drop=["idle"]),
    exporter("noiowait", drop=["iowait"]),
    exporter("nomemory", drop=["memory"]),
    exporter("odd", instance=ODD),
]


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blocks")
    backfill(directory, (series for each in EXPORTERS for series in each))
    return directory


@pytest.fixture(scope="module")
def url(blocks, tmp_path_factory):
    with Server(shutil.copytree(blocks, tmp_path_factory.mktemp("plain") / "server")) as server:
        yield server.url


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(url, case, *flags):
    until = datetime.fromtimestamp(END_S, UTC).isoformat()
    period = [f"--since={HOURS}h", f"--until={until}"]
    return ["backtest", f"--prometheus={url}", f"--selector=case=~{case}", *period, *flags]


@pytest.fixture
def backtest(url, capsys):
    def run(case, *flags, url=url, status=0):
        assert main(command(url, case, "--json", *flags)) == status
        return json.loads(capsys.readouterr().out)

    return run


def kinds(summary):
    return {each["kind"] for each in summary["findings"]} - {"underAWeek"}


def figures(summary, name):
    return [each[name] for each in summary["resources"].values()]


@pytest.mark.parametrize("config", [{}, {"overSubscription": {"policy": "ratio", "ceiling": 70}}])
def test_one_node_agrees_with_the_file_form(backtest, capsys, config):
    slots = [zip(*MINUTES[at : at + 5], strict=True) for at in range(0, len(MINUTES), 5)]
    rows = (f"{START_S + 300 * n},{max(a)},{max(b)}" for n, (a, b) in enumerate(slots, 1))
    Path("usage.csv").write_text("\n".join([HEADER, *rows]))
    Path("config.json").write_text(json.dumps(config))
    assert main(["backtest", "usage.csv", "--json", "--config=config.json", "--out=out.csv"]) == 0
    wanted = json.loads(capsys.readouterr().out)["resources"]
    offers = [line.split(",") for line in Path("out.csv").read_text().splitlines()[1:]]

    summary = backtest("one", "--config=config.json")
    for column, (resource, size) in enumerate((("cpu", 2), ("memory", 8)), 1):
        got = summary["resources"][resource]
        assert {key: got[key] for key in wanted[resource]} == wanted[resource]
        hours = sum(float(row[column]) for row in offers) / 100 * size / 12
        assert got["offeredHours"] == pytest.approx(hours, abs=0.01)
    assert wanted["cpu"]["policies"]["forecast"]["overrunPercent"] > 0
    mean = sum(cpu for cpu, _ in MINUTES) / len(MINUTES)
    assert figures(summary, "usedPercent")[0] == pytest.approx(mean, abs=0.01)


@pytest.mark.parametrize(
    ("case", "core_hours", "gib_hours", "found"),
    [
        ("every15", 100, 400, ""),
        ("every120", 100, 400, "rarelyScraped"),
        ("every300", 100, 400, "rarelyScraped"),
        ("gap", 80, 320, "cpuGaps memoryGaps outage"),
        ("reboot", 100, 400, "counterReset"),
        ("resize", 139, 555, "counterReset resized cpuGaps memoryGaps outage"),
        ("pod", 100, 400, "relabelled"),
        ("twice", 100, 400, "scrapedTwice"),
        ("clusters", 200, 800, ""),
        ("sites", 200, 800, ""),
        ("brief", 101, 404, "cameOrWent notScored"),
        ("young", 60, 240, "beginsLate"),
        ("pools", 100, 400, ""),
        ("pages", 100, 400, ""),
        ("lostidle", 60, 400, "cpuGaps"),
    ],
)
def test_a_steady_node_looks_steady_whatever_befalls_its_metrics(
    backtest, case, core_hours, gib_hours, found
):
    summary = backtest(case)
    assert figures(summary, "capacityHours") == pytest.approx([core_hours, gib_hours], rel=0.005)
    assert figures(summary, "usedPercent") == [25, 50]
    # One false peak, at the edge of a gap, would lower what the oracle offers.
    oracles = [each["oracle"]["meanOfferPercent"] for each in figures(summary, "policies")]
    assert oracles == [55, 30]
    assert kinds(summary) == set(found.split())


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("pod", ["web"]),
        ("clusters", ["10.0.0.1:9100 (cluster=east)", "10.0.0.1:9100 (cluster=west)"]),
        ("sites", ["10.0.0.1:9100 (site=a)", "10.0.0.1:9100 (site=b)"]),
    ],
)
def test_nodes_get_names_that_tell_them_apart(backtest, case, names):
    assert [each["name"] for each in backtest(case)["nodes"]] == names


def test_a_change_of_labels_costs_no_offer_and_a_resize_does(backtest):
    steady = figures(backtest("pools"), "offeredPercent")
    assert figures(backtest("pod"), "offeredPercent") == steady
    assert figures(backtest("resize"), "offeredPercent")[1] < steady[1] - 3


@pytest.mark.parametrize(
    ("case", "used", "kind"),
    [
        ("noidle", [None, 50], "cpuMissing"),
        ("nomemory", [25, None], "memoryMissing"),
        ("noiowait", [30, 50], "noIowait"),
    ],
)
def test_a_missing_metric_is_named_and_is_not_zero(backtest, case, used, kind):
    summary = backtest(case, "--cpu-price=1", "--memory-price=1", "--out=page.html")
    assert (figures(summary, "usedPercent"), kinds(summary)) == (used, {kind})
    assert [each is None for each in figures(summary, "worth")] == [each is None for each in used]
    assert ("unknown" in Path("page.html").read_text()) == (None in used)


def test_large_nodes_weigh_more_and_prices_make_money(backtest):
    summary = backtest("sizes", "--cpu-price=0.5", "--memory-price=0.1")
    cpu, memory = summary["resources"].values()
    assert (cpu["usedPercent"], cpu["policies"]["oracle"]["meanOfferPercent"]) == (30, 50)
    assert cpu["offeredHours"] == pytest.approx(
        sum(each["cpu"]["offeredHours"] for each in summary["nodes"]), abs=0.02
    )
    worth = cpu["offeredHours"] / 2 + memory["offeredHours"] / 10
    assert summary["worth"] == pytest.approx(worth, abs=0.02)
    assert summary["worthPer30Days"] == pytest.approx(worth * 720 / HOURS, rel=0.001)
    assert not list(Path().iterdir())


def test_a_resource_that_the_config_does_not_lend_is_not_on_offer(backtest):
    Path("config.json").write_text('{"overSubscription": {"resource": ["cpu"]}}')
    cpu, memory = figures(backtest("pools", "--config=config.json"), "offeredHours")
    assert cpu > 40 and memory == 0


def test_a_name_is_text_on_the_terminal_and_the_page(url, capsys):
    assert main(command(url, "odd|nomemory", "--currency=<b>", "--cpu-price=1")) == 0
    shown, page = capsys.readouterr().out, Path("slackwater-backtest.html").read_text()
    assert "2 nodes over 2.1 days" in shown and "for the CPU alone" in shown
    assert "&lt;script&gt;" in page and "<script" not in page and "worth <b>" not in page
    assert main(command(url, "odd", "--since=3h")) == 0
    shown = capsys.readouterr().out
    assert "<script>" in shown and "\x1b" not in shown + page
    assert "an offer, not use" in shown and "an offer, not use" in page


def test_no_figures_at_all_is_an_error(url, capsys):
    assert main(command(url, "none")) == 1
    assert "has no figures of node_cpu_seconds_total" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_limits_on_samples_and_batches_change_nothing(backtest, blocks, tmp_path, monkeypatch):
    wanted = backtest("sizes|twice|brief")
    monkeypatch.setattr(history, "ANSWER_POINTS", 1)
    directory = shutil.copytree(blocks, tmp_path / "server")
    with Server(directory, flags=["--query.max-samples=2000"]) as server:
        assert backtest("sizes|twice|brief", url=server.url) == wanted


def test_a_server_that_dies_midway_leaves_a_result_that_says_so(
    backtest, blocks, tmp_path, monkeypatch
):
    monkeypatch.setattr(history, "ANSWER_POINTS", 1)
    monkeypatch.setattr(fleet, "_QUERIES_AT_ONCE", 1)
    over = Prometheus.over
    with Server(shutil.copytree(blocks, tmp_path / "server")) as server:

        def dying(self, query, *times):
            if "small" in query:
                self.warnings["a store is slow"] = None
                server.process.kill()
                server.process.wait()
            return over(self, query, *times)

        monkeypatch.setattr(Prometheus, "over", dying)
        summary = backtest("sizes", "--out=page.html", url=server.url, status=1)
    assert (summary["complete"], figures(summary, "capacityHours")) == (False, [200, 800])
    assert kinds(summary) == {"serverFailed", "serverWarning"}
    assert summary["findings"][0]["nodes"] == ["small"]
    assert '<p class="caution">The server failed midway' in Path("page.html").read_text()
