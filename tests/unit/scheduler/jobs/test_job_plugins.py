import subprocess

import pytest

from tests.support.jobs import Played, job, task


def main(played, name):
    return played.pods[name]["spec"]["containers"][0]


def test_env_gives_the_index_ahead_of_the_templates_variables():
    own = {"name": "SHARD", "value": "$(VC_TASK_INDEX)"}
    pod = {"initContainers": [{"name": "init"}]}
    played = Played(job(task(container={"env": [own]}, pod=pod), plugins={"env": None}))
    ours = [{"name": "VK_TASK_INDEX", "value": "1"}, {"name": "VC_TASK_INDEX", "value": "1"}]
    assert main(played, "j-worker-1")["env"] == [*ours, own]
    assert played.pods["j-worker-1"]["spec"]["initContainers"][0]["env"] == ours


def test_svc_names_every_pod_and_lists_them_by_task():
    played = Played(job(task("my-ps", 2), plugins={"svc": []}))
    spec = played.pods["j-my-ps-1"]["spec"]
    assert (spec["hostname"], spec["subdomain"]) == ("j-my-ps-1", "j")
    data = played.objects["ConfigMap", "j-svc"]["data"]
    assert data == {
        "my_ps.host": "j-my-ps-0.j\nj-my-ps-1.j",
        "VC_MY_PS_HOSTS": "j-my-ps-0.j,j-my-ps-1.j",
        "VC_MY_PS_NUM": "2",
    }
    container = spec["containers"][0]
    assert [each["name"] for each in container["env"]] == ["VC_MY_PS_HOSTS", "VC_MY_PS_NUM"]
    assert container["volumeMounts"] == [{"name": "j-svc", "mountPath": "/etc/volcano"}]
    assert played.objects["Service", "j"]["spec"]["clusterIP"] == "None"
    assert ("NetworkPolicy", "j") in played.objects


def test_svc_takes_its_switches():
    arguments = ["--disable-network-policy=True", "-publish-not-ready-addresses"]
    played = Played(job(plugins={"svc": arguments}))
    assert ("NetworkPolicy", "j") not in played.objects
    assert played.objects["Service", "j"]["spec"]["publishNotReadyAddresses"] is True


def started(container, tmp_path):
    """The arguments that `ray` receives from the container's command."""
    (tmp_path / "ray").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "ray").chmod(0o755)
    command = container["command"] + container.get("args", [])
    return subprocess.check_output(command, env={"PATH": f"{tmp_path}:/bin"}, text=True).split()


def test_ray_starts_a_head_and_workers_that_join_it(tmp_path):
    head = task("head", 1, container={"ports": [{"name": "ui", "containerPort": 8265}]})
    played = Played(job(head, task(container={"args": ["; echo x"]}), plugins={"ray": []}))
    assert started(main(played, "j-head-0"), tmp_path) == [
        *("start", "--head", "--block", "--dashboard-host=0.0.0.0", "--port=6379"),
        *("--dashboard-port=8265", "--ray-client-server-port=10001"),
    ]
    worker = started(main(played, "j-worker-1"), tmp_path)
    assert worker == ["start", "--block", "--address=j-head-0.j:6379"]
    ports = {each["name"]: each["containerPort"] for each in main(played, "j-head-0")["ports"]}
    assert ports == {"ui": 8265, "gcs": 6379, "client-server": 10001}
    service = played.objects["Service", "j-head-svc"]["spec"]
    assert [each["targetPort"] for each in service["ports"]] == [6379, 8265, 10001]
    assert service["selector"]["volcano.sh/task-spec"] == "head"
    assert ("Service", "j") in played.objects


def test_ray_follows_its_arguments_and_the_heads_own_host_name(tmp_path):
    head = task("boss", 1, pod={"hostname": "h", "subdomain": "s"})
    arguments = ["--head=boss", "--headContainer", "boss", "--port", 7000]
    played = Played(job(head, task(), plugins={"ray": arguments}))
    assert "--port=7000" in started(main(played, "j-boss-0"), tmp_path)
    assert started(main(played, "j-worker-0"), tmp_path)[-1] == "--address=h.s:7000"


def test_ray_leaves_a_container_of_another_name_alone_and_says_so():
    played = Played(job(task("head", 1), task(container={"name": "app"}), plugins={"ray": []}))
    assert "command" not in main(played, "j-worker-0")
    assert "task worker has no container 'worker'" in played.events[0].message


def annotated(each, rank):
    each["template"]["metadata"] = {"annotations": {"hccl/rankIndex": rank}}
    return each


RANK = {"env": [{"name": "RANK", "value": "7"}]}


@pytest.mark.parametrize(
    ("tasks", "arguments", "ranks"),
    [
        pytest.param([task("master", 2), task(replicas=3)], [], list("01234"), id="masters-first"),
        pytest.param([task(), task("master", 1)], [], list("120"), id="in-any-order"),
        pytest.param([task()], [], list("01"), id="no-master"),
        pytest.param([task("m", 1), task("x", 1)], ["--master=m"], ["0", None], id="other-task"),
        pytest.param([task(container=RANK)], [], list("77"), id="variable-wins"),
        pytest.param([annotated(task(container=RANK), "9")], [], list("99"), id="annotation-wins"),
    ],
)
def test_hcclrank(tasks, arguments, ranks):
    pods = Played(job(*tasks, plugins={"hcclrank": arguments})).pods.values()
    assert [pod["metadata"]["annotations"].get("hccl/rankIndex") for pod in pods] == ranks
