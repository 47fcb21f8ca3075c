"""With the recommended features and default settings, offline work goes only by need."""

import pytest

from policies.eviction.eviction import EvictionByNeed
from tests.support.busynode import CPU, GIB, MEMORY, batch_pod, offline_pod
from tests.support.pods import container_id, pod_manifest

MIB = 2**20
RECOMMENDED = ("preemption", "overSubscription", "resources", "eviction")


def events(agent):
    return [event["message"] for event in agent.events if event["reason"] == "Evicted"]


def held(api):
    return api.lease["metadata"]["annotations"]["slackwater.io/held"]


@pytest.mark.parametrize("manifest", [batch_pod("job", limited=False), offline_pod("job")])
@pytest.mark.parametrize("settings", [{}, {"cpuHighWatermark": 100}, {"cpuHighWatermark": 50}])
def test_offline_work_that_fills_an_idle_node_runs_on(api, manifest, settings):
    api.add(manifest, cpu=8000)
    agent = api.agent(*RECOMMENDED, eviction=settings)
    agent.run(600)
    assert (api.evicted(), agent.status()["offer"]["state"]) == ([], "offering")


def test_busy_online_work_stops_placement_and_evicts_nothing_that_does_no_harm(api, machine):
    api.add(pod_manifest("web"), cpu=7000)
    api.add(batch_pod("job"), cpu=1000)
    agent = api.agent(*RECOMMENDED)
    agent.run(300)
    assert (api.evicted(), held(api), agent.problems()) == ([], CPU, [])
    machine.cpu["web"] = 2000
    agent.run(10)
    assert held(api) == ""


@pytest.mark.parametrize(
    ("loads", "evicted"),
    [
        ([6400] * 5, []),
        ([6400] * 6, ["job"]),
        ([6399] * 7, []),
        ([6400] * 5 + [0] + [6400] * 5, []),
    ],
)
@pytest.mark.parametrize("where", ["config", "annotation"])
def test_cpu_watermark_that_is_given_evicts_after_a_minute_of_online_use(
    api, machine, loads, evicted, where
):
    api.add(batch_pod("job"), cpu=1000)
    if where == "annotation":
        api.raw_node["metadata"]["annotations"] = {"volcano.sh/evicting-cpu-high-watermark": "80"}
    agent = api.agent("Eviction", eviction={"cpuHighWatermark": 80} if where == "config" else {})
    for machine.cpu["system"] in loads:
        agent.run(10, step_s=5)
    assert api.evicted() == evicted


@pytest.mark.parametrize("percent", [63, 80, 84])
def test_memory_under_the_high_watermark_evicts_nothing(api, machine, percent):
    machine.memory["system"] = machine.size * percent // 100 - 80 * MIB
    api.add(offline_pod("job"), memory=80 * MIB)
    api.agent(*RECOMMENDED).run(300)
    assert api.evicted() == []


@pytest.mark.parametrize("policy", ["forecast", "ratio", "threshold"])
@pytest.mark.parametrize(
    ("features", "settings", "top"),
    [
        (["eviction"], {}, 83),
        (["eviction"], {"eviction": {"memoryHighWatermark": 60}}, 58),
        (["memoryevict"], {"memoryevict": {"threshold": 50}}, 48),
    ],
)
def test_no_policy_offers_memory_that_eviction_would_take_back(
    api, machine, policy, features, settings, top
):
    lending = {"policy": policy, "ratio": 100, "memoryThreshold": 100, "ceiling": 100}
    agent = api.agent("overSubscription", *features, overSubscription=lending, **settings)
    for percent in (10, 40, top, top + 1):
        machine.memory["system"] = machine.size * percent // 100
        agent.run(10)
        assert api.offer(MEMORY) <= max(machine.size * (top - percent) / 100 + 1024, 0)
        assert api.offer(MEMORY) > 0 or percent > 10


@pytest.mark.parametrize("settings", [{}, {"memoryHighWatermark": 60}])
@pytest.mark.parametrize(("percent", "mib"), [(91, 2048), (90.1, 100)])
def test_what_clears_the_critical_mark_goes_however_far_the_high_one_is(
    api, machine, settings, percent, mib
):
    machine.size = 64 * GIB
    machine.memory["system"] = machine.size * 64 // 100 - mib * MIB
    api.add(pod_manifest("web"))
    api.add(offline_pod("job"), memory=mib * MIB)
    api.refusals["eviction"] = None  # With 60, the high watermark alone would find this victim.
    agent = api.agent(*RECOMMENDED, eviction=settings)
    agent.run(70)
    api.refusals.clear()
    machine.memory["system"] = int(machine.size * percent / 100) - mib * MIB
    agent.run(3, step_s=3)
    assert events(agent) == [
        f"eviction: node memory use is {percent:.0f}%, at or above 90%; that puts default/web at "
        f"risk; it uses {mib}.0 MiB of memory, and is the only one that may go"
    ]


