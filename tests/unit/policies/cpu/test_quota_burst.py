import pytest

from policies.cpu.quota_burst import ENABLE, TIME
from tests.support.rig import Rig, container

ON = {"agent": {"enabledFeatures": ["quotaBurst"]}}


def pod(fs, flavour, annotations, limits, config=ON):
    rig = Rig(fs, flavour, config)
    containers = [
        container(name, limits={"cpu": cpu} if cpu else {})
        for name, cpu in zip("ab", limits, strict=True)
    ]
    rig.add_pod("web", annotations=annotations, containers=containers)
    rig.tick()
    return rig


def bursts(rig):
    file = "cpu.max.burst" if rig.v2 else "cpu.cfs_burst_us"
    return [int(rig.read(name, file)) for name in ("web/a", "web/b", "web")]


@pytest.mark.parametrize("flavour", ["v2", "openeuler"])
@pytest.mark.parametrize(
    ("annotations", "limits", "expected", "reports"),
    [
        pytest.param({TIME: "2000"}, ("1", "500m"), [2000, 2000, 4000], 0, id="rubik"),
        pytest.param({TIME: "60000"}, ("1", "500m"), [60000, 50000, 110000], 1, id="above-quota"),
        pytest.param({TIME: "2000"}, ("1", None), [2000, 0, 0], 0, id="unlimited-container"),
        pytest.param({TIME: "2000"}, ("8", None), [0, 0, 0], 0, id="whole-node"),
        pytest.param({TIME: "-1"}, ("1", "1"), [0, 0, 0], 1, id="negative"),
        pytest.param({TIME: "2ms"}, ("1", "1"), [0, 0, 0], 1, id="unit"),
        pytest.param({TIME: " 5"}, ("1", "1"), [0, 0, 0], 1, id="space"),
        pytest.param({TIME: ""}, ("1", "1"), [0, 0, 0], 0, id="empty"),
        pytest.param({ENABLE: "true"}, ("2", None), [200000, 0, 0], 0, id="volcano-whole-quota"),
        pytest.param(
            {ENABLE: "true", TIME: "50000"}, ("2", "300m"), [50000, 30000, 80000], 0, id="volcano"
        ),
        pytest.param(
            {ENABLE: "true", TIME: "x"}, ("2", None), [200000, 0, 0], 1, id="volcano-junk"
        ),
        pytest.param({ENABLE: "false", TIME: "2000"}, ("1", "1"), [0, 0, 0], 0, id="switched-off"),
        pytest.param({ENABLE: "maybe"}, ("1", "1"), [0, 0, 0], 1, id="bad-switch"),
    ],
)
def test_annotations(fs, flavour, annotations, limits, expected, reports):
    rig = pod(fs, flavour, annotations, limits)
    assert (bursts(rig), rig.tick(), rig.kernel.refused) == (expected, [], [])
    assert sum(event["warning"] for event in rig.events) == reports


def test_removing_the_annotation_restores(fs):
    rig = pod(fs, "v1", {TIME: "2000"}, ("1", "1"))
    rig.annotate("web", {})
    rig.tick()
    assert bursts(rig) == [0, 0, 0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"agent": {"enabledFeatures": ["quotaBurst", "quotaTurbo"]}}, "gets turbo"),
        (ON | {"quotaBurst": {"namespaces": ["shop"]}}, "quotaBurst.namespaces"),
    ],
)
def test_pod_that_may_not_burst_is_told_why(fs, config, message):
    rig = pod(fs, "v2", {TIME: "2000", "volcano.sh/quota-turbo": "true"}, ("1", "1"), config)
    assert bursts(rig) == [0, 0, 0]
    assert message in rig.problems()[0]


def test_old_kernel_makes_it_unavailable(fs):
    rig = pod(fs, "v1-old", {TIME: "2000"}, ("1", "1"))
    assert (rig.feature("quotaBurst")["support"], rig.kernel.writes) == ("unavailable", [])
