"""Lent memory under a real kubelet: the chart with the recommended features, at their defaults."""

import json
import statistics
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from host.procstat import parse_meminfo
from tests.node.chart import (
    FEATURES,
    IMAGE,
    agent_pod,
    agent_process,
    agent_status,
    agent_total,
    install_chart,
    uninstall_chart,
)
from tests.node.cluster import NODE, OFFLINE, Pod, pod_runner
from tests.node.machine import V2, Cgroup, sh, wait_for

pytestmark = pytest.mark.timeout(1500)

MIB = 2**20
BATCH_MIB, ONLINE_MIB = 170, 1400
JOBS = "/apis/batch/v1/namespaces/default/jobs"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
SERVICES = ("kubelet", "containerd", "lab")
USAGE = "memory.current" if V2 else "memory.usage_in_bytes"
# Takes memory when /tmp/go says how much and how fast, and writes to /tmp/done how long that took.
TAKER = """
import mmap, os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.makedirs("/tmp", exist_ok=True)
os.mkfifo("/tmp/go")
order = sys.argv[1:]
while True:
    mib, mib_per_s = map(float, order or open("/tmp/go").read().split())
    order, kept, began = [], [], time.monotonic()
    for n in range(0, int(mib), 10):
        time.sleep(max(began + n / mib_per_s - time.monotonic(), 0))
        kept.append(mmap.mmap(-1, 10 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    with open("/tmp/done", "w") as done:
        done.write(str(time.monotonic() - began))
"""
AT_ONCE = 1e9


def taker(*order):
    image = f"{IMAGE['repository']}:{IMAGE['tag']}"
    command = ["python3", "-S", "-c", TAKER, *map(str, order)]
    return {"name": "main", "image": image, "imagePullPolicy": "Never", "command": command}


def inside(pod):
    return Path(f"/proc/{min(pod.container_cgroup().pids())}/root/tmp")


def node_memory():
    total, available = parse_meminfo(Path("/proc/meminfo").read_text())[:2]
    return SimpleNamespace(
        total=total, used=total - available, percent=100 - 100 * available / total
    )


def most_mib():
    """Less if earlier tests have left the guest's own services too large."""
    memory = node_memory()
    return min(ONLINE_MIB, (0.93 * memory.total - memory.used) / MIB)


def oom_kills():
    return int(Path("/proc/vmstat").read_text().partition("oom_kill ")[2].split()[0])


@pytest.fixture(scope="module")
def release(api, kubelet):
    install_chart(api, config={"agent": {"enabledFeatures": FEATURES}}, lending=True, eviction=True)
    never = {"maxUnavailable": 0, "selector": {"matchLabels": {"kind": "batch"}}}
    api.request("POST", BUDGETS, {"metadata": {"name": "never"}, "spec": never})
    yield
    uninstall_chart()
    pods = "/api/v1/namespaces/slackwater/pods"
    wait_for(lambda: not api.get(pods)["items"], "the release's pods to go", every_s=1)


