"""Lending under a real kubelet, and eviction of systemd units on a real kernel."""

import time
from pathlib import Path

import psutil
import pytest

from kube.quantity import parse_quantity
from tests.node.cluster import NODE
from tests.node.machine import V2, Cgroup, sh, unit_property, wait_for

CPU, MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
LIMITS = (
    {"cpu.weight": "8", "cpu.max": "50000 100000", "memory.max": str(64 << 20)}
    if V2
    else {"cpu.shares": "204", "cpu.cfs_quota_us": "50000", "memory.limit_in_bytes": str(64 << 20)}
)
SLICE = "crowded.slice"
HOLD = "import signal; held = b'x' * ({} << 20); signal.pause()"
GROW_WHEN_TOLD = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
signal.sigwait([signal.SIGWINCH])
{HOLD.format(40)}
"""


def test_batch_pod_runs_on_the_offer_and_outlives_a_kubelet_restart(api, run_pod, start_agent):
    def offer(name=CPU):
        allocatable = api.get(f"/api/v1/nodes/{NODE}")["status"]["allocatable"]
        return parse_quantity(allocatable.get(name, 0))

    # An emulated guest is too busy for the forecast to lend much.
    lending = {"policy": "ratio", "ratio": 100, "interval": 2}
    features = ["OverSubscription", "Resources"]
    agent = start_agent({"agent": {"enabledFeatures": features}, "overSubscription": lending})
    wait_for(lambda: offer() > 300 and offer(MEMORY) > 128 << 20, "the offer", every_s=1)

    asked = {"requests": {CPU: "200", MEMORY: "32Mi"}, "limits": {CPU: "500", MEMORY: "64Mi"}}
    batch = run_pod("batch", resources=asked)
    for cgroup in (batch.cgroup, batch.container_cgroup()):

        def is_limited(cgroup=cgroup):
            return all(cgroup.read(name) == value for name, value in LIMITS.items())

        wait_for(is_limited, "the batch limits")
    container_id, pids = batch.container()["containerID"], batch.cgroup.pids()
    wait_for(lambda: offer() > 300, "the offer to recover from the pod's start", every_s=1)

    online = run_pod("online", "trap exit TERM; while :; do :; done")
    wait_for(lambda: offer() < 205, "the offer to fall to the batch pod's request", every_s=1)

    sh("systemctl", "restart", "kubelet")
    online.delete()
    online.wait_gone()  # Only a kubelet that has admitted its pods again can do that.

    assert batch.get()["status"]["phase"] == "Running"
    assert (batch.container()["containerID"], batch.cgroup.pids()) == (container_id, pids)
    assert agent.status()["offer"]["requested"] == {CPU: 200, MEMORY: 32 << 20}

    batch.delete()
    batch.wait_gone()


@pytest.fixture
def foreign_offer(api, kubelet):
    node = f"/api/v1/nodes/{NODE}"
    api.request("PATCH", f"{node}/status", {"status": {"capacity": {CPU: "500", MEMORY: "1Gi"}}})
    wait_for(lambda: CPU in api.get(node)["status"]["allocatable"], "the kubelet", every_s=1)
    yield
    gone = dict.fromkeys((CPU, MEMORY))
    api.request("PATCH", f"{node}/status", {"status": {"capacity": gone, "allocatable": gone}})


@pytest.mark.slow
def test_a_first_start_leaves_the_batch_limits_of_another_agent(
    foreign_offer, run_pod, start_agent
):
    asked = {"requests": {CPU: "200", MEMORY: "32Mi"}, "limits": {CPU: "500", MEMORY: "64Mi"}}
    batch = run_pod("limited", resources=asked)
    cgroups, (_, quota, memory) = (batch.cgroup, batch.container_cgroup()), LIMITS
    for cgroup in cgroups:
        for name in (quota, memory):
            cgroup.write(name, LIMITS[name])

    def limits(cgroup):
        """The agent may lengthen the period."""
        files = [quota] if V2 else [quota, "cpu.cfs_period_us"]
        quota_us, period_us = " ".join(map(cgroup.read, files)).split()
        return 1000 * int(quota_us) // int(period_us), int(cgroup.read(memory))

    agent = start_agent()
    wait_for(lambda: batch.cgroup.read("cpu.idle") == "1", "the mark")
    for step in (agent.stop, agent.restore):
        step()
        assert [limits(cgroup) for cgroup in cgroups] == [(500, 64 << 20)] * 2


@pytest.fixture
def start_unit():
    names = []

    def start(name, program):
        names.append(name)
        properties = [f"--slice={SLICE}", "--property=Restart=always", "--collect"]
        sh("systemd-run", f"--unit={name}", *properties, "python3", "-IS", "-c", program)
        return Cgroup(f"{SLICE}/{name}.service")

    yield start
    sh("systemctl", "stop", SLICE, *names, check=False)
    sh("systemctl", "revert", SLICE, check=False)


@pytest.mark.skipif(not V2, reason="stock cgroup v1 has no PSI files")
def test_memory_stall_of_an_online_unit_stops_the_largest_offline_unit(
    start_unit, start_agent, report
):
    big, small = start_unit("job-big", HOLD.format(100)), start_unit("job-small", HOLD.format(20))
    for cgroup, mib in ((big, 100), (small, 20)):
        wait_for(lambda c=cgroup, m=mib: int(c.read("memory.current")) > m << 20, "the memory")
    web = start_unit("web", GROW_WHEN_TOLD)
    room = int(Cgroup(SLICE).read("memory.current")) + (2 << 20)
    sh("systemctl", "set-property", "--runtime", SLICE, f"MemoryHigh={room}")
    rules = [{"unit": "job-*", "offline": True}, {"unit": "web", "offline": False}]
    config = {"agent": {"enabledFeatures": ["psi"]}, "workloads": rules}
    agent = start_agent(config | {"psi": {"interval": 30, "resource": ["memory"]}})
    trigger = Cgroup(SLICE).file("memory.pressure")
    files = Path(f"/proc/{agent.process.pid}/fd")
    wait_for(lambda: any(fd.resolve() == trigger for fd in files.iterdir()), "the PSI trigger")
    assert agent.status()["recentEvictions"] == []

    began = time.time()
    sh("systemctl", "kill", "--signal=WINCH", "web")
    (eviction,) = wait_for(lambda: agent.status()["recentEvictions"], "an eviction", every_s=1)
    report(
        f"stopped {eviction['time'] - began:.1f} s after web was told to grow: {eviction['reason']}"
    )

    assert eviction["workload"] == "job-big.service"
    wait_for(lambda: unit_property("job-big", "ActiveState") == "inactive", "the unit to stop")
    wait_for(lambda: int(web.read("memory.current")) > 40 << 20, "the online unit's memory")
    assert unit_property("job-small", "ActiveState") == "active"


@pytest.fixture
def small_disk(tmp_path):
    sh("mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path)
    yield tmp_path
    sh("umount", "--lazy", tmp_path)


@pytest.fixture
def huge_pages():
    sh("sysctl", "vm.nr_hugepages=200")
    yield int(sh("sysctl", "-n", "vm.nr_hugepages")) << 21
    sh("sysctl", "vm.nr_hugepages=0")


def test_huge_pages_are_left_out_and_a_full_disk_stops_lending(
    api, kubelet, huge_pages, small_disk, start_agent
):
    lending = {"policy": "threshold", "memoryThreshold": 100, "resource": ["memory"], "interval": 2}
    agent = start_agent(
        {"agent": {"enabledFeatures": ["overSubscription"]}, "overSubscription": lending}
    )

    def offer():
        allocatable = api.get(f"/api/v1/nodes/{NODE}")["status"]["allocatable"]
        return parse_quantity(allocatable.get(MEMORY, 0))

    wait_for(offer, "the offer", every_s=1)
    (feature,) = (each for each in agent.status()["features"] if each["name"] == "overSubscription")
    memory = psutil.virtual_memory()
    assert huge_pages > 200 << 20
    ordinary_percent = 100 - 100 * memory.available / (memory.total - huge_pages)
    assert feature["figures"]["memory_protected_percent"] == pytest.approx(ordinary_percent, abs=3)

    sh("dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=1M", check=False)
    wait_for(lambda: not offer(), "the offer to be taken back", every_s=1)
    assert "nearly full" in agent.status()["offer"]["reason"]
    (small_disk / "filler").unlink()
    wait_for(offer, "the offer to return", every_s=1)
