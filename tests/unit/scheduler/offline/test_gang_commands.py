"""`explain` and `simulate` on gangs."""

import json

import pytest

from scheduler import state
from scheduler.objects.kinds import KINDS
from scheduler.offline.snapshot import Snapshot
from slackwater.cli import main
from tests.support.gangs import gang, hard, hypernode
from tests.support.scheduling import NOW, flat, node, pod

HEADER = "name,cpu_milli,memory_mib,creation_time,deletion_time,Gang,min_member,highest_tier\n"
NODES = "name,cpu_milli,memory_mib,tier1,tier2\n" + "".join(
    f"n{i},1000,1024,r{i // 2},s\n" for i in range(4)
)


@pytest.fixture
def snapshot(tmp_path):
    made = [[node(name, 1) for name in "abcd"], gang("g", 2, topology=hard(1))]
    made += [hypernode("r1", 1, "a", "b"), hypernode("r2", 1, "c", "d"), hypernode("bad", -1)]
    made += [pod("x", on="a", limit=600), pod("y", on="c")]
    objects = {k.name: [k.trimmed(m) for m in flat(made) if m["kind"] == k.name] for k in KINDS}
    path = tmp_path / "snapshot.json"
    path.write_text(Snapshot(NOW, state.State(), objects, "test").dumps())
    return str(path)


@pytest.fixture
def trace(tmp_path):
    def simulate(rows):
        (tmp_path / "nodes.csv").write_text(NODES)
        (tmp_path / "pods.csv").write_text(HEADER + rows)
        return main(["simulate", f"{tmp_path}/pods.csv", f"--nodes={tmp_path}/nodes.csv", "--json"])

    return simulate


def test_explain_shows_the_gang_and_the_room_in_each_hypernode(snapshot, capsys):
    assert main(["explain", "g-1", "--snapshot", snapshot]) == 0
    out, err = capsys.readouterr()
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert lines[0] == (
        "default/g-1 waits (NetworkTopology): gang default/g needs 2 pods placed together in one "
        "HyperNode (hard, up to tier 1); the roomiest, r1, has room for 1"
    )
    assert "gang default/g, from PodGroup default/g: needs 2, 0 placed, 2 waiting" in lines
    assert "start 2026-01-01T00:10:00Z" in lines
    assert "r2 1 2 1 2" in lines
    assert "HyperNode bad is left out: spec.tier" in err


def test_simulate_starts_a_gang_when_one_rack_has_room(snapshot, capsys):
    assert main(["simulate", snapshot]) == 0
    assert "default/g 2 of 2 10 min r1 (tier 1)" in " ".join(capsys.readouterr().out.split())


def test_a_trace_can_hold_gangs_and_tiers(trace, capsys):
    rows = [f"a{i},1000,1,{i},{i + 100},a,,2" for i in range(3)]
    rows += [f"b{i},1000,1,10,20,b,2," for i in range(5)]
    rows += [f"c{i},1000,1,10,20,c,,1" for i in range(3)]
    assert trace("\n".join(rows)) == 0
    gangs = json.loads(capsys.readouterr().out)["gangs"]
    assert [(g["placed"], g["wait"], g["reason"]) for g in gangs.values()] == [
        (3, 2, None),
        (5, 92, None),
        (0, None, "GangTooLarge"),
    ]
    assert gangs["default/a"]["within"] == {"name": "tier2:s", "tier": 2}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a,1,1,0,1,g,2,\nb,1,1,0,1,g,3,", "line 3: min_member: line 2, of the same gang, differs"),
        ("a,1,1,0,1,g,,top", "line 2: highest_tier: 'top' is not a whole number"),
        ("a,1,1,0,1,,2,", "line 2: min_member: it needs a name in the gang column"),
    ],
)
def test_bad_gang_columns_are_refused(trace, capsys, rows, words):
    assert trace(rows) == 2
    assert words in capsys.readouterr().err
