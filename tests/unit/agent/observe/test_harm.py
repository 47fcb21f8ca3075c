"""How long online work waits, less what its own limits cause."""

import pytest

from agent.config.model import Agent
from agent.kernel.node import Node
from agent.report.metrics import Metrics
from agent.report.progress import Progress
from policies.readings.pressure import LIMIT_HITS
from policies.readings.waits import THREADS_PER_STEP
from slackwater.commands.status import _lines
from tests.support.busynode import FakeApi, Machine, offline_pod
from tests.support.pods import pod_manifest


@pytest.fixture
def api(tmp_path):
    return FakeApi(Machine(tmp_path))


def waits(agent, name="web"):
    (workload,) = (w for w in agent.status()["workloads"] if w["name"] == f"default/{name}")
    return {key: tuple(wait.values()) for key, wait in workload["wait"].items()}


def test_default_agent_shows_each_online_workloads_wait(api):
    for manifest in (pod_manifest("web"), pod_manifest("calm"), offline_pod("job")):
        api.add(manifest)
    api.machine.waiting.update(
        {("web", "cpu"): 30, ("web", "memory"): 2, ("web", "io"): 5, ("job", "cpu"): 90}
    )
    api.machine.waiting["calm", "cpu"], api.machine.throttled["web"] = 0, 10
    agent = api.agent("preemption")
    agent.run(20)

    assert waits(agent) == {"cpu": (20, 10), "memory": (2, 0), "io": (5, 0)}
    assert waits(agent, "job") == {}
    head = {"version": "1", "ready": True, "healthy": True}
    assert "waits for cpu 20.0% (and 10.0% at its own limit), memory 2.0%, io 5.0% of the time" in (
        "\n".join(_lines(head | agent.status()))
    )
    text = Metrics(agent.engine, Progress(0), "1").render().decode()
    assert 'slackwater_online_wait_max_ratio{resource="cpu"} 0.2\n' in text
    assert 'slackwater_online_wait_mean_ratio{resource="cpu"} 0.1\n' in text

    agent.reload(api.machine.config("quotaBurst"))
    assert waits(agent) == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("some avg10=0 total=8000000\nfull avg10=0 total=1000000", {"cpu": (10, 0)}),
        ("some avg10=0 total=8000000", {"cpu": (80, 0)}),
        ("some avg10=0 total=99000000", {}),
        ("some avg10=junk", {}),
    ],
)
def test_threads_that_wait_for_each_other_are_left_out_where_the_kernel_tells(api, text, expected):
    api.add(pod_manifest("web"))
    api.machine.write("web", "cpu.pressure", "some avg10=0 total=0")
    agent = api.agent("preemption")
    api.machine.write("web", "cpu.pressure", text)
    agent.run(10)
    assert waits(agent) == expected


def test_counter_that_goes_back_is_unknown_for_one_measurement(api):
    api.add(pod_manifest("web"))
    api.machine.waiting["web", "cpu"] = api.machine.throttled["web"] = 50
    agent = api.agent("preemption")
    agent.run(20)
    api.machine.throttled["web"] = -100
    agent.run(10)
    assert waits(agent) == {}
    api.machine.throttled["web"] = 50
    agent.run(10)
    assert waits(agent) == {"cpu": (0, 50)}


def test_thrashing_in_its_own_memory_limit_is_no_memory_or_disk_harm(api):
    api.add(pod_manifest("web"))
    api.machine.waiting.update({("web", "cpu"): 0, ("web", "memory"): 40, ("web", "io"): 45})
    agent = api.agent("preemption")
    for hits in (0, 12):
        api.machine.write("web", "memory.events", f"high 0\nmax {hits}")
        agent.run(10)
    assert waits(agent) == {"cpu": (0, 0), "memory": (0, 40), "io": (5, 40)}


class Threads:
    """Run-queue times, for a pod that has no pressure files."""

    def __init__(self, api, name, first, count):
        self.machine, self.name = api.machine, name
        self.totals = dict.fromkeys(range(first, first + count), (0, 0))
        api.add(pod_manifest(name), cpu=100)
        self.machine.write(name, "cgroup.threads", "\n".join(map(str, self.totals)))
        for thread in self.totals:
            (self.machine.proc / str(thread)).mkdir()
        self.spend([(0, 0)] * count)

    def spend(self, seconds):
        for thread, more in zip(self.totals, seconds, strict=False):
            ran, waited = (a + int(b * 1e9) for a, b in zip(self.totals[thread], more, strict=True))
            self.totals[thread] = ran, waited
            self.machine.write("", f"{thread}/schedstat", f"{ran} {waited} 1")


@pytest.mark.parametrize(
    ("seconds", "throttled", "expected"),
    [
        pytest.param([(2, 3)], 0, (30, 0), id="one-busy-among-idle"),
        pytest.param([(2, 3)] * 4, 0, (30, 0), id="four-on-four-cpus"),
        pytest.param([(0.5, 0.75)] * 32, 0, (30, 0), id="pool-wider-than-the-node"),
        pytest.param([(2, 8)], 80, (0, 80), id="own-quota"),
        pytest.param([(1, 9)] * 32, 720, (0, 100), id="own-quota-of-a-pool"),
        pytest.param([(2, 3), (500, 500)], 0, (30, 0), id="impossible-thread"),
    ],
)
def test_run_queue_time_stands_in_for_pressure_files(api, seconds, throttled, expected):
    threads = Threads(api, "web", 100, 40)
    agent = api.agent("preemption")
    threads.spend(seconds)
    api.machine.throttled["web"] = throttled
    agent.run(10)
    assert waits(agent) == {"cpu": expected}


def test_many_threads_are_read_by_turns_and_every_workload_gets_one(api):
    names = ("a", "b", "c")
    pods = [Threads(api, name, 1000 * (n + 1), THREADS_PER_STEP) for n, name in enumerate(names)]
    agent = api.agent("preemption")
    measured = []
    for _ in range(5):
        for pod in pods:
            pod.spend([(1, 0)])
        agent.run(10)
        measured.append(sum(bool(waits(agent, name)) for name in names))
    assert measured == [0, 0, 1, 2, 3]


@pytest.mark.parametrize("counter", ["memory.failcnt", "memory.memsw.failcnt"])
def test_v1_limit_hits_count_whichever_counter_is_charged_first(tmp_path, counter):
    group = tmp_path / "memory" / "web"
    group.mkdir(parents=True)
    (group / counter).write_text("7\n")
    node = Node(Agent(cgroup_root=str(tmp_path), proc_root=str(tmp_path)))
    assert node.measure(LIMIT_HITS, "web") == 7


def test_throttling_on_several_cpus_counts_once(api):
    api.add(pod_manifest("web"))
    machine = api.machine
    machine.write("web", "cpu.max", "720000 100000")  # Eight CPUs for 90 ms of each period.
    machine.stall("web", "cpu", 0)
    agent = api.agent("preemption")
    machine.stall("web", "cpu", 0, 5_000_000)
    machine.write("web", "cpu.stat", "usage_usec 0\nnr_throttled 100\nthrottled_usec 8000000")
    agent.look(10)
    assert waits(agent) == {"cpu": (40, 10)}
