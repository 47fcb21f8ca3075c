"""cpi: its statistics, and its caps end to end on a fake kernel with fake counters."""

import errno
from functools import partial

import pytest

from host import perf
from policies.cache import cpi
from policies.cache.cpi_statistics import Baseline, Sample, blame, culprits
from tests.support.fakepmu import set_cpu_used
from tests.support.rig import OFFLINE, Rig, container

ROLE = "volcano.sh/cpi"
SUSPECT = {**OFFLINE, ROLE: "offline"}


def samples(cores, cpis=None):
    return [Sample(n, used, cpis and cpis[n]) for n, used in enumerate(cores)]


@pytest.mark.parametrize(
    ("count", "cores", "is_victim"),
    [(61, [1] * 5, True), (60, [1] * 5, False), (61, [0.2, 1, 1, 1, 1], False)],
)
def test_three_slow_busy_samples_make_a_victim(count, cores, is_victim):
    assert Baseline(count, 1.0, 0.1).is_victim(samples(cores, [1.3, 1.3, 1.3, 1, 1])) is is_victim


@pytest.mark.parametrize(
    ("count", "cores", "learnt"),
    [
        pytest.param(20, 1, (40, 1.5, 0.5), id="young-baseline-takes-all"),
        pytest.param(60, 1, (60, 1, 0), id="settled-baseline-leaves-outliers-out"),
        pytest.param(20, 0.2, (20, 1, 0), id="idle-samples-are-left-out"),
        pytest.param(20, None, (40, 1.5, 0.5), id="unknown-usage-is-kept"),
    ],
)
def test_baseline_learns(count, cores, learnt):
    assert Baseline(count, 1, 0).learn(samples([cores] * 20, [2.0] * 20)) == Baseline(*learnt)


@pytest.mark.parametrize(("slow", "score"), [(2.4, 0.1667), (1.5, 0.0167)])
def test_blame(slow, score):
    victim = samples([1] * 10, [1.0] * 5 + [slow] * 5)
    assert blame(samples([2] * 10), victim, 1.2) == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize(
    ("suspects", "blamed"),
    [
        pytest.param({"a": [0, 1], "b": [0, 2], "c": [9, 0]}, ["a", "b"], id="all-that-coincide"),
        pytest.param({"a": [1, 0], "b": [3, 0]}, ["b"], id="else-the-busiest"),
        pytest.param({"idle": [0, 0], "new": []}, [], id="never-one-that-did-not-run"),
    ],
)
def test_culprits(suspects, blamed):
    suspects = {name: samples(cores) for name, cores in suspects.items()}
    assert list(culprits(suspects, {"web": (samples([1, 1], [1.0, 2.4]), 1.2)})) == blamed
    assert culprits(suspects, {}) == {}


class Node:
    """An online pod `web` beside `batch`, each using a core."""

    def __init__(self, fs, pmu, flavour, **batch):
        config = {"agent": {"enabledFeatures": ["cpi"], "reconcileInterval": 300}}
        self.rig, self.pmu = Rig(fs, flavour, config), pmu
        self.rig.add_pod("web", annotations={ROLE: "online"})
        self.rig.add_pod("batch", annotations=SUSPECT, **batch)

    def run(self, minutes, cycles_per_instruction):
        self.pmu.counts[self.rig.groups["web"], perf.CYCLES] = (cycles_per_instruction * 1e9, 1e9)
        for seconds in (50, 10) * minutes:
            for name in ("web", "batch"):
                set_cpu_used(self.rig, name, (self.rig.now_s + seconds) * 1e6)
            self.rig.tick(seconds)


@pytest.fixture
def slowed(fs, pmu, monkeypatch):
    """Makes a node whose `web` has a baseline, and has been slow until the first verdict."""
    monkeypatch.setattr(cpi, "Record", partial(cpi.Record, baseline=Baseline(61, 1.0, 0.1)))

    def make(flavour, prepare=lambda rig: None, **batch):
        node = Node(fs, pmu, flavour, **batch)
        prepare(node.rig)
        node.run(6, 2.4)
        return node

    return make


def test_baseline_takes_ninety_minutes_then_the_culprit_is_capped_for_five(fs, pmu):
    node = Node(fs, pmu, "v2")
    node.run(90, 1.0)
    assert node.rig.feature("cpi")["figures"]["baselines"] == 0
    node.run(1, 1.0)
    assert (node.rig.feature("cpi")["figures"]["baselines"], node.rig.kernel.writes) == (1, [])

    node.run(5, 2.4)
    assert (node.rig.quota("batch"), node.rig.quota("web"), pmu.open_files) == (10000, None, 0)
    assert "default/web takes over 1.00 cycles an instruction" in node.rig.events[-1]["message"]
    node.run(4, 1.0)
    assert node.rig.quota("batch") == 10000
    node.run(1, 1.0)
    assert node.rig.quota("batch") is None


