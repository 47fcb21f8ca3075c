import pytest

from scheduler import config, state
from scheduler.core.cluster.history import History
from scheduler.core.order.fair_tree import fair_share
from scheduler.core.order.priority import total
from tests.support.scheduling import NOW, World, node, pod, pods

DAY = 86400
QOS = [
    {
        "name": "interactive",
        "priority": 100,
        "preempt": ["long", "normal"],
        "preemptMode": "requeue",
    }
    | {"maxJobsPerUser": 4, "maxSubmitPerUser": 8},
    {"name": "regression", "priority": 50, "maxJobsPerUser": 200, "maxSubmitPerUser": 500},
    {"name": "normal", "priority": 20, "preemptMode": "requeue"}
    | {"maxJobsPerUser": 50, "maxSubmitPerUser": 100},
    {"name": "long", "priority": 10, "preemptMode": "requeue"}
    | {"maxJobsPerUser": 10, "maxSubmitPerUser": 20},
]
WEIGHTS = {"age": 1000, "fairShare": 10000, "jobSize": 1000, "queue": 100, "qos": 2000}
SLURM = {
    "qos": QOS,
    "queues": [{"name": "default", "priority": 1}],
    "accounts": [{"name": "lab"}, {"name": "idle"}],
    "users": [
        *(
            {"name": name, "account": "lab", "allowedQos": [q["name"] for q in QOS]}
            for name in "abc"
        ),
        *({"name": f"other-{index}", "account": "idle"} for index in range(6)),
    ],
    "preemption": {"exemptTime": "00:30:00"},
    "priority": {
        "decayHalfLife": "14d",
        "weights": WEIGHTS | {"resources": {"cpu": 100, "memory": 200}},
    },
}
SMALL, LARGE = (4, "8000Mi"), (16, "31000Mi")
NODES = [node(f"n{index}", 16, "32010Mi") for index in range(3)]


def slurm(*manifests, **priority):
    """The cluster on which the figures below were measured with Slurm itself."""
    world = World(NODES, *manifests, **SLURM | {"priority": SLURM["priority"] | priority})
    world.history = History(NOW, {"a": 33924})
    return world


@pytest.mark.parametrize(
    ("user", "size", "qos", "waited_s", "priority"),
    [
        ("a", SMALL, "long", 0, 1644),
        ("a", SMALL, "normal", 0, 1844),
        ("a", SMALL, "regression", 0, 2444),
        ("a", SMALL, "interactive", 0, 3444),
        ("b", LARGE, "normal", 0, 4264),
        ("a", LARGE, "normal", 0, 2042),
        ("b", LARGE, "normal", 300, 4265),
        ("a", SMALL, "long", 3.5 * DAY, 2144),
        ("a", SMALL, "long", 7 * DAY, 2644),
        ("a", SMALL, "long", 70 * DAY, 2644),
    ],
)
def test_multifactor_priority(user, size, qos, waited_s, priority):
    job = pod("job", *size, user=user, qos=qos, age=waited_s)
    assert total(slurm(job).detail("job").terms) == priority


@pytest.mark.parametrize(
    ("priority", "factor"),
    [
        ({}, (1 / 3 + 4 / 48) / 2),
        ({"favorSmall": True}, (2 / 3 + 44 / 48) / 2),
        ({"sizeRelativeToTime": True}, 16 / 10 / 48),
        ({"sizeRelativeToTime": True, "favorSmall": True}, 1 - 16 / 10 / 48),
    ],
)
def test_job_size(priority, factor):
    terms = slurm(pod("job", *SMALL, user="a", limit=600), **priority).detail("job").terms
    assert {term.name: term.factor for term in terms}["job size"] == pytest.approx(factor)


@pytest.mark.parametrize(("nice", "priority"), [("44", 1800), ("999999", 1)])
def test_nice_lowers_priority_but_not_below_one(nice, priority):
    job = pod("job", *SMALL, user="a", annotations={"slackwater.io/nice": nice})
    assert total(slurm(job).detail("job").terms) == priority


def test_the_user_term_is_relative_to_the_highest():
    users = [{"name": "default", "priority": 5}, {"name": "top", "priority": 20}]
    weights = {"user": 1000, "fairShare": 0}
    world = World(node("n"), pod("job"), users=users, priority={"weights": weights})
    assert total(world.detail("job").terms) == 250


def test_only_the_first_in_line_waits_for_resources():
    full = [pod(f"old-{n}", 16, on=f"n{n}", user="a", qos="regression") for n in range(3)]
    asking = [pod(qos["name"], *SMALL, user="a", qos=qos["name"]) for qos in QOS]
    assert slurm(full, asking).outcome() == {
        "interactive": "Resources",
        **dict.fromkeys(("regression", "normal", "long"), "Priority"),
    }


