"""`explain`, `simulate` and `shapes` on files."""

import json

import pytest

from tests.support.scheduling import GPU, node, pod, pods
from tests.support.snapshots import saved

NODES = "name,cpu_milli,memory_mib,gpu,model\na-gpu,8000,32768,2,T4\nb-cpu,8000,32768,0,\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\n"
QOS = {
    "qos": [{"name": "urgent", "priority": 100, "preempt": ["normal"]}],
    "allowedQos": ["normal", "urgent"],
}


BUSY = saved(
    node("a"),
    node("b", taints=[{"key": "db", "effect": "NoSchedule"}]),
    pod("old", 6, on="a", limit=600),
    pod("job", 4, user="team"),
    pod("theirs", schedulerName="default-scheduler"),
)


def test_explain_gives_cause_remedy_start_qos_priority_and_shortfall(run):
    text = " ".join(run("explain job --snapshot s.json", s_json=BUSY).split())
    for expected in (
        "team/job waits (Resources): 0 of 2 nodes fit:",
        "short of cpu (1), taint db not tolerated (1)",
        "remedy free 2 cpu on a",
        "start 2026-01-01T00:10:00Z",
        "QOS normal, from the built-in default",
        "Priority 10000, number 1 in line",
        "fair share 10000 x 1.000000 = 10000.000",
        "a short of 2 cpu b taint db not tolerated",
    ):
        assert expected in text


def test_explain_names_a_priority_class_since_that_outranks_the_sum(run):
    snapshot = saved(node("a"), pod("job", priority=-5))
    text = run("explain job --snapshot s.json", s_json=snapshot)
    assert "its PriorityClass, of value -5, counts first" in text


def test_explain_quotes_the_refusal_of_the_last_bind(run):
    failed = {"type": "PodScheduled", "reason": "SchedulerError", "message": "not today"}
    other = {"type": "Other", "message": "SECRET"}
    snapshot = saved(node("a"), pod("job") | {"status": {"conditions": [failed, other]}})
    assert "the last attempt: not today" in run("explain job --snapshot s.json", s_json=snapshot)
    assert "SECRET" not in snapshot


def test_explain_on_pods_that_do_not_wait_for_us(run):
    assert "Running on a" in run("explain pod/old --snapshot s.json", s_json=BUSY)
    assert "schedulerName: slackwater" in run("explain theirs --snapshot s.json")
    assert "there is team/job" in run("explain job -n other --snapshot s.json", 2)


def test_a_snapshot_holds_nothing_that_a_pod_runs_with():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "SECRET"}
    volumes = [{"name": "v", "iscsi": {"iqn": "SECRET"}}, {"name": "w", "secret": {"x": "SECRET"}}]
    job = pod("job", annotations=applied, volumes=volumes, imagePullSecrets=[{"name": "SECRET"}])
    job["spec"]["containers"][0] |= {"env": [{"value": "SECRET"}], "args": ["SECRET"]}
    job["status"] = {"containerStatuses": [{"name": "main", "state": {"message": "SECRET"}}]}
    assert "SECRET" not in saved(job)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"version": 2}, "version 2; this slackwater reads 1"),
        ({"format": "other"}, "not a file that `slackwater snapshot` wrote"),
        ({"objects": {"Pod": 3}}, "objects: expected a list"),
        ({"state": {"version": 1, "history": {"at": "noon"}}}, "state: history.at"),
    ],
)
def test_a_damaged_snapshot_is_refused(run, change, named):
    assert named in run("simulate s.json", 2, s_json=json.loads(BUSY) | change)


def test_an_empty_snapshot_is_not_taken_for_a_trace(run):
    assert "empty, expected JSON" in run("simulate s.json", 2, s_json="")


def test_a_snapshot_reruns_under_other_settings(run):
    capped = {"queues": [{"name": "default", "capability": {"cpu": 3}}]}
    report = run("simulate s.json --config c.json --json", s_json=BUSY, c_json=capped)
    assert report["changes"] == {"team/job": ["on a after 600 s", "waits (RequestTooLarge)"]}


def test_a_trace_runs_through_time(run, tmp_path):
    trace = PODS + "one,1000,1024,2,0,100\ntwo,1000,1024,1,10,30\nnever,1000,1024,4,20,\n"
    report = run("simulate p.csv --nodes n.csv --plot p.svg --json", p_csv=trace, n_csv=NODES)
    assert [pod["start"] for pod in report["pods"].values()] == [None, 0, 100]
    assert (report["seconds"], report["waitP90"]) == (120, 90)
    assert report["reasons"] == {"NoNodeLargeEnough": 1}
    assert "Pods that wait" in (tmp_path / "p.svg").read_text()


def test_a_preempted_pod_of_a_trace_is_requeued_and_runs_again(run):
    trace = "name,cpu_milli,memory_mib,gpu,qos,creation_time,deletion_time\n"
    trace += "low,1,1,2,normal,0,1000\nhigh,1,1,2,urgent,100,110\n"
    command = "simulate p.csv --nodes n.csv --config c.json --json"
    report = run(command, p_csv=trace, n_csv=NODES, c_json=QOS)
    assert (report["preemptions"], report["pods"]["default/high"]["start"]) == (1, 130)
    assert report["seconds"] == 130 + 121 + 1000


def test_a_simulation_preempts_as_soon_as_the_exemption_ends(run):
    running, asking = pod("low", 8, on="a", age=100), pod("high", 8, qos="urgent")
    snapshot = saved(node("a"), running, asking, preemption={"exemptTime": 300}, **QOS)
    report = run("simulate s.json --json", s_json=snapshot)
    assert report["pods"]["default/high"]["start"] == 200 + 30
    assert "start    2026-01-01T00:03:50Z" in run("explain high --snapshot s.json")


