"""The annotation volcano.sh/blkio-limit, end to end on fake kernels."""

import json
import os
import stat

import pytest

from policies.disk.blkio_annotation import ANNOTATION, parse
from tests.support.rig import Rig

CONFIG = {"agent": {"enabledFeatures": ["ioLimit"]}}
READ_BPS = "blkio.throttle.read_bps_device"


def asks(**lists):
    document = {
        f"device_{name}": [{"device": device, "value": value} for device, value in items.items()]
        for name, items in lists.items()
    }
    return {ANNOTATION: json.dumps(document)}


def make_rig(fs, flavour):
    rig = Rig(fs, flavour, CONFIG)
    rig.kernel.add_disk("sda", 8, 0, partitions=1)
    rig.kernel.add_disk("sdb", 8, 16)
    return rig


@pytest.fixture(params=["v1", "v2"])
def rig(request, fs):
    return make_rig(fs, request.param)


def read_limits(rig, name):
    lines = rig.read(name, "io.max" if rig.v2 else READ_BPS).splitlines()
    return {line.split()[0]: line.split()[1].removeprefix("rbps=") for line in lines}


def test_each_list_goes_to_its_v1_file(fs):
    rig = make_rig(fs, "v1")
    names = ("read_bps", "write_bps", "read_iops", "write_iops")
    lists = {name: {"/dev/sda": str(100 + n)} for n, name in enumerate(names)}
    rig.add_pod("db", annotations=asks(**lists))
    rig.tick()
    found = [rig.read("db/main", f"blkio.throttle.{name}_device") for name in names]
    assert found == ["8:0 100", "8:0 101", "8:0 102", "8:0 103"]
    assert rig.read("db", READ_BPS) == ""


def test_v2_gets_what_io_max_accepts_and_then_rests(fs):
    rig = make_rig(fs, "v2")
    lists = {"read_bps": "4096", "write_bps": "0", "read_iops": "1", "write_iops": "5000000000"}
    rig.add_pod("db", annotations=asks(**{name: {"8:0": n} for name, n in lists.items()}))
    rig.tick()
    assert rig.read("db/main", "io.max") == "8:0 rbps=4096 wbps=max riops=2 wiops=max"
    assert (rig.tick(), rig.kernel.refused) == ([], [])


def test_two_devices_take_one_write_each_and_only_differences_follow(rig):
    rig.add_pod("db", annotations=asks(read_bps={"/dev/sda": "1000", "8:16": "2000"}))
    assert len(rig.tick()) == 2
    assert read_limits(rig, "db/main") == {"8:0": "1000", "8:16": "2000"}
    assert rig.tick(31) == []
    rig.annotate("db", asks(read_bps={"/dev/sda": "1000", "8:16": "3000"}))
    assert [text for _, text in rig.tick()] == ["8:16 rbps=3000" if rig.v2 else "8:16 3000"]


def test_broken_annotation_keeps_its_limits_through_a_restart_and_spares_others(rig):
    rig.add_pod("db", annotations=asks(read_bps={"/dev/sda": "1000"}))
    rig.tick()
    rig.annotate("db", {ANNOTATION: "{"})
    assert rig.tick() == []

    rig.start()
    rig.add_pod("other", annotations=asks(read_bps={"/dev/sdb": "2000"}))
    rig.tick()

    assert read_limits(rig, "db/main") == {"8:0": "1000"}
    assert read_limits(rig, "other/main") == {"8:16": "2000"}
    assert {event["name"] for event in rig.events if event["warning"]} == {"db"}
    assert rig.problems()[0].startswith(f"{ANNOTATION}: invalid JSON at character 2")
    rig.restore()
    assert read_limits(rig, "db/main") == {}


def test_restarted_container_is_limited_even_while_the_annotation_is_broken(rig):
    pod = rig.add_pod("db", annotations=asks(read_bps={"/dev/sda": "1000"}))
    rig.kernel.mkdir(f"{pod}/sandbox")
    rig.tick()
    rig.annotate("db", {ANNOTATION: "{"})
    rig.kernel.rmdir(rig.groups["db/main"])
    rig.kernel.mkdir(f"{pod}/restarted")
    rig.tick(61)
    assert read_limits(rig, f"{pod}/restarted") == {"8:0": "1000"}