def test_the_user_with_less_usage_starts_first_though_submitted_later():
    full = [pod(f"old-{n}", 16, on=f"n{n}", user="a") for n in range(3)]
    world = slurm(full, pod("early", *LARGE, user="a", age=10), pod("late", *LARGE, user="b"))
    assert world.outcome() == {"late": "Resources", "early": "Priority"}
    world.remove("a/old-1")
    assert world.outcome() == {"late": "n1", "early": "Resources"}


def factors(usage, **settings):
    return fair_share(config.parse(settings, "config").settings, usage, [])


def test_tied_users_share_the_higher_rank():
    found = factors({"a": 33924}, **SLURM)
    assert [found[user] for user in "abc"] == [1 / 9, 3 / 9, 3 / 9]
    alone = factors({"a": 33924}, users=[{"name": name} for name in "abc"])
    assert alone == {"a": 1 / 3, "b": 1, "c": 1}


def test_an_idle_user_of_a_busy_account_ranks_below_all_of_a_quiet_one():
    homes = {"hog": "busy", "idle": "busy", "light": "quiet", "none": "quiet"}
    users = [{"name": n, "account": a, "shares": int(n != "none")} for n, a in homes.items()]
    found = factors(
        {"hog": 100, "light": 10}, accounts=[{"name": "busy"}, {"name": "quiet"}], users=users
    )
    assert found == {"light": 1, "none": 0.75, "idle": 0.5, "hog": 0.25}


def test_tied_accounts_merge_and_a_user_tied_with_them_ranks_with_their_best():
    users = [{"name": name, "account": name[0]} for name in ("x1", "x2", "y1", "y2")]
    usage = {"x1": 1, "x2": 9, "y1": 4, "y2": 6, "solo": 10}
    found = factors(usage, accounts=[{"name": "x"}, {"name": "y"}], users=users)
    assert found == {"solo": 1, "x1": 1, "y1": 0.6, "y2": 0.4, "x2": 0.2}


@pytest.mark.parametrize(("days", "left"), [(7, 0.70716), (14, 0.50007), (28, 0.25007)])
def test_usage_decays(days, left):
    world = slurm()
    after = world.history.advanced(world.cluster, NOW + days * DAY)
    assert after.usage["a"] / 33924 == pytest.approx(left, abs=0.0001)


def test_running_pods_are_billed_and_the_bill_survives_being_stored():
    running = [
        pod("cpu", 4, on="n0"),
        pod("batch", None, more={"kubernetes.io/batch-cpu": 500}, on="n0"),
    ]
    world = World(NODES, running, priority={"decayHalfLife": 0})
    history = History(NOW, {"default": 50}).advanced(world.cluster, NOW + 100)
    assert history.usage == {"default": 500}
    assert state.from_json(state.to_json(state.State(history=history)), "state").history == history


def test_running_and_submit_limits():
    outcome = slurm(pods("job", 9, user="a", qos="interactive")).outcome()
    assert [
        value if value.startswith("QOS") else "runs" for _, value in sorted(outcome.items())
    ] == [
        *["runs"] * 4,
        *["QOSMaxJobsPerUserLimit"] * 4,
        "QOSMaxSubmitJobPerUserLimit",
    ]


@pytest.mark.parametrize(
    ("asked", "user", "default", "qos", "origin"),
    [
        (" Long ", {"allowedQos": ["long", "normal"]}, None, "long", "annotation"),
        (None, {"defaultQos": "long"}, "regression", "long", "defaultQos of user"),
        (None, {"allowedQos": ["long"]}, "regression", "long", "the only QOS"),
        (None, {}, "regression", "regression", "the cluster's"),
        (None, {}, None, "normal", "built-in"),
    ],
)
def test_where_the_qos_comes_from(asked, user, default, qos, origin):
    users = [{"name": "default"} | user]
    job = World(pod("job", qos=asked), qos=QOS, users=users, defaultQos=default).cluster.pods[
        "default/job"
    ]
    assert job.qos == qos
    assert origin in job.qos_origin


def test_nobody_gets_a_qos_that_was_not_granted():
    claims = {"slackwater.io/user": "a"}
    world = slurm(pod("job", user="admin", qos="interactive", annotations=claims, labels=claims))
    assert world.outcome() == {"job": "InvalidQOS"}
    assert world.verdict("job").cause.message == "user admin may not use QOS 'interactive'"


def test_a_user_can_be_a_service_account():
    world = World(pod("job", user="team", serviceAccountName="etl"), userFrom="serviceAccount")
    assert world.cluster.pods["team/job"].user == "team/etl"
