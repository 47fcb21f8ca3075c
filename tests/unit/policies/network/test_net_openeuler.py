"""Network priority through openEuler's /proc/qos, end to end on a fake kernel."""

import errno

import pytest

from policies.api.view import NodeObject
from policies.network.rates import LINK_RATE
from tests.support.fakekernel.bwm import BandwidthManager
from tests.support.rig import OFFLINE, Rig

RUBIK = {
    "preemption": {
        "resource": ["cpu", "memory", "net"],
        "net": {"waterline": 20, "bandwidthLow": 10, "bandwidthHigh": 100},
    }
}
VOLCANO = {"agent": {"enabledFeatures": ["NetworkQoS"]}}
CLASS_ID, OFFLINE_CLASS = "net_cls.classid", "4294967295"


def make_rig(fs, config):
    rig = Rig(fs, "openeuler", config)
    return rig, BandwidthManager(rig.kernel)


def run_pod(rig, name, **options):
    rig.add_pod(name, **options)
    return rig.kernel.spawn(rig.groups[f"{name}/main"])


def annotate_node(rig, rate):
    rig.cluster.node_object = NodeObject(annotations={LINK_RATE: rate})


def test_rates_hooks_and_classes_are_set_once(fs):
    rig, bwm = make_rig(fs, RUBIK)
    pids = {run_pod(rig, "web"), run_pod(rig, "batch", annotations=OFFLINE)}
    run_pod(rig, "host", annotations=OFFLINE)
    rig.cluster.manifests["host"]["spec"]["hostNetwork"] = True
    rig.cluster.publish()
    rig.tick()
    assert rig.feature("preemption.net")["support"] == "native"
    assert bwm.rates == {"net_qos_waterline": "20mb", "net_qos_bandwidth": "10mb,100mb"}
    assert bwm.hooked == {rig.kernel.own_pid, *pids}
    classes = [rig.read(name, CLASS_ID) for name in ("web", "batch", "batch/main", "host/main")]
    assert classes == ["0", OFFLINE_CLASS, OFFLINE_CLASS, OFFLINE_CLASS]
    assert (rig.tick(), rig.problems()) == ([], [])


def test_restore_takes_off_hooks_and_classes_even_inherited_ones(fs):
    rig, bwm = make_rig(fs, RUBIK)
    bwm.rates["net_qos_waterline"] = "1gb"
    run_pod(rig, "batch", annotations=OFFLINE)
    rig.tick()
    later = f"{rig.groups['batch']}/later"
    rig.kernel.mkdir(later)
    assert rig.read(later, CLASS_ID) == OFFLINE_CLASS

    assert rig.restore().failures == []

    assert {rig.read(name, CLASS_ID) for name in ("batch", "batch/main", later)} == {"0"}
    assert (bwm.hooked, bwm.rates["net_qos_waterline"]) == (set(), "1gb")


def test_pod_without_a_process_gets_its_other_marks_and_its_hook_later(fs):
    rig, bwm = make_rig(fs, RUBIK)
    rig.add_pod("batch", annotations=OFFLINE)
    rig.tick()
    marks = [rig.read("batch", name) for name in ("cpu.qos_level", "memory.qos_level", CLASS_ID)]
    assert marks == ["-1", "-1", OFFLINE_CLASS]
    for _ in range(2):  # The second time as after a restart of the sandbox.
        pid = rig.kernel.spawn(rig.groups["batch/main"])
        rig.tick()
        assert pid in bwm.hooked
        rig.kernel.exit(pid)


def test_failed_class_write_is_a_fault_until_the_pod_is_gone(fs):
    rig, _ = make_rig(fs, RUBIK)
    run_pod(rig, "batch", annotations=OFFLINE)
    rig.kernel.refuse(rig.groups["batch"], CLASS_ID, errno.EIO)
    rig.tick()
    assert rig.feature("preemption.net")["support"] == "native"
    assert [each.startswith(f"cannot write {CLASS_ID}") for each in rig.problems()] == [True]
    assert not any(change["knob"] == CLASS_ID for change in rig.engine.reporter.recent)
    rig.remove_pod("batch")
    tries = len(rig.kernel.refused)
    rig.tick(61)
    assert (rig.problems(), len(rig.kernel.refused)) == ([], tries)


@pytest.mark.parametrize("flavour", ["v1", "v2", "openeuler"])
def test_node_without_the_means_is_unavailable_and_not_at_fault(fs, flavour):
    rig = Rig(fs, flavour, VOLCANO)
    rig.add_pod("batch", annotations=OFFLINE)
    assert (rig.tick(), rig.problems()) == ([], [])
    feature = rig.feature("preemption.net")
    assert feature["support"] == "unavailable"
    assert "CAP_NET_ADMIN" in feature["remedy"]


def test_link_rate_is_read_again_and_a_broken_one_changes_nothing(fs):
    rig, bwm = make_rig(fs, VOLCANO)
    assert rig.tick() == []
    assert LINK_RATE in rig.feature("preemption.net")["remedy"]
    for rate, bandwidth in (("1000", "11mb,47mb"), ("10000", "119mb,476mb")):
        annotate_node(rig, rate)
        rig.tick()
        assert bwm.rates["net_qos_bandwidth"] == bandwidth
    annotate_node(rig, "10G")
    assert rig.tick() == []
    assert f"the node's {LINK_RATE} must be whole Mbit/s above 0, not '10G'" in rig.problems()


def test_rate_that_the_module_silently_refuses_is_reported(fs):
    rig, bwm = make_rig(fs, RUBIK)
    rig.kernel.refuse("/proc/qos", "net_qos_enable", errno.EROFS)
    rig.tick()
    assert bwm.rates["net_qos_bandwidth"] == ""
    assert any("bwmcli refused 10mb,100mb" in problem for problem in rig.problems())


def test_pod_with_an_egress_limit_is_left_to_the_cni(fs):
    rig, bwm = make_rig(fs, RUBIK)
    pid = run_pod(rig, "batch", annotations=OFFLINE | {"kubernetes.io/egress-bandwidth": "1M"})
    rig.tick()
    assert (rig.read("batch", CLASS_ID), pid in bwm.hooked) == ("0", False)
    assert [event["reason"] for event in rig.events if event["warning"]] == ["NetworkQoSSkipped"]