def test_memory_at_the_high_watermark_evicts_after_a_minute(api, machine):
    machine.memory["system"] = 13 * GIB
    api.add(batch_pod("job"), memory=GIB)
    agent = api.agent(*RECOMMENDED)
    agent.run(50)
    assert api.evicted() == []
    agent.run(10)
    assert api.evicted() == ["job"]


@pytest.mark.parametrize("feature", ["eviction", "memoryevict"])
def test_huge_page_pools_are_neither_judged_nor_lent(api, machine, feature):
    machine.size, machine.huge_pages = 24 * GIB, 400 * GIB
    machine.memory["system"] = 3 * GIB
    api.raw_node["status"]["allocatable"]["memory"] = "24Gi"
    api.add(batch_pod("job"), memory=GIB)
    lending = {"policy": "threshold", "memoryThreshold": 50}
    agent = api.agent("overSubscription", feature, overSubscription=lending)
    agent.run(120)
    assert (api.evicted(), api.offer(MEMORY)) == ([], 9 * GIB)
    machine.memory["system"] = 21 * GIB
    agent.run(10)
    assert api.evicted() == ["job"]


@pytest.mark.parametrize(("resting_gib", "clears_after_s"), [(13.4, 60), (13, 10)])
def test_pressure_holds_one_resource_and_clears_by_itself(
    api, machine, resting_gib, clears_after_s
):
    api.add(batch_pod("job", 1000, "1Gi"))
    agent = api.agent("OverSubscription", "Eviction", overSubscription={"policy": "ratio"})
    machine.memory["system"] = 15 * GIB
    agent.run(20)
    assert (api.offer(), api.offer(MEMORY), held(api)) == (4800, GIB, MEMORY)
    assert agent.status()["offer"]["state"] == "held"

    machine.memory["system"] = int(resting_gib * GIB)
    agent.run(clears_after_s - 10)
    assert held(api) == MEMORY
    agent.run(10)
    assert (held(api), agent.status()["offer"]["state"]) == ("", "offering")


def hungry(api, machine, name, request, gets, wait=95, **options):
    api.add(batch_pod(name, request, **options), cpu=gets)
    machine.waiting[name, "cpu"] = wait


@pytest.mark.parametrize(("gets", "victims"), [(10, 4), (60, 3), (175, 1), (200, 0)])
def test_fewest_starved_pods_go_so_that_the_rest_get_their_quarter(api, machine, gets, victims):
    machine.cpu["system"] = 8000 - 4 * gets
    for name in "abcd":
        hungry(api, machine, name, 800, gets)
    machine.advance(0)
    agent = api.agent(*RECOMMENDED)
    agent.run(50)
    assert api.evicted() == []
    agent.run(30)
    assert api.evicted() == list("abcd"[:victims])

    for name in api.evicted():
        api.remove(name)
    for name in "abcd"[victims:]:
        machine.cpu[name] = 4 * gets // (4 - victims)
    agent.run(300)
    assert len(api.evicted()) == victims
    if victims:
        assert events(agent)[0] == (
            f"eviction: 4 batch pods starve: they get {4 * gets}m of the 3200m of CPU that they "
            "request, and would use more; it requests 800m, and comes first by name of the 4 "
            "that may go"
        )


def test_small_pods_that_burst_are_narrowed_so_that_a_large_one_need_not_go(api, machine):
    small = [f"small-{number}" for number in range(12)]
    for name in small:
        hungry(api, machine, name, 200, 615, limited=False)
    hungry(api, machine, "large", 3000, 615, limited=False)
    agent, got = api.agent(*RECOMMENDED), []
    for _ in range(90):
        machine.cpu["large"] = 7995 - sum(map(machine.gets, small))
        got.append(machine.cpu["large"])
        agent.run(10)
    assert (api.evicted(), max(got)) == ([], 7995 - 12 * 297)  # Each has 1.48 times its request.
    assert sum(each >= 3000 for each in got) > 0.85 * len(got)

    api.remove("large")
    agent.run(10)
    assert machine.gets(small[0]) == 615


def test_critical_watermark_that_is_given_holds_below_the_usual_high_one(api, machine):
    machine.memory["system"] = 12 * GIB
    api.add(batch_pod("job"), memory=GIB)
    api.agent(*RECOMMENDED, eviction={"memoryCriticalWatermark": 75})
    assert api.evicted() == ["job"]


def test_one_large_starved_pod_goes_before_several_small_ones(api, machine):
    for name, request in (("a", 500), ("b", 500), ("large", 4000), ("fed", 100)):
        hungry(api, machine, name, request, 100)
    api.agent(*RECOMMENDED).run(80)
    assert api.evicted() == ["large"]