def test_scarce_resource_avoidance_saves_gpus_from_being_stranded(run, tmp_path):
    trace = PODS + "cpu,8000,1024,0,0,5\ngpu,4000,1024,2,10,20\n"
    sra = {"sra": {"enable": True, "resources": GPU, "weight": 10}}
    config = {"plugins": [{"name": "resource-strategy-fit", "arguments": sra}]}
    command = "simulate p.csv --nodes n.csv --at-once --json"
    without = run(f"{command} --plot p.svg", p_csv=trace, n_csv=NODES, c_json=config)
    assert without["resources"][GPU] == {"available": 2, "peak": 0, "stranded": 2}
    assert "stranded" in (tmp_path / "p.svg").read_text()
    assert run(f"{command} --config c.json")["resources"][GPU]["stranded"] == 0


def test_a_spreadsheets_trace_reads_as_the_clean_one(run):
    clean = run("simulate p.csv --nodes n.csv", p_csv=PODS + "a,1500,16384,1,0,60\n", n_csv=NODES)
    messy = "\ufeffExport\r\n\r\nName;CPU milli;Memory (MiB);GPUs;Creation time;Deletion time\r\n"
    messy += "a ;1.500;16 384;1,0;2024-01-01 00:00;2024-01-01 00:01\r\n;;;;;\r\nTotal;1;1;1;;"
    assert run("simulate p.csv --nodes n.csv", p_csv=messy) == clean


def test_fences_and_units_are_no_pods_but_one_named_sum_is(run):
    trace = f"```csv\n{PODS},(m),MiB,-,s,s\nsum,1,1,0,0,1\nb,1,1,0,0,1\n```\n"
    report = run("simulate p.csv --nodes n.csv --json", p_csv=trace, n_csv=NODES)
    assert list(report["pods"]) == ["default/b", "default/sum"]


@pytest.mark.parametrize(
    ("trace", "named"),
    [
        ("name,cpu_milli\na,1\n", "line 1: no column for memory_mib"),
        (PODS, "no row below it"),
        (PODS + "a,-1,1,0,0,1\n", "line 2: cpu_milli: '-1' is not a whole number"),
        (PODS + "a,12.000,1,0,0,1\n", "line 2: cpu_milli: 12.000 may be in thousands"),
        (PODS + "a,1,1,0,5,1\n", "line 2: deletion_time: it is before"),
        (PODS + "a,1,1,0,01/02/2024,\n", "line 2: creation_time: '01/02/2024' may have"),
        (PODS + "a,1,1,0,0,1\na,1,1,0,0,1\n", "line 3: name: line 2 has 'default/a' too"),
        (PODS + "a,1,1,0,0,1\ntotal,1,1,0,0,1\n", "line 3: 'total' may be a name or sum up"),
        (
            'name,cpu_milli,memory_mib,note\na,1,1,"oops\nb,1,1,\n',
            "line 2: a quotation mark is not",
        ),
        (PODS + "a,1,000,1,0,0,1\n", "line 2: 7 cells, but the header has 6"),
    ],
)
def test_a_bad_trace_is_refused_by_line(run, trace, named):
    assert named in run("simulate p.csv --nodes n.csv", 2, p_csv=trace, n_csv=NODES)


def test_shapes_gives_percentiles_and_the_waste_of_each_step(run):
    sizes = (512, 600, 600, 1024, 1024, 1024, 2048, 2048, 4096, 8192)
    trace = PODS + "".join(f"p{n},1000,{size},0,0,1\n" for n, size in enumerate(sizes))
    report = run("shapes p.csv --json", p_csv=trace)
    queue, rounding = report["queues"]["default"], report["rounding"]["memory"]
    assert queue["sizes"]["memory"] == {"p50": 1024 << 20, "p90": 4096 << 20, "max": 8192 << 20}
    assert queue["common"][0] == {"request": {"cpu": 1000, "memory": 1024 << 20}, "pods": 3}
    assert queue["outliers"] == ["default/p9"]
    waste = {s["step"] >> 20: (s["wasted"] >> 20, s["granted"] >> 20) for s in rounding["steps"]}
    assert (waste[1024], waste[2048]) == ((1360, 22528), (7504, 28672))
    assert "1Gi 22Gi 1360Mi 6.0% advised" in " ".join(run("shapes p.csv").split())


@pytest.mark.parametrize(
    "usage",
    [
        "pod,cpu\ngreedy,3\ngreedy,5\nidle-00,0.1\nidle-01,0.3\nhonest,1.5\n",
        "NAMESPACE NAME    CPU(cores)  MEMORY(bytes)\ndefault   greedy  4000m  1Mi\n"
        "default idle-00 100m 1Mi\ndefault idle-01 300m 1Mi\ndefault honest 1500m 1Mi\n",
    ],
    ids=["csv", "kubectl-top"],
)
def test_shapes_flags_jobs_that_use_far_more_or_less_than_they_declare(run, usage):
    jobs = [pod("greedy", 1, queue="a"), pod("honest", 2, queue="a")]
    snapshot = saved(jobs, pods("idle", 2, 8, queue="b", owner="etl"))
    queues = run("shapes s.json --usage u.csv --json", s_json=snapshot, u_csv=usage)["queues"]
    assert [queue["usage"]["flagged"] for queue in queues.values()] == [
        [{"job": "default/greedy", "declared": 1000, "used": 4000, "uses": "more"}],
        [{"job": "default/Job/etl", "declared": 16000, "used": 400, "uses": "less"}],
    ]
    assert "uses far more" in run("shapes s.json --usage u.csv")
