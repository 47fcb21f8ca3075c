"""The dashboard and the alert rules, against the real metric names and promtool."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from benchmarks.day.dashboard import queries
from tests.support.prometheus import debian_tool
from tests.support.reference import metric_families

DIRECTORY = Path(__file__).parents[2] / "packaging" / "monitoring"
ALERTS = DIRECTORY / "alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
QUERIES = [query.text for query in queries(3600, 15)]
# For each alert: its series, the values of a healthy system and of a faulty one.
CASES = {
    "AgentDown": ("up", "1x90", "0x90"),
    "LoopStuck": ("slackwater_passes_total", "0+60x90", "5x90"),
    "PodsUnknown": ("slackwater_source_up", "1x90", "0x90"),
    "ConfigRejected": ("slackwater_config_rejected", "0x90", "1x90"),
    "ProtectionIneffective": ("slackwater_ineffective", "0x90", "1x90"),
    "Problem": ("slackwater_problems", "0x90", "1x90"),
    "FeatureUnavailable": ('slackwater_feature{support="unavailable"}', "_x90", "1x90"),
    "WeakPairing": ("slackwater_weak_pairings", "0x90", "1x90"),
    "FightingAnotherWriter": ('slackwater_writes_total{kind="repaired"}', "0+2x90", "0+120x90"),
    "EvictsOften": ('slackwater_evictions_total{outcome="evicted"}', "1x90", "0+1x90"),
    "SchedulerConfigRejected": ("slackwater_scheduler_config_rejected", "0x90", "1x90"),
    "PodsNotAdopted": ("slackwater_scheduler_unadopted_pods", "0x90", "1x90"),
    "SchedulerHasNoLeader": ("slackwater_scheduler_leader", "1x90", "0x90"),
    "ServiceWaits": (
        'slackwater_service_wait_beside_seconds_total{offline_workload="j"}',
        "0+5x90",
        "0+7x90",
    ),
    "LosesWork": ("slackwater_offline_lost_cpu_seconds_total", "0+90x90", "0+110x90"),
    "BatchOutOfMemory": (
        'slackwater_offline_losses_total{cause="oom_killed"}',
        "0x70 4x20",
        "0x70 6x20",
    ),
    "LentRoomIdle": (
        'slackwater_scheduler_idle_lent{resource="cpu",cause="gang"}',
        "900x90",
        "1100x90",
    ),
    "QueueStalled": ('slackwater_scheduler_waiting_demand{resource="cpu"}', "0x90", "500x90"),
}
# What every case has besides.
USUAL = {
    "up": "1x90",
    "slackwater_info": "1x5",
    "slackwater_offline_cpu_seconds_total": "0+1000x90",
    "slackwater_lent_cpu_seconds_total": "0+120x90",
}


@pytest.fixture(scope="module")
def promtool():
    program = debian_tool("promtool")

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_queries_use_real_metrics_and_labels():
    families = metric_families()
    for query in (*QUERIES, *(rule["expr"] for rule in RULES.values())):
        names = re.findall(r"(slackwater_\w+?)(?:_bucket|_count)?\b", query)
        assert names and set(names) <= families.keys(), query
        known = {"job", "instance", "le"}.union(*(families[name][1] for name in names))
        grouped = re.findall(r"\w+", " ".join(re.findall(r"(?:by|without) \(([^)]*)\)", query)))
        assert {*re.findall(r'(\w+)[=!][=~]?"', query), *grouped} <= known, query


def test_dashboard_queries_parse(promtool, tmp_path):
    rules = [{"record": f"panel_{n}", "expr": query} for n, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    promtool("check", "rules", ALERTS, tmp_path / "rules.yaml")


def check_alerts(promtool, directory, cases):
    """A case is an alert, the values of each series, and whether it fires at the end."""
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": key, "values": each} for key, each in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="Slackwater{name}", alertstate="firing"}})',
                    "eval_time": "90m",
                    "exp_samples": [{"labels": "{}", "value": 1}] * fires,
                }
            ],
        }
        for name, series, fires in cases
    ]
    (directory / "test.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", directory / "test.yaml")


def test_each_alert_fires_on_its_fault_and_not_before(promtool, tmp_path):
    assert {f"Slackwater{name}" for name in CASES} == RULES.keys()
    cases = [
        (name, USUAL | {series: values}, fires)
        for name, (series, healthy, faulty) in CASES.items()
        for values, fires in ((healthy, False), (faulty, True))
    ]
    check_alerts(promtool, tmp_path, cases)


def test_a_dead_scheduler_alerts_and_an_uninstalled_one_does_not(promtool, tmp_path):
    gone = {"slackwater_scheduler_leader": "1x5"}
    cases = [
        ("SchedulerHasNoLeader", gone | {"up": "1x5 0x85"}, True),
        ("SchedulerHasNoLeader", gone | {"up": "1x5"}, False),
    ]
    check_alerts(promtool, tmp_path, cases)


def test_no_alert_for_a_queue_that_moves_or_a_service_that_waits_alone(promtool, tmp_path):
    demand, _, waits = CASES["QueueStalled"]
    binds = {"slackwater_scheduler_wait_seconds_count": "0+1x90"}
    alone = {"slackwater_service_wait_beside_seconds_total": "0+30x90"}
    cases = [("QueueStalled", {demand: waits} | binds, False), ("ServiceWaits", alone, False)]
    check_alerts(promtool, tmp_path, cases)


def test_the_dashboard_counts_an_agents_first_evictions(promtool, tmp_path):
    """The counter appears only with them, so `increase` alone would see no rise."""
    (query,) = (each for each in QUERIES if "slackwater_evictions_total" in each)
    series = {"series": 'slackwater_evictions_total{instance="a"}', "values": "_x5 3x40"}
    checks = [
        {
            "expr": query,
            "eval_time": time,
            "exp_samples": [{"labels": "{}", "value": count}],
        }
        for time, count in (("10m", 3), ("30m", 0))
    ]
    test = {"interval": "1m", "input_series": [series], "promql_expr_test": checks}
    (tmp_path / "test.yaml").write_text(json.dumps({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")