@pytest.mark.parametrize(
    ("gets", "wait"),
    [
        pytest.param(5, 1, id="asleep"),
        pytest.param(20, 12, id="mostly-asleep"),
        pytest.param(700, 30, id="one-thread"),
        pytest.param(5, 900, id="impossible-wait"),
    ],
)
def test_pod_that_wants_no_more_does_not_starve(api, machine, gets, wait):
    hungry(api, machine, "job", 4000, gets, wait)
    api.agent(*RECOMMENDED).run(300)
    assert api.evicted() == []


def test_pod_whose_wait_is_unknown_or_that_was_lent_nothing_does_not_starve(api, machine):
    api.add(batch_pod("unknown", 4000), cpu=5)
    api.add(offline_pod("ordinary"), cpu=5)
    machine.waiting["ordinary", "cpu"] = 99
    api.agent(*RECOMMENDED).run(300)
    assert api.evicted() == []


@pytest.mark.parametrize(("gets", "evicted"), [(100, []), (10, ["job"])])
def test_throttling_starves_a_pod_only_below_its_own_limit(api, machine, gets, evicted):
    manifest = batch_pod("job", 4000)
    sidecar = {"name": "side", "resources": {"requests": {CPU: "100"}, "limits": {CPU: "100"}}}
    manifest["spec"]["containers"].append(sidecar)
    identifier = f"containerd://{container_id(manifest['metadata']['uid'], 'side')}"
    manifest["status"]["containerStatuses"].append({"name": "side", "containerID": identifier})
    api.add(manifest, cpu=gets)
    machine.waiting["job", "cpu"] = machine.throttled["job"] = 90
    api.agent(*RECOMMENDED).run(120)
    assert api.evicted() == evicted


