"""resctrl trees that are plain directories.

The captured ones are from intel/goresctrl (Apache-2.0), in $SLACKWATER_DATA/trees.tar.gz.
"""

import fcntl
import os
import tarfile
from functools import cache
from pathlib import Path

import pytest

from resctrl.groups import Groups
from tests.support.fakeresctrl import FakeResctrl
from tests.support.rig import Rig

ARCHIVE = Path(os.environ.get("SLACKWATER_DATA", "/nonexistent"), "trees.tar.gz")
FOUR = "0={0};1={0};2={0};3={0}".format


@cache
def archive():
    with tarfile.open(ARCHIVE) as files:
        wanted = (member for member in files if member.isfile() and "/resctrl." in member.name)
        return {member.name: files.extractfile(member).read().decode() for member in wanted}


@pytest.fixture(scope="module")
def captured():
    if not ARCHIVE.exists():
        pytest.skip("SLACKWATER_DATA does not name a directory with trees.tar.gz")
    return archive()


@pytest.mark.parametrize(
    ("tree", "options", "low", "groups"),
    [
        ("full", "", [f"L3:{FOUR('f')}", f"MB:{FOUR(10)}"], 3),
        ("l2l3mb", "", ["MB:0=10;1=10", "L3:0=f;1=f"], 5),
        ("nomb.cdp", "cdp", [f"L3DATA:{FOUR('f')}", f"L3CODE:{FOUR('f')}"], 5),
        ("nol3.mbps", "mba_MBps", [f"MB:{FOUR(4000)}"], 5),
    ],
)
def test_captured_hardware_accepts_its_schemata(captured, fs, pmu, tree, options, low, groups):
    parts = ((*name.partition(f"/resctrl.{tree}/"), text) for name, text in captured.items())
    files = {path: text for _, _, path, text in parts if path}
    info = {p[5:]: text for p, text in files.items() if p.startswith("info/") and p.count("/") == 2}
    config = {"agent": {"enabledFeatures": ["dynCache"]}, "dynCache": {"memBandDomainMBps": 40000}}
    rig = Rig(fs, "v2", config)
    fake = FakeResctrl(rig.kernel, files["schemata"], info, options=options)
    for path in files:
        if path.endswith("/schemata"):
            fake.mkdir(path.partition("/")[0])

    assert len(rig.tick()) == groups

    assert [line for line in fake.lines("rubik_low") if not line.startswith("L2")] == low
    assert (rig.tick(), rig.kernel.refused, rig.problems()) == ([], [], [])


def test_another_programs_lock_is_respected_but_not_waited_for(tmp_path):
    groups, holder = Groups(tmp_path), os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_SH)

    with pytest.raises(OSError, match="another program holds the lock"):
        groups.put("rubik_low", ["L3:0=f"])
    assert groups.names() == []

    os.close(holder)
    groups.put("rubik_low", ["L3:0=f"])
    assert groups.schemata("rubik_low") == {"L3": {0: 15}}


@pytest.mark.parametrize("name", ["..", "../outside", "info"])
def test_group_name_from_a_damaged_journal_cannot_leave_the_mount(tmp_path, name):
    with pytest.raises(ValueError, match="not the name of a resctrl group"):
        Groups(tmp_path).remove(name)
