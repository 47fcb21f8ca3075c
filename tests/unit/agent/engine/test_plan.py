import pytest

from agent.engine.plan import Deadlines, Plan, plan_pass

DUE = Deadlines(full_s=105, rescan_s=160)
MOVED = {"relist": True, "probe": True, "decide_all": True}


@pytest.mark.parametrize(
    ("now_s", "happened", "plan", "due"),
    [
        (101, {}, Plan(), DUE),
        (101, {"new_pods": True}, Plan(relist=True), DUE),
        (101, {"settled_s": 101.5}, Plan(), DUE),
        (102, {"settled_s": 101.5}, Plan(relist=True), DUE),
        (101, {"new_cgroups": True}, Plan(**MOVED), DUE),
        (101, {"first_pods": True}, Plan(full=True, **MOVED), DUE),
        (105, {}, Plan(full=True, **MOVED), Deadlines(110, 160)),
        (123.4, {}, Plan(full=True, **MOVED), Deadlines(125, 160)),
        (161, {}, Plan(rescan=True, full=True, **MOVED), Deadlines(165, 221)),
    ],
)
def test_a_pass_does_what_the_time_and_the_events_call_for(now_s, happened, plan, due):
    assert plan_pass(now_s, DUE, 5, **happened) == (plan, due)


def test_the_first_pass_does_everything():
    assert plan_pass(0, Deadlines(), 5)[0] == Plan(rescan=True, full=True, **MOVED)
