"""A very short day of the whole system. Its figures are not judged here."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from cgroupfs.stats import parse_flat
from kube.client import connect
from slackwater.demo.errors import NoScratchError
from slackwater.demo.scratch import CGROUP_ROOT, PREFIX, cpu_hierarchies, scratch_node
from tests.support.controlplane import wait_until

REPOSITORY = Path(__file__).parents[2]
PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def roots():
    """Where scratch cgroups go. The last has the pressure files."""
    try:
        with scratch_node([], [0], guarded=True):
            return [each.root for each in cpu_hierarchies(CGROUP_ROOT, guarded=True).values()]
    except NoScratchError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


class Day:
    """The command, with a service at a tenth of the node and its temporary files in `directory`."""

    def __init__(self, directory, roots, *options):
        self.directory, self.roots, self.out = directory, roots, directory / "out"
        rows = (f"{1_700_000_000 + 300 * step},10,10" for step in range(288))
        trace = directory / "flat.csv"
        trace.write_text("\n".join(["timestamp,cpu_percent,memory_percent", *rows]))
        command = [sys.executable, "-m", "benchmarks.day", f"--trace={trace}", f"--out={self.out}"]
        self.process = subprocess.Popen(
            [*command, *options],
            cwd=REPOSITORY,
            env=os.environ | {"TMPDIR": str(directory)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.made, self.children = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.terminate()

    def next_arm(self):
        """Wait until it measures, and return its scratch directory."""
        said = ""
        while "measuring" not in said:
            line = self.process.stderr.readline()
            assert line, said
            said += line
        (scratch,) = self.directory.glob(f"{PREFIX}*")
        self.made += [scratch, *(root / scratch.name for root in self.roots)]
        self.children += psutil.Process(self.process.pid).children()
        return scratch

    def leftovers(self):
        running = [child for child in self.children if child.is_running()]
        return running + [path for path in self.made if path.exists()]


@contextmanager
def proc_of_a_quiet_machine(directory, root):
    """A /proc in which only the day's pods use the CPUs, so that other tests shrink no offer."""
    proc, stopping, cpus = directory / "proc", threading.Event(), os.cpu_count()
    proc.mkdir()
    (proc / "meminfo").write_text(Path("/proc/meminfo").read_text())

    def tick():
        while not stopping.wait(0.05):
            for scratch in directory.glob(f"{PREFIX}*"):
                with suppress(OSError):  # Between two arms.
                    stat = (root / scratch.name / "kubepods/cpu.stat").read_text()
                    busy = parse_flat(stat)["usage_usec"] // 10_000
                    idle = int(time.monotonic() * 100 * cpus) - busy
                    lines = [f"cpu {busy} 0 0 {idle}", *(f"cpu{n} 0 0 0 0" for n in range(cpus))]
                    (proc / "next").write_text("\n".join(lines))
                    (proc / "next").replace(proc / "stat")

    thread = threading.Thread(target=tick)
    thread.start()
    try:
        yield proc
    finally:
        stopping.set()
        thread.join()


def delete_a_running_job(scratch):
    """Its processes are stopped first, so that it cannot finish in the meantime."""
    client = connect(scratch / "cluster/admin.kubeconfig")
    query = {"fieldSelector": "status.phase=Running,metadata.name!=service"}

    def stop_one():
        for pod in client.request("GET", PODS, query=query)["items"]:
            pattern = f"{scratch.name}/kubepods/*/pod{pod['metadata']['uid']}/*/cgroup.procs"
            with suppress(OSError):  # It has just ended.
                for procs in cpu_hierarchies(CGROUP_ROOT)["cpu"].root.glob(pattern):
                    if len(pids := procs.read_text().split()) > 1:
                        os.kill(int(max(pids, key=int)), signal.SIGSTOP)
                        return pod["metadata"]["name"]
        return None

    name = wait_until(stop_one, "a job to run")
    client.request("DELETE", f"{PODS}/{name}")
    return name


def test_jobs_finish_in_both_arms_and_a_deleted_one_is_lost(tmp_path, roots):
    with proc_of_a_quiet_machine(tmp_path, roots[-1]) as proc:
        settings = {"agent": {"procRoot": str(proc)}, "overSubscription": {"interval": 1}}
        options = ("--minutes=0.2", "--arms", "ordinary", "slackwater")
        with Day(tmp_path, roots, *options, f"--settings={json.dumps(settings)}") as day:
            victim = delete_a_running_job(day.next_arm())
            scratch = day.next_arm()
            tier = roots[0] / scratch.name / "kubepods/besteffort"

            def is_marked():
                with suppress(OSError):
                    return "1\n" in [path.read_text() for path in tier.glob("pod*/cpu.idle")]

            wait_until(is_marked, "the agent to mark a batch pod")
            out, err = day.process.communicate()

    assert day.process.returncode == 0, err
    assert not day.leftovers()
    ordinary, slackwater = json.loads((day.out / "day.json").read_text())["arms"].values()
    for arm in (ordinary, slackwater):
        assert arm["finished"] > 0
        assert arm["whole"]["online_percent"] > 0 < arm["whole"]["batch_percent"]
    assert ordinary["requests"] == slackwater["requests"] > 0
    (lost,) = (each for each in ordinary["endings"] if each["evicted"])
    assert lost["name"] == victim
    assert ordinary["lost_s"] == lost["cpu_s"] > 0
    assert f"{victim} lost" in out
    assert slackwater["samples"][0]["offer_millicores"] > 0
    assert ordinary["samples"][0]["offer_millicores"] is None
    assert (day.out / "day.md").read_text() == out
    assert (day.out / "day.png").read_bytes().startswith(b"\x89PNG")
    assert "offer_published" in (day.out / "day-agent.log").read_text()
    assert "leading" in (day.out / "day-scheduler.log").read_text()


def test_the_report_of_a_scraped_day_agrees_with_the_kernel(tmp_path, roots):
    with proc_of_a_quiet_machine(tmp_path, roots[-1]) as proc:
        # Jobs that filled the machine would starve whatever is tested beside this.
        lending = {"interval": 1, "ceiling": 50}
        settings = {"agent": {"procRoot": str(proc)}, "overSubscription": lending}
        settings["eviction"] = {"cooldown": 1}
        options = ("--audit", "--minutes=1.2", "--burst=1", f"--settings={json.dumps(settings)}")
        with Day(tmp_path, roots, *options) as day:
            day.next_arm()
            _, err = day.process.communicate()

    assert day.process.returncode == 0, err
    assert not day.leftovers()
    audit = json.loads((day.out / "audit.json").read_text())
    del audit["figures"]["CPU seconds, in the middle nine tenths of the day"]
    for name, figure in audit["figures"].items():
        assert figure["report"] == pytest.approx(figure["run"], rel=0.02, abs=0.2), name
    assert sum(each["count"] for each in audit["report"]["losses"].values()) > 0
    assert any("restart" in each for each in audit["report"]["warnings"])
    assert audit["emptyPanels"] == []


@pytest.mark.parametrize("who, said", [("etcd", "etcd died"), (None, "benchmark stopped")])
def test_a_day_that_is_cut_short_gives_no_figures_and_leaves_nothing(tmp_path, roots, who, said):
    with Day(tmp_path, roots, "--arms=alone") as day:
        day.next_arm()
        if who:
            next(child for child in day.children if child.name() == who).kill()
        else:
            day.process.terminate()
        out, err = day.process.communicate()

    assert (day.process.returncode, out) == (1, "")
    assert said in err
    assert not day.leftovers()
    assert not (day.out / "day.md").exists()