class Contest:
    """One online pod that takes what it has requested, beside the batch pods of a round."""

    def __init__(self, api, pod):
        self.api, self.pod, self.tmp, self.rounds = api, pod, inside(pod), 0
        self.agent = agent_pod(api).cgroup
        wait_for((self.tmp / "go").exists, "the online pod's program")

    def take(self, mib, mib_per_s=AT_ONCE):
        (self.tmp / "done").unlink(missing_ok=True)
        (self.tmp / "go").write_text(f"{mib} {mib_per_s}")
        done = self.tmp / "done"
        return float(wait_for(lambda: done.exists() and done.read_text(), "the memory", 90))

    def start_batch(self):
        """Two pods of a Job that ignore SIGTERM, and that their disruption budget protects."""
        self.rounds += 1
        self.job = f"batch-{self.rounds}"
        pod = {"restartPolicy": "Never", "nodeName": NODE, "automountServiceAccountToken": False}
        pod["containers"] = [taker(BATCH_MIB, AT_ONCE)]
        metadata = {"annotations": OFFLINE, "labels": {"kind": "batch"}}
        disrupted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}
        spec = {"backoffLimit": 0, "template": {"metadata": metadata, "spec": pod}}
        spec["podFailurePolicy"] = {"rules": [disrupted]}  # So its reason tells which it saw.
        pods = []
        for name in (f"{self.job}-a", f"{self.job}-b"):
            self.api.request("POST", JOBS, {"metadata": {"name": name}, "spec": spec})
        for name in (f"{self.job}-a", f"{self.job}-b"):
            path = f"/api/v1/namespaces/default/pods?labelSelector=job-name%3D{name}"
            (manifest,) = wait_for(lambda path=path: self.api.get(path)["items"], "the Job's pod")
            pods.append(Pod(self.api, manifest))
        for pod in pods:
            wait_for((inside(pod.wait_running()) / "done").exists, "the batch pod's memory")
        time.sleep(5)  # For the kubelet and the agent to be done with them.
        return pods

    def end_batch(self, pods):
        """Gives why each Job that has lost its pod failed."""
        reasons = []
        for pod, gone in pods.items():
            job = f"{JOBS}/{pod.name.rpartition('-')[0]}"
            if gone:
                (first, *_) = wait_for(
                    lambda job=job: self.api.get(job)["status"].get("conditions"), "the Job's end"
                )
                reasons.append(first["reason"])
            self.api.request("DELETE", job, {"propagationPolicy": "Background"})
            self.api.request("DELETE", pod.path, {"gracePeriodSeconds": 1})
        for pod in pods:
            pod.wait_gone()
        return reasons

    def spent(self):
        """Microseconds: where the guest's one CPU went, and how long the pod stalled on memory."""
        groups = {"online": self.pod.cgroup, "agent": self.agent}
        groups |= {name: Cgroup(f"system.slice/{name}.service") for name in SERVICES}
        if not V2:
            return {name: int(each.read("cpuacct.usage")) / 1000 for name, each in groups.items()}
        spent = {name: int(each.read("cpu.stat").split()[1]) for name, each in groups.items()}
        stall = self.pod.cgroup.read("memory.pressure").split()[4].removeprefix("total=")
        return spent | {"stall": int(stall)}

    def round(self, mib, mib_per_s=AT_ONCE, *, batch):
        pods, kills = self.start_batch() if batch else [], oom_kills()
        with Sampler(pods) as sampler:
            before = self.spent()
            seconds = self.take(mib, mib_per_s)
            spent_s = {key: round((us - before[key]) / 1e6, 1) for key, us in self.spent().items()}
            time.sleep(3)
        percent = node_memory().percent
        self.take(0)
        gone = {pod: pod in sampler.freed_s for pod in pods}
        freed_s = min(sampler.freed_s.values(), default=None)
        return SimpleNamespace(
            seconds=round(seconds, 1),
            spent_s=spent_s,
            percent=round(percent),
            victims=sum(gone.values()),
            kernel_kills=oom_kills() - kills,
            freed_after_s=freed_s and round(freed_s - (sampler.critical_s or freed_s), 2),
            job_failures=self.end_batch(gone),
        )


class Sampler(threading.Thread):
    """When the node last was below the critical watermark, and when each pod's memory was free."""

    def __init__(self, pods):
        super().__init__()
        self.critical_s, self.freed_s = None, {}
        self._pods, self._done = pods, threading.Event()

    def run(self):
        below_s = time.monotonic()
        while not self._done.wait(0.1):
            now_s, critical = time.monotonic(), node_memory().percent >= 90
            for pod in set(self._pods) - self.freed_s.keys():
                try:
                    freed = int(pod.cgroup.read(USAGE)) < BATCH_MIB * MIB / 5
                except OSError:
                    freed = True
                if freed:
                    self.freed_s[pod] = time.monotonic()
            if self.critical_s is None and (critical or self.freed_s):
                self.critical_s = below_s
            below_s = now_s

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.join()


@pytest.fixture(scope="module")
def contest(api, release):
    resources = {"requests": {"cpu": "500m", "memory": f"{ONLINE_MIB + 50}Mi"}}
    with pod_runner(api) as run:
        pod = run("service", container=taker(), resources=resources)
        contest = Contest(api, pod)
        contest.take(most_mib())  # The emulator itself has to get these pages once.
        contest.take(0)
        yield contest
        assert pod.container()["restartCount"] == 0


