import pytest

from policies.memory.memory_protection import ANNOTATION
from tests.support.rig import Rig, container

ON = {"agent": {"enabledFeatures": ["MemoryQoSV2"]}}
BOTH = {"requests": {"memory": "512Mi"}, "limits": {"memory": "1Gi"}}
BATCH = {part: {"kubernetes.io/batch-memory": sizes["memory"]} for part, sizes in BOTH.items()}
RATIOS = '{"memoryQos":{"highRatio":80,"lowRatio":50,"minRatio":10}}'
UNTOUCHED = ["max", "0", "0"]


def files(rig, name):
    return [rig.read(name, f"memory.{file}") for file in ("high", "low", "min")]


@pytest.mark.parametrize(
    ("text", "resources", "expected"),
    [
        # 858993459 and 53687091, in whole pages.
        (RATIOS, BOTH, ["858992640", "268435456", "53686272"]),
        (RATIOS, BATCH, ["858992640", "268435456", "53686272"]),
        (
            '{"memoryQos":{"highRatio":80,"lowRatio":100}}',
            {"requests": {"memory": "1Gi"}},
            ["max", "1073741824", "0"],
        ),
        ("{}", BOTH, UNTOUCHED),
        pytest.param(
            '{"MemoryQoS":{"lowratio":50}}', BOTH, ["max", "268435456", "0"], id="keys-in-any-case"
        ),
    ],
)
def test_ratios(fs, text, resources, expected):
    rig = Rig(fs, "v2", ON)
    rig.add_pod("db", annotations={ANNOTATION: text}, containers=[container(**resources)])
    rig.tick()
    assert (files(rig, "db/main"), rig.tick(), rig.problems()) == (expected, [], [])


def test_ancestors_hold_the_sum_and_everything_is_restored(fs):
    rig = Rig(fs, "v2", ON)
    for name, qos in (("db", "Burstable"), ("cache", "Guaranteed")):
        rig.add_pod(name, qos=qos, annotations={ANNOTATION: RATIOS}, containers=[container(**BOTH)])
    before = rig.kernel.snapshot()
    rig.tick()
    lows = [
        int(rig.read(name, "memory.low")) >> 20 for name in ("db", "kubepods/burstable", "kubepods")
    ]
    assert lows == [256, 256, 512]
    for name in ("db", "cache"):
        rig.annotate(name, {ANNOTATION: "{}"})
    rig.tick()
    assert rig.kernel.snapshot() == before


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        "[" * 500,
        "[" * 100_000,
        '{"memoryQos": 1}',
        '{"memoryQos":{"highRatio":0}}',
        '{"memoryQos":{"lowRatio":101}}',
        '{"memoryQos":{"lowRatio":"50"}}',
        '{"memoryQos":{"lowRate":50}}',
    ],
    ids=lambda text: text[:32],
)
def test_bad_annotation_costs_that_pod_alone_and_one_event(fs, text):
    rig = Rig(fs, "v2", ON)
    for name, annotation in (("bad", text), ("db", RATIOS)):
        rig.add_pod(name, annotations={ANNOTATION: annotation}, containers=[container(**BOTH)])
    rig.tick()
    rig.tick()
    assert (files(rig, "bad/main"), files(rig, "db/main")[1]) == (UNTOUCHED, "268435456")
    assert [(e["name"], e["reason"]) for e in rig.events if e["warning"]] == [
        ("bad", "BadAnnotation")
    ]