class Neighbours:
    """A service beside two batch pods. It waits `alone` without them, and `beside` with them."""

    def __init__(self, api, alone, beside, **options):
        self.machine, self.alone, self.beside, self.paused_s = api.machine, alone, beside, 0
        api.add(pod_manifest("web"), cpu=2000)
        api.add(batch_pod("big", 4000), cpu=4000, memory=100 * MIB)
        api.add(batch_pod("small", limited=False), cpu=1000, memory=900 * MIB)
        self.machine.waiting["web", "cpu"] = 0
        self.machine.advance(0)
        self.agent = api.agent(*RECOMMENDED, **options)

    def run(self, seconds):
        for _ in range(seconds // 10):
            running = "big" in self.machine.groups and self.machine.gets("big") > 1000
            self.paused_s += 10 * ("big" in self.machine.groups and not running)
            self.machine.waiting["web", "cpu"] = self.beside if running else self.alone
            self.agent.run(10)


def test_harm_stops_placement_and_evicts_its_cause_once_a_pause_has_shown_it(api, machine):
    node = Neighbours(api, alone=3, beside=45)
    node.run(20)
    assert (held(api), node.paused_s) == (CPU, 0)
    node.run(50)
    assert (api.evicted(), node.paused_s) == ([], 10)
    node.run(10)
    assert events(node.agent) == [
        "eviction: default/web waits for CPU 45% of the time, at or above 20%, and 3% without "
        "offline work; it uses 4000m of CPU, and uses the most of the 2 that may go"
    ]
    api.remove("big")
    node.run(300)
    assert (api.evicted(), machine.gets("small"), held(api)) == (["big"], 1000, "")


def test_service_that_waits_for_its_own_reasons_costs_batch_work_one_pause(api):
    node = Neighbours(api, alone=40, beside=45)
    node.run(80)
    assert held(api) == ""
    node.run(1500)
    assert (api.evicted(), node.paused_s, held(api)) == ([], 10, "")

    node.beside = 90
    node.run(80)
    assert (api.evicted(), node.paused_s) == (["big"], 20)


def test_harm_that_happens_to_end_during_the_pause_evicts_nothing(api):
    node = Neighbours(api, alone=3, beside=45)
    node.run(60)
    node.beside = 3
    node.run(200)
    assert (api.evicted(), node.paused_s) == ([], 10)


@pytest.mark.parametrize("beside", [19, 900])
def test_small_or_impossible_wait_costs_batch_work_nothing(api, beside):
    node = Neighbours(api, alone=3, beside=beside)
    node.run(300)
    assert (api.evicted(), node.paused_s, held(api)) == ([], 0, "")


def test_wait_at_its_own_quota_or_beside_idle_offline_work_is_no_harm(api, machine):
    node = Neighbours(api, alone=60, beside=60)
    machine.throttled["web"] = 55
    node.run(200)
    assert (api.evicted(), node.paused_s) == ([], 0)
    machine.throttled["web"] = 0
    machine.cpu.update(big=-3900, small=-950)
    node.agent.run(200)
    assert (api.evicted(), held(api), machine.gets("big")) == ([], "", 100)


@pytest.mark.parametrize("how", ["stop", "crash"])
def test_pause_ends_with_the_agent_or_its_policy_and_leaves_the_batch_limit(
    api, machine, monkeypatch, how
):
    node = Neighbours(api, alone=3, beside=45)
    node.run(60)
    assert machine.gets("big") == 10
    if how == "stop":
        node.agent.engine.finish(undo_transient=True)
    else:
        monkeypatch.setattr(EvictionByNeed, "step", lambda *_: 1 / 0)
        node.agent.run(1, step_s=1)
    machine.cpu["big"] = 8000
    assert (machine.gets("big"), machine.gets("small")) == (4000, 1000)


def test_each_victim_takes_a_pause_of_its_own(api, machine):
    node = Neighbours(api, alone=3, beside=45)
    node.run(80)
    api.remove("big")
    node.alone = 45
    node.run(600)
    assert (api.evicted(), machine.gets("small"), held(api)) == (["big"], 1000, "")


def test_impossible_reading_during_a_pause_proves_nothing(api):
    node = Neighbours(api, alone=900, beside=45)
    node.run(300)
    assert api.evicted() == []
    assert node.paused_s <= 300 / 6


def test_pause_counts_though_many_pods_keep_their_least_quota(api, machine):
    api.add(pod_manifest("web"), cpu=6500)
    for number in range(30):
        api.add(batch_pod(f"job-{number}", 100, "10Mi"), cpu=35)
    machine.waiting["web", "cpu"] = 40
    api.agent(*RECOMMENDED).run(200)
    assert api.evicted() == []


@pytest.mark.parametrize(("system", "victims"), [(0, ["default/big"]), (1000, [])])
def test_dry_run_cannot_pause_and_blames_those_who_hold_most_of_the_cpus(
    api, machine, system, victims
):
    node = Neighbours(api, alone=3, beside=45, dry_run=True)
    machine.cpu.update(system=system * 3, big=-2900 if system else 0)
    node.run(80)
    assert [each["workload"] for each in node.agent.status()["recentEvictions"]] == victims
    assert (api.calls, node.paused_s) == ([], 0)


@pytest.mark.parametrize(
    ("hits", "reclaimed", "after", "evicted"),
    [
        pytest.param(0, 500, 25, ["small", "next"], id="relief"),
        pytest.param(0, 500, 30, ["small"], id="no-relief"),
        pytest.param(7, 500, 30, [], id="own-limit"),
        pytest.param(0, 0, 30, [], id="node-is-not-short"),
    ],
)
def test_memory_wait_evicts_the_largest_holder_while_that_helps(
    api, machine, hits, reclaimed, after, evicted
):
    node = Neighbours(api, alone=0, beside=0)
    api.add(batch_pod("next"), memory=800 * MIB)
    machine.waiting["web", "memory"] = 30
    for step in range(14):
        machine.write("web", "memory.events", f"high 0\nmax {hits * step}")
        machine.write("", "vmstat", f"pgsteal_kswapd {reclaimed * step}\npgsteal_direct 0")
        node.run(10)
        if api.evicted() and "small" in machine.groups:
            api.remove("small")
            machine.waiting["web", "memory"] = after
    assert (api.evicted(), node.paused_s) == (evicted, 0)


@pytest.mark.parametrize(
    ("disk", "alone", "limit", "evicted"),
    [
        pytest.param("8:0", 10, "", ["small"], id="rival"),
        pytest.param("8:16", 10, "", [], id="other-disk"),
        pytest.param("8:0", 40, "", [], id="waits-as-much-alone"),
        pytest.param("8:0", None, "", [], id="never-seen-alone"),
        pytest.param("8:0", 0.1, "", [], id="only-seen-idle"),
        pytest.param("8:0", 10, "8:0 rbps=1048576", [], id="own-limit"),
    ],
)
def test_disk_wait_evicts_only_a_rival_that_has_raised_it(
    api, machine, disk, alone, limit, evicted
):
    node = Neighbours(api, alone=0, beside=0)
    machine.write("web", "io.max", limit)
    machine.disk.update({("web", "8:0"): MIB, ("big", "8:0"): 0, ("small", disk): 0})
    if alone:
        machine.waiting["web", "io"], machine.disk["web", "8:0"] = alone, alone * MIB // 10
        node.run(40)
        machine.disk["web", "8:0"] = MIB
    machine.waiting["web", "io"], machine.disk["small", disk] = 60, 50 * MIB
    node.run(70)
    assert api.evicted() == evicted
    assert held(api) == (f"{CPU},{MEMORY}" if evicted else "")
