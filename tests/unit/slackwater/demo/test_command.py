import argparse
import json
import tempfile
from pathlib import Path

import pytest

from slackwater.demo import command, report, scratch
from slackwater.demo.sample import Change


@pytest.fixture(autouse=True)
def no_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "CGROUP_ROOT", tmp_path / "absent")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def demo(out="chart.png"):
    return command.run(argparse.Namespace(out=Path(out), rounds=None, json=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "chart.txt"}, "chart.txt: the name must end in"),
        ({"out": "absent/chart.png"}, "there is no directory absent"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message, capsys):
    assert demo(**options) == 2
    assert message in capsys.readouterr().err


def test_without_cgroups_the_real_agent_decides_on_a_sample(tmp_path, capsys):
    assert demo() == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert "Nothing can be measured here: cannot read the cgroup root" in printed.err
    assert result["mode"] == "sample"
    changed = {(each["subject"], each["file"]): each["after"] for each in result["changes"]}
    assert changed["training", "cpu.idle"] == changed["transcode", "cpu.idle"] == "1"
    assert not {"web", "database"} & {subject for subject, _ in changed}
    assert list(tmp_path.iterdir()) == []


def test_a_sample_is_labelled_as_one(capsys):
    report.print_sample([Change("training", "cpu.idle", "0", "1", "it yields")])
    printed = capsys.readouterr().out
    assert printed.startswith("SAMPLE, not a measurement")
    assert "cpu.idle 0 -> 1: it yields" in printed
