"""An agent, or `restore`, that finds its journal gone or damaged."""

import shutil

import pytest

from agent.write import journal
from tests.support.memorynode import MemoryNode
from tests.support.rig import OFFLINE, STATE_DIR, container

FEATURES = ["preemption", "resources", "quotaBurst", "dynMemory"]
FLAVOURS = pytest.mark.parametrize("flavour", ["v1", "v1-old", "v1-new", "v2"])
LOSSES = {
    "removed": lambda: shutil.rmtree(STATE_DIR),
    "damaged": lambda: (STATE_DIR / journal.FILE).write_text('{"version": 1, "boo'),
}


def managed(fs, flavour):
    """A node that an agent has been at, and its files from before that."""
    node = MemoryNode(fs, flavour, FEATURES)
    node.online("web", 10, held=5)
    node.online("tool")
    node.online("shifted-to-0", 5)
    node.batch("batch", held=1)
    resources = node.api.manifests["batch"]["spec"]["containers"][0]["resources"]
    resources["limits"] = resources["requests"]
    limited = [container(limits={"cpu": "700m"})]
    node.rig.add_pod("job", annotations=OFFLINE, containers=limited)
    node.kernel.spawn(node.rig.groups["job/main"], oom_score_adj=999)
    burst = {"volcano.sh/enable-quota-burst": "true"}
    node.rig.add_pod("bursty", annotations=burst, containers=limited)
    before = node.kernel.snapshot()
    node.tick()
    assert len(node.kernel.snapshot().items() - before.items()) >= 10
    return node, before


def differences(node, before):
    return {
        path: (text, before[path]) for path, text in node.kernel.snapshot().items() - before.items()
    }


@FLAVOURS
@pytest.mark.parametrize("loss", LOSSES)
def test_restore_works_the_originals_out_from_the_specs(fs, flavour, loss):
    node, before = managed(fs, flavour)
    LOSSES[loss]()
    assert (node.rig.restore().failures, differences(node, before)) == ([], {})


@FLAVOURS
@pytest.mark.parametrize("loss", LOSSES)
def test_a_new_agent_rebuilds_the_journal_and_lifts_no_mark(fs, flavour, loss):
    node, before = managed(fs, flavour)
    held = node.kernel.snapshot()
    LOSSES[loss]()
    node.restart()
    node.tick()
    assert {path for path in differences(node, held) if "/memory." not in path} == set()
    node.api.manifests.clear()  # So the journal alone tells.
    node.api.publish()
    assert (node.rig.restore().failures, differences(node, before)) == ([], {})


@pytest.mark.parametrize("loss", LOSSES)
def test_a_running_agent_brings_its_journal_back(fs, loss):
    node, _ = managed(fs, "v2")
    saved = (STATE_DIR / journal.FILE).read_text()
    LOSSES[loss]()
    node.tick()
    assert (STATE_DIR / journal.FILE).read_text() == saved


def test_without_the_pods_restore_fails_and_names_what_it_can_see(fs):
    node, _ = managed(fs, "v2")
    LOSSES["removed"]()
    for _ in range(2):  # The first must not leave a journal that vouches for the node.
        failures = "\n".join(node.rig.restore(with_pods=False).failures)
        assert f"cpu.weight of {node.rig.groups['job']} is still" in failures
        assert f"memory.max of {node.rig.groups['batch']} is still" in failures
        assert "no pods" in failures


def test_a_unit_has_no_spec_so_its_mark_is_named_until_someone_resets_it(fs):
    unit = "system.slice/build.service"
    node = MemoryNode(
        fs, features=["preemption.cpu"], workloads=[{"unit": "build", "offline": True}]
    )
    node.kernel.mkdir(unit)
    node.tick()
    LOSSES["removed"]()
    (failure,) = node.rig.restore().failures
    assert failure.startswith(f"cpu.weight of {unit} is still idle")
    node.kernel.write(unit, "cpu.idle", 0)
    assert node.rig.restore().failures == []