@pytest.mark.parametrize("after", [{}, {ANNOTATION: "{}"}], ids=["removed", "emptied"])
def test_dropping_the_annotation_brings_back_what_was_there(rig, after):
    rig.add_pod("db", annotations=asks(read_bps={"/dev/sda": "1000", "/dev/sdb": "2000"}))
    earlier = ("io.max", "8:0 rbps=7000") if rig.v2 else (READ_BPS, "8:0 7000")
    rig.kernel.write(rig.groups["db/main"], *earlier)
    rig.tick()
    assert read_limits(rig, "db/main") == {"8:0": "1000", "8:16": "2000"}
    rig.annotate("db", after)
    rig.tick()
    assert read_limits(rig, "db/main") == {"8:0": "7000"}


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ("/dev/tty9", "is not a block device"),
        ("/dev/sdz", "does not exist on this node"),
        ("9:9", "is not a block device of this node"),
        ("sda", "is neither MAJOR:MINOR nor a path that begins with /dev/"),
        ("/dev/../etc/passwd", "is not a path inside /dev"),
        ("/dev/away", "leads out of /dev"),
    ],
)
def test_bad_device_is_named_and_nothing_is_lifted(fs, device, cause):
    rig = make_rig(fs, "v1")
    fs.create_file("/dev/tty9").st_mode = stat.S_IFCHR | 0o600
    os.symlink("/sys", "/dev/away")
    rig.add_pod("db", annotations=asks(read_bps={"/dev/sda": "1000"}))
    rig.tick()
    rig.annotate("db", asks(read_bps={device: "1000", "/dev/sdb": "2000"}))
    rig.tick()
    assert rig.problems() == [f"{ANNOTATION}: device {device!r} {cause}; earlier limits stay"]
    assert read_limits(rig, "db/main") == {"8:0": "1000", "8:16": "2000"}


def test_partition_stands_for_its_disk_and_the_lower_limit_wins(rig):
    rig.add_pod("db", annotations=asks(read_bps={"/dev/sda1": "1000", "/dev/sda": "2000"}))
    rig.tick()
    assert read_limits(rig, "db/main") == {"8:0": "1000"}


def test_v1_limits_reach_a_nested_cgroup_and_spare_the_runtimes_monitor(fs):
    rig = make_rig(fs, "v1")
    pod = rig.add_pod("db", annotations=asks(read_bps={"/dev/sda": "1000"}))
    nested, monitor = f"{rig.groups['db/main']}/container", f"{pod}/crio-conmon-abc"
    rig.kernel.mkdir(nested)
    rig.kernel.mkdir(monitor)
    rig.tick()
    assert (read_limits(rig, nested), read_limits(rig, monitor)) == ({"8:0": "1000"}, {})


def test_letter_case_spaces_and_bare_numbers_give_the_same_items():
    clean = parse('{"device_read_bps": [{"device": "8:0", "value": "10"}]}')
    loose = '\ufeff{"Device_Read_BPS":\r\n[{"Device": " 8:0 ", "VALUE": 10}],'
    assert parse(loose + '"device_write_bps": null}') == clean
    assert [item.limit for item in clean.items] == [10]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[]", "must be a JSON object"),
        ('{"device_read_pbs": []}', "unknown key 'device_read_pbs'"),
        ('{"device_read_bps": {}}', "device_read_bps must be a list"),
        ('{"device_read_bps": [], "device_read_bps": []}', "is given twice"),
        ('{"device_read_bps": [{"value": "1"}]}', "device_read_bps[0]: expected"),
        ('{"device_read_bps": [{"device": "8:0", "value": "10Mi"}]}', "not '10Mi'"),
        ('{"device_read_bps": [{"device": "8:0", "value": -1}]}', "not '-1'"),
        ('{"device_read_bps": [{"device": "8:0", "value": 1.5}]}', "a whole number"),
        pytest.param(json.dumps({"device_read_bps": [1] * 65}), "limit of 64 items", id="many"),
        pytest.param("[" * 16_000, "nested too deeply", id="deep"),
        pytest.param(" " * 20_000, "limit of 16384 characters", id="long"),
    ],
)
def test_fault_is_explained(text, fault):
    parsed = parse(text)
    assert parsed.items == ()
    assert fault in parsed.faults[0]
