"""The real agent on this machine's kernel, inside a scratch cgroup."""

import random
import time
from pathlib import Path

import pytest

from cgroupfs.files import Directory, OpenFiles
from tests.support.daemon import eventually, is_idle, kernel_host
from tests.support.pods import pod_manifest
from tests.support.rig import OFFLINE


@pytest.fixture
def host(tmp_path):
    with kernel_host(tmp_path) as host:
        yield host


@pytest.mark.parametrize("seed", range(8))
def test_restore_after_kill_9_at_a_random_moment(host, seed):
    chance, names = random.Random(seed), [f"pod-{number}" for number in range(40)]
    classes = {name: chance.choice(["Guaranteed", "Burstable", "BestEffort"]) for name in names}
    for name in names:
        host.make_pod(pod_manifest(name, qos=classes[name]), weight=chance.randrange(2, 3000))
    before = host.snapshot()

    def reshuffle():
        marks = {name: chance.choice([OFFLINE, {}]) for name in names}
        host.publish(*(pod_manifest(n, qos=classes[n], annotations=marks[n]) for n in names))

    reshuffle()
    for _ in range(2):  # The second agent inherits the first one's half-done work.
        process = host.start()
        journal = host.state / "journal.json"
        saved = journal.stat().st_mtime_ns
        reshuffle()
        # The journal is saved just before a batch of writes, so the kill lands in or near it.
        deadline = time.monotonic() + 10
        while journal.stat().st_mtime_ns == saved and time.monotonic() < deadline:
            pass
        time.sleep(chance.uniform(0, 0.003))
        process.kill()
        process.wait()
    assert host.snapshot() != before

    result = host.run("restore")
    assert (result.returncode, result.stderr) == (0, "")
    assert host.snapshot() == before


def test_new_and_recreated_cgroups_are_marked_without_a_full_pass(host):
    manifest = pod_manifest("batch", annotations=OFFLINE)
    host.configure({"reconcileInterval": 300})
    host.publish(manifest)
    host.start()
    for _ in range(3):
        path = host.make(f"kubepods/burstable/pod{manifest['metadata']['uid']}")
        eventually(lambda path=path: is_idle(path))
        path.rmdir()
    eventually(lambda: host.status()["heldValues"] == 0)
    assert host.problems() == ""


def test_run_offline_is_managed_passes_its_status_and_leaves_no_cgroup(host):
    host.start()
    parent = host.cgroups / "slackwater_offline.slice"
    script = f'until [ "$(cat {parent}/cpu.idle)" = 1 ]; do sleep 0.05; done; '
    script += 'cat /proc/self/cgroup; echo "$1"; exit 7'
    result = host.run(
        "run", "--offline", "--", "timeout", "60", "sh", "-c", script, "-", "$HOME; *"
    )
    assert (result.returncode, result.stderr) == (7, "")
    assert "/slackwater_offline.slice/slackwater-run-" in result.stdout
    assert result.stdout.endswith("$HOME; *\n")
    assert [path for path in parent.iterdir() if path.is_dir()] == []


def test_value_kept_between_passes_follows_an_outside_write(host):
    """With no full pass, only inotify can tell that the quota has been resized."""
    quota, burst = (
        ("cpu.cfs_quota_us", "cpu.cfs_burst_us")
        if host.version == 1
        else ("cpu.max", "cpu.max.burst")
    )
    manifest = pod_manifest("web", annotations={"volcano.sh/enable-quota-burst": "true"})
    (path,) = filter(Path.is_dir, host.make_pod(manifest).iterdir())
    (path / quota).write_text("20000")
    host.configure({"reconcileInterval": 300, "enabledFeatures": ["quotaBurst"]})
    host.publish(manifest)
    host.start()
    assert (path / burst).read_text() == "20000\n"
    (path / quota).write_text("50000")
    eventually(lambda: (path / burst).read_text() == "50000\n")


def test_counter_kept_open_follows_a_cgroup_that_is_made_again(host):
    counters, path = OpenFiles(), host.make("again")
    directory = Directory(str(path))
    (path / host.weight_file).write_text("7")
    assert counters.read(directory, host.weight_file) == "7\n"
    path.rmdir()
    host.make("again", weight=9)
    assert counters.read(directory, host.weight_file) == "9\n"
    path.rmdir()
    with pytest.raises(FileNotFoundError):
        counters.read(directory, host.weight_file)


def test_outside_write_of_a_capped_quota_is_repaired_without_a_full_pass(host):
    quota = "cpu.cfs_quota_us" if host.version == 1 else "cpu.max"
    resources = {"limits": {"kubernetes.io/batch-cpu": "200"}}
    containers = [{"name": "main", "resources": resources}]
    manifest = pod_manifest("batch", qos="BestEffort", containers=containers)
    path = host.make_pod(manifest)
    host.configure({"reconcileInterval": 300, "enabledFeatures": ["resources"]})
    host.publish(manifest)
    host.start()
    assert (path / quota).read_text().split()[0] == "20000"
    (path / quota).write_text("90000")
    eventually(lambda: (path / quota).read_text().split()[0] == "20000")
