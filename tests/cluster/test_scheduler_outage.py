"""The API server dies while binds are in flight, so that their outcome is unknown."""

from tests.support.controlplane import ControlPlane, wait_until
from tests.support.livescheduler import (
    Scheduler,
    killing_at_bind,
    overcommitted,
    scheduler_kubeconfig,
    submit,
)
from tests.support.scheduling import node, pods

OUTLASTS_THE_OUTAGE = {"leaseDuration": 120, "renewDeadline": 100, "retryPeriod": 1}


def test_binding_resumes_and_overcommits_no_node(cluster, tmp_path):
    def waiting():
        query = {"fieldSelector": "spec.nodeName="}
        return plane.request("GET", "/api/v1/pods", query=query)["items"]

    def all_told():
        left = waiting()
        return len(left) <= 5 and all("short of cpu" in str(each["status"]) for each in left)

    with ControlPlane(tmp_path) as plane:
        kubeconfig = scheduler_kubeconfig(plane)
        submit(plane, [node(f"n{index}", 6) for index in range(100)], pods("work", 605))
        program = killing_at_bind(100, plane.apiserver_pid)
        with Scheduler(
            kubeconfig, tmp_path / "one", program=program, leaderElection=OUTLASTS_THE_OUTAGE
        ) as leader:
            leader.wait_for('event=fault subject="watching Pod"')
            plane.stop_apiserver()
            leader.wait_for("event=bound")
            assert leader.log().count("event=bound") < 600
            assert leader.get("/readyz")[0] == 503
            plane.start_apiserver()
            wait_until(all_told, "every pod to be bound or given the reason", 90)
            assert leader.process.poll() is None
        assert len(waiting()) == 5
        assert overcommitted(plane) == []