def test_each_verdict_renews_the_cap_without_lifting_it(slowed):
    node = slowed("v2")
    node.run(10, 2.4)
    assert [text for _, text in node.rig.kernel.writes] == ["10000 100000\n"]


@pytest.mark.parametrize(("period_us", "cap_us"), [(100_000, 10000), (20000, 2000), (5000, 1000)])
def test_v1_caps_containers_by_their_own_period_and_not_the_pod(slowed, period_us, cap_us):
    limited = [container(limits={"cpu": "2"})]
    rig = slowed("hybrid", containers=limited, period_us=period_us).rig
    assert (rig.quota("batch/main"), rig.quota("batch")) == (cap_us, 2 * period_us)


@pytest.mark.parametrize("flavour", ["hybrid", "v2"])
def test_quota_below_the_cap_is_never_raised(slowed, flavour):
    rig = slowed(flavour, containers=[container(limits={"cpu": "50m"})]).rig
    assert rig.feature("cpi")["figures"]["capped_workloads"] == 1
    assert (rig.kernel.writes, rig.kernel.refused) == ([], [])


def test_v1_lowers_nested_quotas_first_and_keeps_small_ones(slowed):
    def nest(rig):
        rig.groups["nested"] = f"{rig.groups['batch/main']}/inner"
        rig.kernel.mkdir(rig.groups["nested"])
        rig.set_quota(rig.groups["nested"], 50000)

    rig = slowed("hybrid", nest, containers=["main", container("tiny", limits={"cpu": "50m"})]).rig

    quotas = [rig.quota(name) for name in ("batch/main", "nested", "batch/tiny")]
    assert (quotas, rig.kernel.refused) == ([10000, 10000, 5000], [])


def test_restarted_container_is_capped_too(slowed):
    rig = slowed("hybrid").rig
    rig.kernel.rmdir(rig.groups["batch/main"])

    rig.add_pod("batch", annotations=SUSPECT, containers=[{"name": "main", "id": "a" * 64}])
    rig.tick(1)

    assert rig.quota("batch/main") == 10000


@pytest.mark.parametrize("ending", ["stop", "start", "restore"])
def test_cap_does_not_outlive_the_agent(slowed, ending):
    """A start without a stop is a crash."""
    rig = slowed("v2", containers=[container(limits={"cpu": "2"})]).rig
    assert rig.quota("batch") == 10000

    getattr(rig, ending)()
    if ending == "start":
        rig.tick()

    assert rig.quota("batch") == 200_000


def test_failed_write_is_reported_and_tried_again(slowed):
    rig = slowed("v2", lambda rig: rig.kernel.refuse(rig.groups["batch"], "cpu.max", errno.EIO)).rig
    assert "cannot write cpu.quota" in rig.problems()[0]

    rig.kernel.allow(rig.groups["batch"], "cpu.max")
    rig.tick(10)

    assert (rig.quota("batch"), rig.problems()) == (10000, [])


def test_pod_without_samples_or_without_the_annotation_is_spared(slowed):
    node = slowed("v2", lambda rig: rig.add_pod("plain", annotations=OFFLINE))
    node.run(4, 2.4)
    node.rig.add_pod("new", annotations=SUSPECT)

    node.run(1, 2.4)

    assert [node.rig.quota(name) for name in ("batch", "plain", "new")] == [10000, None, None]
    assert node.rig.problems() == []


def test_broken_annotation_keeps_the_cap_and_a_removed_one_lifts_it(slowed):
    rig = slowed("v2").rig

    rig.annotate("batch", {ROLE: "ofline"})
    rig.tick(1)
    assert rig.quota("batch") == 10000
    assert rig.problems() == [
        f"annotation {ROLE}='ofline' is neither online nor offline; it stays offline"
    ]

    rig.annotate("batch", {})
    rig.tick(1)
    assert rig.quota("batch") is None


def test_nobody_is_capped_without_data(slowed, pmu):
    rig = slowed("v2", lambda rig: pmu.refusals.update({rig.groups["web"]: errno.EINVAL})).rig
    assert rig.kernel.writes == []
    assert rig.problems() == [
        "cycles cannot be counted: perf_event_open: [Errno 22] Invalid argument"
    ]
