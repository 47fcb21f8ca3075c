"""A growing offline memory hog beside a large online process, with and without dynMemory."""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from host.procstat import parse_meminfo
from tests.node.machine import V2, Cgroup, wait_for
from tests.support.pods import pod_manifest

pytestmark = pytest.mark.skipif(not V2, reason="stock cgroup v1 has no memory.high")

# Joins a cgroup, takes some memory at once, and then so much more each second.
TAKER = """
import mmap, sys, time
procs, first, more = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with open(procs, "w") as file: file.write("0")
take = lambda size: mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
kept = [take(first)]
print(flush=True)
while True:
    time.sleep(0.25 if more else 60)
    kept += [take(more // 4)] if more else []
"""
ROOT = "fssr/kubepods"
WEB, HOG = Cgroup(f"{ROOT}/podweb"), Cgroup(f"{ROOT}/podhog")


def memory():
    return parse_meminfo(Path("/proc/meminfo").read_text())[:2]


@pytest.fixture
def pod_file(tmp_path):
    groups = ("fssr", ROOT, WEB.path, HOG.path)
    for group in groups:
        directory = Cgroup(group).file("")
        (directory.parent / "cgroup.subtree_control").write_text("+memory")
        directory.mkdir()
    offline = {"volcano.sh/preemptable": "true"}
    pods = [pod_manifest("web", uid="web"), pod_manifest("hog", uid="hog", annotations=offline)]
    (tmp_path / "pods.json").write_text(json.dumps(pods))
    yield tmp_path / "pods.json"
    for group in reversed(groups):
        Cgroup(group).file("").rmdir()


@contextmanager
def taker(cgroup, first, more):
    arguments = [str(word) for word in (cgroup.file("cgroup.procs"), int(first), int(more))]
    command = ["choom", "-n", "500", "--", "python3", "-S", "-c", TAKER, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


@contextmanager
def contest():
    """The online process is the larger, so it is the OOM killer's choice."""
    total, available = memory()
    online = available * 0.54
    with (
        taker(WEB, online, 0) as web,
        taker(HOG, available - online - total * 0.14, total * 0.015) as hog,
    ):
        yield web, hog


@pytest.mark.slow
def test_without_the_agent_the_online_process_is_killed(pod_file, report):
    with contest() as (web, hog):
        started = time.monotonic()
        wait_for(lambda: web.poll() is not None or hog.poll() is not None, "an OOM kill")
        assert web.returncode == -9
    report(f"without dynMemory: online process OOM-killed after {time.monotonic() - started:.0f} s")


def test_with_fssr_the_online_process_keeps_its_memory(pod_file, start_agent, report):
    # Without preemption, so that the OOM killer's order plays no part.
    config = {"agent": {"enabledFeatures": ["dynMemory"], "kubeletCgroupRoot": "fssr"}}
    start_agent(config, f"--pods={pod_file}")
    with contest() as (web, hog):
        before = int(WEB.read("memory.current"))
        wait_for(
            lambda: web.poll() is not None or "high 0" not in HOG.read("memory.events"), "the cap"
        )
        time.sleep(15)  # Twice what the hog needs to take the rest.
        after, (total, available) = int(WEB.read("memory.current")), memory()
        assert (web.poll(), hog.poll()) == (None, None)
        assert after >= before * 0.99
        report(
            f"with dynMemory: online kept {after >> 20} of {before >> 20} MiB; the hog stalled at "
            f"{int(HOG.read('memory.current')) >> 20} MiB under memory.high "
            f"{int(HOG.read('memory.high')) >> 20} MiB; "
            f"{available >> 20} of {total >> 20} MiB available"
        )
