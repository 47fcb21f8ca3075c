import json
import os
import tarfile
from pathlib import Path

import pytest

from slackwater.cli import main
from tests.support.rig import Rig


def doctor(capsys, *flags):
    assert main(["doctor", "--json", *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert main(["doctor", *flags]) == 0
    return report, capsys.readouterr().out


def cpu_feature(report):
    return next(item for item in report["features"] if item["name"] == "preemption.cpu")


@pytest.mark.parametrize(
    ("flavour", "support", "weak"), [("openeuler", "native", 0), ("v2", "fallback", 3)]
)
def test_weak_pairings_are_named_with_a_remedy_and_nothing_is_written(
    fs, capsys, flavour, support, weak
):
    rig = Rig(fs, flavour)
    report, text = doctor(capsys)
    assert (cpu_feature(report)["support"], len(cpu_feature(report)["weakPairings"])) == (
        support,
        weak,
    )
    assert ("online Guaranteed beside offline Burstable" in text) == bool(weak)
    assert rig.kernel.writes == []


@pytest.mark.parametrize(
    ("program", "name"), [("rubik", "Rubik"), ("vc-agent", "Volcano"), ("koordlet", "Koordinator")]
)
def test_another_agent_on_the_node_is_named(fs, capsys, program, name):
    kernel = Rig(fs).kernel
    peer, reader = kernel.spawn(""), kernel.spawn("")
    fs.create_file(f"/proc/{peer}/cmdline", contents=f"/usr/bin/{program}\0-v\0")
    fs.create_file(f"/proc/{reader}/cmdline", contents="less\0rubik\0")
    (finding,) = doctor(capsys)[0]["findings"]
    assert finding["message"].startswith(name)
    assert f"PID {peer})" in finding["message"]


def test_failed_reading_leaves_the_json_whole(fs, capsys):
    Rig(fs)
    Path("/proc/meminfo").write_text("")
    Path("/proc/stat").write_text("")
    assert cpu_feature(doctor(capsys)[0])["support"] == "fallback"


@pytest.mark.skipif("SLACKWATER_DATA" not in os.environ, reason="SLACKWATER_DATA is not set")
@pytest.mark.parametrize(
    ("tree", "mode", "driver", "runtimes", "cpu"),
    [
        ("cgroup-v1-k8s-systemd", "v1", "systemd", ["containerd"], "lowest CPU weight"),
        ("cgroup-v1-docker-plus-v2-scope", "v1", None, [], "lowest CPU weight"),
        ("cgroup-v2-session", "v2", None, [], "gets cpu.idle"),
        ("cgroup-hybrid", "hybrid", None, [], "no cgroup has the cpu controller"),
    ],
)
def test_captured_trees(tmp_path, capsys, tree, mode, driver, runtimes, cpu):
    with tarfile.open(Path(os.environ["SLACKWATER_DATA"], "trees.tar.gz")) as archive:
        archive.extractall(tmp_path, [m for m in archive if f"/{tree}/" in m.name], filter="data")
    root = tmp_path / "trees" / tree / "sys"
    settings = {"agent": {"cgroupRoot": f"{root}/fs/cgroup", "sysRoot": str(root)}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    report, _ = doctor(capsys, "--config", str(tmp_path / "config.json"))
    assert [report["cgroups"][key] for key in ("mode", "driver", "runtimes")] == [
        mode,
        driver,
        runtimes,
    ]
    assert cpu in cpu_feature(report)["reason"]
