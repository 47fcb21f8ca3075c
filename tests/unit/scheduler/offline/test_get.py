"""`get`, and `explain` on jobs."""

import json

import pytest

from scheduler.core.model.times import moment
from slackwater import plugin
from slackwater.cli import main
from tests.support.gangs import GROUP, LWS, gang, members, pod_group, replica_labels
from tests.support.lenders import BOTH, GIB, batch, lender
from tests.support.scheduling import BATCH_CPU, NOW, node, offer_lease, pod, pods, queue, thing
from tests.support.snapshots import saved

VIEWS = ("nodes", "queues", "jobs", "shares")
WELL = {
    "renewTime": moment(NOW),
    "state": "offering",
    "reason": "by the forecast",
    "used": {"cpu": 750, "memory": GIB // 2},
    "wait": {"cpu": 1.25, "io": 12},
    "paused": 1,
    "weak": [],
    "failed": [],
}


def lease(name, health=None, *, renewed=NOW, **terms):
    if health is not None:
        terms["health"] = health if isinstance(health, str) else json.dumps(health)
    return offer_lease(name, renewed=renewed, resources=BOTH, **terms)


def volcano_job(name, least, count, cpu=1):
    group = pod_group(f"{name}-uid", least)
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": name, "uid": name}
    group["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    labels = {"volcano.sh/job-name": name}
    return [group, *members(f"{name}-uid", count, cpu, owner=name, labels=labels)]


def ended(manifest):
    return manifest | {"status": {"phase": "Succeeded"}}


@pytest.fixture
def table(run):
    """The lines of `get`, with single spaces."""

    def table(words, *manifests, **config):
        files = {"s_json": saved(*manifests, **config)} if manifests else {}
        text = run(f"get {words} --snapshot s.json", **files)
        return [" ".join(line.split()) for line in text.splitlines()]

    return table


def test_nodes_show_offer_use_state_harm_and_protection(table):
    ill = WELL | {"state": "held", "weak": ["preemption.cpu"], "failed": ["guard", "ioCost"]}
    leases = lease("a", WELL, offered=f"{BATCH_CPU}=3500"), lease("b", ill)
    nodes = lender("a"), lender("b", unschedulable=True)
    assert table("nodes", *nodes, *leases, batch("job", 2, on="a"), pod("web", on="a")) == [
        "NAME STATE CPU-OFFER CPU-REQ CPU-USED MEM-OFFER MEM-REQ MEM-USED "
        "PODS PAUSED HARM PROTECTION",
        "a offering 3.5 2 0.75 16Gi 1Gi 512Mi 1 1 io:12% ok",
        "b held,cordoned 4 0 0.75 16Gi 0 512Mi 0 1 io:12% failed:guard,ioCost;weak:preemption.cpu",
        "",
        "2 nodes: 1 offering, 1 held",
        "CPU: 7.5 offered, 2 requested, 1.5 used",
        "Memory: 32Gi offered, 1Gi requested, 1Gi used",
    ]
    (wide,) = table("node/a -o wide --no-headers")
    assert wide.endswith("cpu:1.2%,io:12% ok by the forecast")


def test_what_no_agent_tells_is_unknown_and_never_zero(table, run):
    lines = table(
        "nodes",
        [lender(name) for name in ("dead", "old", "old-held", "partial", "stale")],
        node("plain"),
        lease("dead", WELL | {"renewTime": moment(NOW - 600)}, renewed=NOW - 600),
        lease("old"),
        lease("old-held", held=BATCH_CPU),
        lease("partial", {"renewTime": moment(NOW), "state": "starting", "used": {"cpu": 0}}),
        lease("stale", WELL | {"renewTime": moment(NOW - 10)}),
    )
    assert lines[1:7] == [
        "dead expired 0 0 unknown 0 0 unknown 0 unknown unknown unknown",
        "old offering 4 0 unknown 16Gi 0 unknown 0 unknown unknown unknown",
        "old-held held 4 0 unknown 16Gi 0 unknown 0 unknown unknown unknown",
        "partial starting 4 0 0 16Gi 0 unknown 0 unknown unknown unknown",
        "plain unknown - 0 unknown - 0 unknown 0 unknown unknown unknown",
        "stale offering 4 0 unknown 16Gi 0 unknown 0 unknown unknown unknown",
    ]
    assert lines[-2].endswith("0 used on the 1 that tell")
    assert lines[-1].endswith("use unknown")
    (old,) = run("get no old --snapshot s.json --json")["nodes"]
    assert (old["used"], old["paused"], old["weak"]) == ({"cpu": None, "memory": None}, None, None)


@pytest.mark.parametrize(
    ("health", "named"),
    [
        ("{", "not JSON"),
        ("[" * 4000, "not JSON"),
        ("[]", "expected a map"),
        (" " * 5000, "longer than the limit"),
        (WELL | {"used": {"cpu": -1}}, "used.cpu: -1 is not a number from 0"),
        (WELL | {"wait": {"io": float("nan")}}, "wait.io: nan is not a number"),
        (WELL | {"weak": "guard"}, "weak: expected a list"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_damaged_health_is_named_and_affects_no_other_node(tmp_path, capsys, health, named):
    path = tmp_path / "s.json"
    path.write_text(saved(lender("a"), lender("b"), lease("a", health), lease("b", WELL)))
    assert main(["get", "nodes", f"--snapshot={path}", "-o", "json"]) == 0
    out, err = capsys.readouterr()
    assert [each["paused"] for each in json.loads(out)["nodes"]] == [None, 1]
    assert "slackwater-offer-a" in err
    assert named in err


JOBS = (
    node("a"),
    pods("etl", 3, 2, on="a", owner="etl", limit=600, age=300),
    pod("etl-next", 3, owner="etl", age=200),
    gang("train", 2, 4, age=100),
    volcano_job("mpi", 3, 2),
    pod("lone", 0, user="team"),
    ended(pod("done", on="a")),
    pod("theirs", schedulerName="default-scheduler"),
)


def test_a_job_a_gang_and_a_lone_pod_are_one_row_each(table):
    assert table("jobs", *JOBS) == [
        "NAMESPACE NAME QUEUE STATE PODS AGE PRIORITY REASON START",
        "team pod/lone default fits 0/1 0s 10000 - 2026-01-01T00:00:00Z",
        "default podgroup/train default waiting 0/2 100s 10000 Priority unknown",
        "default vcjob/mpi default waiting 0/2 0s 10000 NotEnoughTasks unknown",
        "default job/etl default running 3/4 5m 10000 Resources 2026-01-01T00:05:00Z",
    ]
    assert table("jobs -n team --no-headers") == table("job lone --no-headers") != []
    assert table("jobs -n team -A") == table("jobs")
    assert table("pod/done --no-headers") == ["default pod/done default ended 0/0 0s - - -"]
    assert table("jobs -n empty") == []


def test_get_and_explain_agree_on_every_waiting_job(run):
    late = [pod(f"late-{n}", 5, user="busy", age=n * 40_000) for n in range(3)]
    files = {"s_json": saved(*JOBS, late, usage={"busy": 5000.0})}
    jobs = run("get jobs --snapshot s.json --json", **files)["jobs"]
    shares = {
        r["name"]: r["fairShare"] for r in run("get shares --snapshot s.json --json")["shares"]
    }
    (queue,) = run("get queue default --snapshot s.json --json")["queues"]
    assert len({job["priority"] for job in jobs}) == 4
    for job in jobs:
        told = run("explain {kind}/{name} -n {namespace} --snapshot s.json --json".format(**job))
        for key in ("priority", "reason", "start", "queue"):
            assert job[key] == told.get(key), (job["name"], key)
        assert job["message"] == (told["message"] if job["reason"] else None)
        assert told["terms"][1]["factor"] == shares[job["user"]]
        assert told["queues"][0]["share"]["cpu"] == queue["resources"]["cpu"]["share"]


def test_a_priority_class_gets_a_column_and_goes_first(table):
    lines = table("jobs", node("a", 1), pod("old", 2, age=9000), pod("urgent", 2, priority=7))
    assert [line.split()[1::5] for line in lines] == [
        ["NAME", "CLASS"],
        ["pod/urgent", "7"],
        ["pod/old", "0"],
    ]


def test_each_replica_of_a_leader_worker_set_is_a_job(table, run):
    size = {f"{LWS}size": "2"}
    labels = [replica_labels("serve", index, worker) for index in (0, 1) for worker in (0, 1)]
    replicas = [pod(f"p-{n}", labels=each, annotations=size) for n, each in enumerate(labels)]
    names = [line.split()[1] for line in table("jobs --no-headers", node("a"), replicas)]
    assert names == ["leaderworkerset/serve-0-abc", "leaderworkerset/serve-1-abc"]
    assert run(f"explain {names[1]} --snapshot s.json --json")["pod"] == "default/p-2"


def test_a_pod_group_without_pods_is_listed_while_it_is_ours_and_under_way(table, run):
    over = pod_group("over", 1) | {"status": {"phase": "Completed"}}
    groups = node("a"), over, volcano_job("early", 2, 0), pod_group("lost", 1, queue="none")
    assert table("jobs", *groups) == []
    assert table("jobs --no-headers", *groups, schedulerNames=["volcano"]) == [
        "default vcjob/early default waiting 0/0 unknown - NotEnoughTasks unknown",
        "default podgroup/lost none waiting 0/0 unknown - InvalidQueue unknown",
    ]
    assert "default/podgroup/lost waits (InvalidQueue)" in run("explain pg/lost --snapshot s.json")
    assert "waits for its pods" in run("explain job/early --snapshot s.json")


def test_queues_show_use_and_demand_against_their_bounds(table):
    config = [
        {"name": "org", "capability": {"cpu": 6}},
        {"name": "etl", "parent": "org", "guarantee": {"cpu": 2}},
        {"name": "shut", "state": "Closed"},
    ]
    jobs = pod("runs", 5, "1Gi", queue="etl", on="a"), pod("next", 2, queue="etl")
    others = pod("stray", queue="typo"), queue("orphan", parent="gone")
    lines = table("queues", node("a"), *jobs, *others, queues=config)
    assert [line for line in lines if " memory " not in line] == [
        "NAME PARENT STATE RUNNING WAITING RESOURCE USED DEMAND GUARANTEE SHARE CEILING REASONS",
        "root - open 1 1 cpu 5 2 - 8 - QueueCeiling:1",
        "default root open 0 0 cpu 0 0 - 4 - -",
        "org root open 1 1 cpu 5 2 - 6 6 QueueCeiling:1",
        "etl org open 1 1 cpu 5 2 2 6 - QueueCeiling:1",
        "shut root closed 0 0 cpu 0 0 - 4 - -",
        "orphan - invalid 0 0 cpu 0 0 - - - -",
        "typo - missing 0 1 cpu 0 1 - - - InvalidQueue:1",
    ]
    assert table("q orphan -o wide")[1].endswith("its ancestor 'gone' does not exist")


def test_shares_show_the_tree_of_accounts(table):
    config = {
        "accounts": [{"name": "lab", "shares": 3}],
        "users": [{"name": "ann", "account": "lab"}, {"name": "bob", "account": "lab"}],
    }
    usage = {"ann": 7200.0, "eve": 7200.0}
    jobs = pod("runs", user="ann", on="a"), pod("next", 9, user="bob")
    assert table("shares --no-headers", node("a"), *jobs, usage=usage, **config) == [
        "root account - 1 - 4.0 - - - 1 1",
        "eve user root 1 0.250 2.0 0.500 0.500 0.333 0 0",
        "lab account root 3 0.750 2.0 0.500 1.500 - 1 1",
        "ann user lab 1 0.500 2.0 1.000 0.500 0.667 1 0",
        "bob user lab 1 0.500 0.0 0.000 inf 1.000 0 1",
    ]


def test_another_config_can_be_tried(run):
    files = {"s_json": saved(node("a"), pod("job", 2))}
    files["c_json"] = {"queues": [{"name": "default", "capability": {"cpu": 1}}]}
    assert "RequestTooLarge" in run("get jobs --snapshot s.json --config c.json", **files)


@pytest.mark.parametrize("view", VIEWS)
def test_an_empty_cluster_can_be_listed(run, view):
    names = [r["name"] for r in run(f"get {view} --snapshot s.json --json", s_json=saved())[view]]
    assert names == {"queues": ["root", "default"], "shares": ["root"]}.get(view, [])


@pytest.mark.parametrize("view", VIEWS)
def test_names_stay_text_and_bad_objects_affect_no_others(run, view):
    odd = "[red]\n\x1b[2J"
    bad = pod("bad", "many"), node("broken", "many"), pod_group("g", "many"), {"kind": "Pod"}
    named = lender(odd), lease(odd, WELL | {"reason": odd}), pod(odd, queue=odd, user=odd)
    text = run(
        f"get {view} --snapshot s.json -o wide", s_json=saved(node("a"), pod("ok"), *named, *bad)
    )
    assert "[red]\\n\\x1b[2J" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert view != "jobs" or " ".join(text.split()).count("pod/ok default fits") == 1


def test_mistakes_are_named(run, capsys):
    assert "none of the nodes is named b" in run(
        "get node b --snapshot s.json", 2, s_json=saved(*JOBS)
    )
    assert "in namespace team is named etl" in run("get job etl -n team --snapshot s.json", 2)
    assert "not both a and b" in run("get node/a b --snapshot s.json", 2)
    assert "is not [NAMESPACE/][KIND/]NAME" in run("explain a/b/c --snapshot s.json", 2)
    assert "no job team/etl; there is default/etl" in run(
        "explain team/job/etl --snapshot s.json", 2
    )
    assert "no vcjob default/etl" in run("explain vcjob/etl --snapshot s.json", 2)
    with pytest.raises(SystemExit):
        main(["get", "pods"])
    assert "'pods' is not nodes, queues, jobs or shares" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "told"),
    [
        *((f"{kind}etl", "etl-next") for kind in ("job/", "jobs ", "job.batch/", "default/Job/")),
        *((f"{kind}/mpi", "mpi-uid-0") for kind in ("job", "vcjob", "job.batch.volcano.sh")),
        ("podgroup/mpi-uid", "mpi-uid-0"),
        ("pg train", "train-0"),
        ("podgroup.scheduling.volcano.sh/train", "train-0"),
        ("pod etl-00", "etl-00"),
    ],
)
def test_explain_takes_a_job_as_kubectl_names_it(run, name, told):
    report = run(f"explain {name} --snapshot s.json --json", s_json=saved(*JOBS))
    assert report["pod"] == f"default/{told}"


def test_explain_tells_of_the_pod_that_holds_up_its_gang(run):
    picky = pod("z", annotations={GROUP: "g"}, nodeSelector={"x": "y"})
    snapshot = saved(node("a"), pod_group("g", 3), members("g", 2, age=60), picky)
    first, second, *_ = run("explain podgroup/g --snapshot s.json", s_json=snapshot).splitlines()
    assert first == "default/podgroup/g: of its 3 pods, 0 run and 3 wait"
    assert second.startswith("default/z waits (NoMatchingNode)")


def test_explain_on_jobs_that_do_not_wait_for_us(run):
    theirs = {"schedulerName": "default-scheduler"}
    others = pod("x", owner="theirs", **theirs), pod_group("g", 1), members("g", 1, **theirs)
    run("get jobs --snapshot s.json", s_json=saved(node("a"), thing("Job", "team/idle"), *others))
    assert "schedulerName: slackwater" in run("explain job/theirs --snapshot s.json")
    assert "schedulerName: slackwater" in run("explain pg/g --snapshot s.json")
    assert "team/job/idle: it has no pods" in run("explain job/idle --snapshot s.json")


def test_a_pod_in_a_namespace_that_is_called_job_can_still_be_named(run):
    snapshot = saved(node("a"), pod("etl", user="job"), pod("etl-0", owner="etl"))
    assert run("explain job/etl --snapshot s.json --json", s_json=snapshot)["pod"] == "job/etl"
    assert run("explain job.batch/etl --snapshot s.json --json")["pod"] == "default/etl-0"


@pytest.mark.parametrize(
    "flags", [["-n", "team"], ["-nteam"], ["--namespace=team", "--context", "x"]]
)
def test_the_plugin_takes_kubectls_flags_before_the_command(tmp_path, capsys, flags):
    (path := tmp_path / "s.json").write_text(saved(*JOBS))
    assert plugin.main([*flags, "get", "jobs", f"--snapshot={path}", "--no-headers"]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["pod/lone"]


def test_the_plugin_runs_no_daemon(capsys):
    with pytest.raises(SystemExit):
        plugin.main(["agent"])
    assert "invalid choice: 'agent'" in capsys.readouterr().err


def test_a_gang_that_has_lost_a_member_waits_though_none_of_its_pods_does(table):
    (_, row) = table("jobs", node("a", 4), pod_group("g", 3), members("g", 2, 1, on="aa"))
    assert " waiting 2/2 " in row
    assert row.endswith("NotEnoughTasks unknown")


def test_a_start_is_that_of_the_pod_whose_reason_is_shown(table):
    (_, row) = table("jobs", node("a", 4), pods("w", 3, 3, owner="big"))
    assert row.endswith("Resources unknown")


def test_a_name_may_follow_a_flag(table):
    (_, row, *_) = table("nodes -o wide b", lender("a"), lender("b"))
    assert row.startswith("b ")
