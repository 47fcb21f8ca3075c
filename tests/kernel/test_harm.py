"""Real waits, a real pause and a real eviction, in scratch cgroups."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from cgroupfs.layout import detect
from slackwater.demo import janitor
from slackwater.demo.confined import ConfinedAgent
from slackwater.demo.scratch import CGROUP_ROOT, idlest_cpus, scratch_node
from tests.support.daemon import eventually

SPIN = [sys.executable, "-IS", "-c", "while True: pass"]
RULES = [{"cgroup": "job", "offline": True}, {"cgroup": "web", "offline": False}]


class Scene:
    def __init__(self, node, unified):
        self.node, self.unified = node, unified
        self.agent = ConfinedAgent(node.directory)
        node.weigh("", 262_144)  # So that nothing else on the machine makes `web` wait.
        for group in ("web", "job"):
            node.make(group)
            if unified:
                (unified / group).mkdir(parents=True)
        if unified:
            (node.agent_root / "unified").symlink_to(unified)

    def spin(self, group, cpu):
        process = self.node.spawn(group, SPIN)
        os.sched_setaffinity(process.pid, [self.node.cpus[cpu]])
        if self.unified:
            (self.unified / group / "cgroup.procs").write_text(str(process.pid))
        return process

    def start_agent(self):
        config = {"agent": {"enabledFeatures": ["eviction"]}, "workloads": RULES}
        command = self.agent.prepare(
            self.node.agent_root, [], config | {"eviction": {"sustain": 0}}
        )
        with self.agent.log.open("w") as log:
            self.agent.wait_ready(self.node.spawn("system", command, log))

    def status(self):
        return json.loads(self.agent.get("/status")[1])

    def wait(self):
        (web,) = (each for each in self.status()["workloads"] if each["name"] == "web")
        return web["wait"]

    def is_paused(self):
        return self.node.files("job").read(self.node.quota_file).split()[0] == "1000"


@contextmanager
def scene(source):
    with scratch_node([], idlest_cpus()) as node:
        if source == "threads" and node.version == 2:
            pytest.skip("every cgroup has pressure files on cgroup v2")
        unified = None
        if source == "pressure" and node.version == 1:
            unified = detect(CGROUP_ROOT, Path("/proc")).unified.root / node.directory.name
        try:
            yield Scene(node, unified)
        finally:
            if unified:
                janitor.remove_cgroups(str(unified))


@pytest.mark.parametrize("source", ["pressure", "threads"])
def test_job_that_takes_a_services_cpu_is_paused_found_to_be_the_cause_and_ended(source):
    with scene(source) as node:
        web, job = node.spin("web", 0), node.spin("job", 0)
        node.start_agent()
        eventually(node.is_paused)
        assert 35 < node.wait()["cpu"]["percent"] < 65
        assert ("io" in node.wait()) == (source == "pressure")

        assert job.wait(60) == -signal.SIGTERM
        (eviction,) = eventually(lambda: node.status()["recentEvictions"])
        assert "web waits for CPU" in eviction["reason"]
        assert "without offline work" in eviction["reason"]
        assert web.poll() is None


def test_service_whose_threads_wait_for_each_other_ends_no_job():
    with scene("threads") as node:
        for _ in range(3):
            node.spin("web", 0)
        node.node.files("job").write(node.node.quota_file, "70000")  # Leaves the machine some.
        job = node.spin("job", -1)
        node.start_agent()
        eventually(node.is_paused)
        eventually(lambda: not node.is_paused())
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(13)  # The measurement after the pause is the one that would evict.
        assert node.wait()["cpu"]["percent"] > 50
        assert (node.is_paused(), node.status()["recentEvictions"]) == (False, [])


def test_wait_at_its_own_quota_is_told_apart():
    with scene("pressure") as node:
        node.node.files("web").write(node.node.quota_file, "60000")
        node.spin("web", 0)
        node.spin("web", -1)
        node.start_agent()
        wait = eventually(lambda: node.wait().get("cpu"))
        assert wait["percent"] < 10
        assert wait["ownLimitPercent"] > 50