@pytest.mark.parametrize("runs", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_an_online_pod_gets_its_requested_memory_back_from_batch_pods(contest, report, runs):
    alone, beside = [], []
    for _ in range(runs):
        mib = most_mib()
        alone.append(contest.round(mib, batch=False))
        beside.append(contest.round(mib, batch=True))
        report(f"alone: {vars(alone[-1])}; beside batch pods: {vars(beside[-1])}")
    ratio = statistics.median(r.seconds for r in beside) / statistics.median(
        r.seconds for r in alone
    )
    report(f"{ratio:.2f} times as long as alone")
    batch_percent = 100 * BATCH_MIB * MIB / node_memory().total
    for solo, each in zip(alone, beside, strict=True):
        assert each.victims == 2 if solo.percent + batch_percent > 92 else each.victims >= 1
        assert each.job_failures.count("PodFailurePolicy") >= each.victims - each.kernel_kills
    assert contest.pod.container()["restartCount"] == 0


@pytest.mark.parametrize("runs", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_at_five_percent_a_second_the_agent_acts_first_and_takes_one_pod(
    api, contest, report, runs
):
    for _ in range(runs):
        memory = node_memory()
        mib = (0.77 * memory.total - memory.used) / MIB  # With one batch pod that is some 87%.
        result = contest.round(mib, 0.05 * memory.total / MIB, batch=True)
        report(f"at 5% a second: {vars(result)}")
        evictions = agent_status(api)["recentEvictions"]
        assert (result.victims, result.kernel_kills) == (1, 0), json.dumps(evictions[-2:])
        assert result.job_failures == ["PodFailurePolicy"]
    last = agent_status(api)["recentEvictions"][-1]
    assert last["reason"].endswith("it was killed at once"), json.dumps(last)

    def is_booked():
        evicted = agent_total(api, "evictions_total", 'outcome="evicted"')
        return agent_total(api, "offline_losses_total", 'cause="evicted"') == evicted

    wait_for(is_booked, "the accounts to have every eviction", every_s=1)
    lost_s = agent_total(api, "offline_lost_cpu_seconds_total", 'cause="evicted"')
    assert 0 < lost_s < agent_total(api, "offline_cpu_seconds_total")


def cache_mib(pod):
    stat = dict(map(str.split, pod.cgroup.read("memory.stat").splitlines()))
    return int(stat["file" if V2 else "total_cache"]) / MIB


def reader(run_pod, name, mib, times, **options):
    """A hole in a file takes no disk, but reading it fills the page cache."""
    script = (
        f"trap exit TERM; truncate -s {mib}M /data/file; for n in $(seq {times}); do "
        "dd if=/data/file of=/dev/null bs=1M; done; touch /tmp/done; sleep 3600 & wait"
    )
    container = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    volumes = [{"name": "data", "emptyDir": {}}]
    pod = run_pod(name, script, container=container, volumes=volumes, **options)
    wait_for((inside(pod) / "done").exists, "the file to be read", 400, every_s=1)
    return pod


def share_of_cache_kept(run_pod):
    """It was read once, so nothing but protection tells it from the batch pod's."""
    online = reader(run_pod, "store", 200, 1, resources={"requests": {"memory": "250Mi"}})
    before = cache_mib(online)
    reader(run_pod, "stream", 3000, 1, offline=True, resources={})
    return cache_mib(online) / before


def test_an_online_pod_keeps_its_cache_beside_a_batch_pod_that_streams(release, run_pod, report):
    kept = share_of_cache_kept(run_pod)
    report(f"with the agent the online pod kept {kept:.0%} of its page cache")
    assert kept >= 0.9 or not V2  # Stock v1 has no memory.low.


@pytest.mark.slow
def test_a_batch_pod_that_holds_mostly_cache_gives_it_up_and_stays(api, contest, run_pod, report):
    pod = reader(run_pod, "cacher", 900, 2, offline=True, resources={})
    before, memory, evictions = cache_mib(pod), node_memory(), agent_status(api)["recentEvictions"]
    seconds = contest.take((0.87 * memory.total - memory.used) / MIB)
    time.sleep(5)
    after = cache_mib(pod)
    contest.take(0)
    report(f"its cache fell from {before:.0f} to {after:.0f} MiB; online took {seconds:.1f} s")
    assert after < before / 3
    assert (agent_status(api)["recentEvictions"], pod.container()["restartCount"]) == (evictions, 0)


@pytest.mark.slow
def test_a_batch_pod_that_outgrows_the_spare_memory_is_reported(api, release, run_pod):
    """So fast that the kernel's bound acts before the agent, which is stopped, can."""
    losses = partial(agent_total, api, "offline_losses_total", 'cause="oom_killed"')
    before = losses()
    pod = run_pod("hog", container=taker(), offline=True, resources={}, restartPolicy="Never")
    go, tier = inside(pod) / "go", pod.cgroup.path.rpartition("/")[0]
    wait_for(
        lambda: go.exists() and tier in json.dumps(agent_status(api)["nodeSettings"]), "a bound"
    )
    agent = agent_process(api)
    agent.suspend()
    try:
        if V2:  # A running agent would raise it. The pod would stall until the kubelet lifts both.
            Cgroup(tier).write("memory.high", "max")
        go.write_text(f"4000 {AT_ONCE}")
        wait_for(lambda: "terminated" in pod.container()["state"], "the kill")
    finally:
        agent.resume()
    assert "Memory cgroup out of memory" in sh("dmesg")
    wait_for(lambda: "hog" in json.dumps(agent_status(api)["recentEvictions"][-1:]), "the report")
    assert agent_status(api)["recentEvictions"][-1]["feature"] == "kernel"
    assert wait_for(lambda: losses() - before, "the accounts", every_s=1) == 1


@pytest.mark.slow
def test_the_accounts_have_the_memory_that_the_kernel_counts(api, release, run_pod, report):
    pod = run_pod("holder", container=taker(BATCH_MIB, AT_ONCE), offline=True, resources={})
    wait_for((inside(pod) / "done").exists, "the batch pod's memory")

    def read():
        return agent_total(api, "offline_memory_byte_seconds_total"), time.monotonic()

    (first, first_s), _, (last, last_s) = read(), time.sleep(60), read()
    said_mib = (last - first) / (last_s - first_s) / MIB
    held_mib = int(pod.cgroup.read(USAGE)) / MIB - cache_mib(pod)
    report(f"it holds {held_mib:.1f} MiB; the accounts have {said_mib:.1f} MiB")
    assert held_mib >= BATCH_MIB
    assert said_mib == pytest.approx(held_mib, rel=0.05)