def test_a_first_start_takes_nothing_of_the_kubelets_or_an_operators_for_its_own(fs):
    node = MemoryNode(fs)
    node.rig.add_pod("unenforced", qos="Guaranteed")
    node.rig.add_pod("raised", qos="Guaranteed")
    for name, quota_us in (("unenforced", None), ("raised", 900_000)):
        node.rig.set_quota(node.rig.groups[name], quota_us)
    for name, file in (("raised", "memory.min"), ("unenforced", "memory.low")):
        node.kernel.write(node.rig.groups[name], file, 128 << 20)
    assert (node.tick(), node.rig.engine.journal.entries) == ([], {})


def test_rubiks_marks_and_a_rounded_quota_do_not_make_the_kubelets_limits_ours(fs):
    node = MemoryNode(fs, features=["preemption.cpu"])
    node.rig.add_pod("job", annotations=OFFLINE, containers=[container(limits={"cpu": "125m"})])
    node.rig.set_quota(node.rig.groups["job/main"], 13_000)
    node.kernel.write("kubepods", "memory.min", 8 << 30)
    node.kernel.write("kubepods/besteffort", "memory.max", 20 << 30)
    before = node.kernel.snapshot()
    node.kernel.write(node.rig.groups["job"], "cpu.idle", 1)
    node.tick()
    assert (node.rig.restore().failures, differences(node, before)) == ([], {})


@FLAVOURS
@pytest.mark.parametrize("capped", [False, True])
def test_a_first_start_without_resources_leaves_batch_pods_their_limits(fs, flavour, capped):
    """Volcano's agent has set them, and may have lowered the quota since."""
    node = MemoryNode(fs, flavour, ["preemption"])
    node.batch("batch", held=1)
    resources = node.api.manifests["batch"]["spec"]["containers"][0]["resources"]
    resources["limits"] = resources["requests"]
    node.api.publish()
    memory = "memory.max" if flavour == "v2" else "memory.limit_in_bytes"
    for name in ("batch", "batch/main"):
        node.kernel.write(node.rig.groups[name], memory, 1 << 30)
        node.rig.set_quota(node.rig.groups[name], 4000 if capped else 10_000)

    def limits(name):
        files = ["cpu.max"] if flavour == "v2" else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        quota_us, period_us = " ".join(node.rig.read(name, file) for file in files).split()
        return 1000 * int(quota_us) // int(period_us), int(node.rig.read(name, memory))

    for step in (node.tick, node.tick, node.rig.restore):
        step()
        assert limits("batch") == limits("batch/main") == (100, 1 << 30)


def test_a_units_bound_is_named_though_online_use_has_changed(fs):
    unit = "system.slice/build.service"
    node = MemoryNode(fs, workloads=[{"unit": "build", "offline": True}])
    node.kernel.mkdir(unit)
    node.tick()
    LOSSES["removed"]()
    node.system = 50
    node.publish()
    assert f"memory.max of {unit} is still" in "".join(node.rig.restore().failures)


def test_an_agent_does_not_vouch_for_a_marked_pod_that_it_has_not_seen(fs):
    node, _ = managed(fs, "v2")
    LOSSES["removed"]()
    del node.api.manifests["job"]
    node.api.publish()
    node.restart()
    node.tick()
    assert node.rig.groups["job"] in "".join(node.rig.restore().failures)


def test_a_pod_that_is_resized_while_marked_gets_the_weight_of_its_present_spec(fs):
    node = MemoryNode(fs)
    node.rig.add_pod("job", annotations=OFFLINE, containers=[container(requests={"cpu": "50m"})])
    node.tick()
    node.api.manifests["job"]["spec"]["containers"] = [container(requests={"cpu": "200m"})]
    node.api.publish()
    node.tick()
    node.rig.annotate("job", {})
    node.tick()
    assert node.rig.read("job", "cpu.weight") == "8"
