"""Node labels, per-node overrides and `config import`."""

import json
from pathlib import Path

import pytest
import yaml

from agent.config.load import parse
from basics.errors import InputError
from policies.api.view import NodeObject
from slackwater.cli import main
from tests.support.rig import OFFLINE, Rig

COLOCATION, OVERSUBSCRIPTION = "volcano.sh/colocation", "volcano.sh/oversubscription"
VOLCANO = {
    "globalConfig": {
        "cpuQosConfig": {"enable": True},
        "evictingConfig": {"evictingCPUHighWatermark": 70},
        "overSubscriptionConfig": {"overSubscriptionTypes": "cpu"},
        "networkQosConfig": {"qosCheckInterval": 10000000},
        "futureConfig": {"a": 1},
    },
    "nodesConfig": [
        {"selector": {}, "evictingConfig": {"evictingMemoryHighWatermark": 50}},
        {
            "selector": {"matchLabels": {"pool": "a"}},
            "evictingConfig": {"evictingCPULowWatermark": 20},
            "cpuBurstConfig": {"enable": True},
        },
        {"cpuQosConfig": {"enable": False}},
    ],
}
CONFIGMAP = {"kind": "ConfigMap", "data": {"colocation-config": json.dumps(VOLCANO)}}


def read(document):
    return parse(json.dumps(document), Path("c.json"))


@pytest.mark.parametrize(
    ("required", "labels", "enabled"),
    [
        (False, {}, "quotaBurst cpuSuppress resources"),
        (False, {COLOCATION: "false"}, "resources"),
        (False, {OVERSUBSCRIPTION: "false"}, "quotaBurst resources"),
        (True, {}, "resources"),
        (True, {COLOCATION: "True"}, "quotaBurst resources"),
        (True, {OVERSUBSCRIPTION: "1"}, "quotaBurst cpuSuppress resources"),
    ],
)
def test_node_labels_allow_features(required, labels, enabled):
    features = ["CPUBurst", "CPUThrottle", "Resources"]
    loaded = read({"agent": {"enabledFeatures": features, "requireNodeLabels": required}})
    assert loaded.for_node(labels).feature_names() == enabled.split()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"selector": {"matchLabel": {"a": "b"}}, "config": {}}, r"selector\.matchLabel"),
        (
            {"selector": {"matchExpressions": [{"key": "a", "operator": "in"}]}, "config": {}},
            "need values",
        ),
        ({"selector": {}, "config": {"quotaTurbo": {"highWaterMark": 90}}}, r"config\.quotaTurbo"),
        ({"selector": {}, "config": {"agent": {"cgroupRoot": "/x"}}}, "cannot differ"),
    ],
)
def test_bad_override_is_refused_at_load_on_every_node(override, message):
    with pytest.raises(InputError, match=rf"c.json: nodeOverrides\[0\].*{message}"):
        read({"nodeOverrides": [override]})


def test_nothing_changes_until_the_labels_are_known_and_any_label_change_counts(fs):
    expression = {"key": "pool", "operator": "In", "values": ["a"]}
    override = {
        "selector": {"matchExpressions": [expression]},
        "config": {"agent": {"enabledFeatures": []}},
    }
    rig = Rig(fs, "v2", {"nodeOverrides": [override]})
    rig.add_pod("batch", annotations=OFFLINE)
    rig.cluster.known = False
    assert rig.tick() == []
    rig.cluster.known = True
    for pool, idle in (("b", "1"), ("a", "0")):
        rig.cluster.node_object = NodeObject(labels={"pool": pool})
        rig.tick(0.1)
        assert rig.read("batch", "cpu.idle") == idle


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(VOLCANO),
        json.dumps({"kind": "List", "items": [CONFIGMAP]}),
        yaml.safe_dump(CONFIGMAP),
    ],
    ids=["bare", "list", "yaml"],
)
def test_import_keeps_volcanos_merging_and_lists_the_rest(tmp_path, capsys, text):
    (tmp_path / "volcano").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert main(["config", "import", str(tmp_path / "volcano")]) == 0
    out, notes = capsys.readouterr()
    loaded = read(json.loads(out))
    node = loaded.for_node({"pool": "a", OVERSUBSCRIPTION: "true"})
    marks = node.config.eviction
    assert (marks.cpu_high_watermark, marks.cpu_low_watermark, marks.memory_high_watermark) == (
        70,
        20,
        85,
    )
    assert "evicts offline work that does no harm" in notes
    assert (
        " ".join(node.feature_names())
        == "preemption.cpu quotaBurst overSubscription resources eviction"
    )
    assert (node.config.over_subscription.resource, loaded.warnings) == (("cpu",), ())
    for name in ("qosCheckInterval", "futureConfig.a", "nodesConfig[2]"):
        assert f"{name}: not carried over" in notes


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"kind": "Pod"}, "expected one ConfigMap"),
        (
            {"kind": "ConfigMap", "data": {"colocation-config": "{"}},
            "data.colocation-config: line 1",
        ),
        ({"globalConfig": {"cpuQosConfig": {"enable": "yes"}}}, "cpuQosConfig.enable"),
        (
            {"globalConfig": {"evictingConfig": {"evictingCPUHighWatermark": 800}}},
            "cpuHighWatermark",
        ),
    ],
)
def test_bad_import_exits_2(tmp_path, capsys, document, message):
    (tmp_path / "volcano").write_text(json.dumps(document))
    assert main(["config", "import", str(tmp_path / "volcano")]) == 2
    assert message in capsys.readouterr().err
