import json
import subprocess
import time
from pathlib import Path

import pytest

from kube.pods import parse_pod
from slackwater.demo import worker
from slackwater.demo.confined import confined_config
from slackwater.demo.errors import NoScratchError
from slackwater.demo.pods import Pod, tier_shares
from slackwater.demo.scratch import cpu_hierarchies, receive, script, send


def test_settings_cannot_lift_the_confinement():
    settings = {
        "agent": {"cgroupRoot": "/", "writeSysctls": True, "enabledFeatures": ["quotaTurbo"]},
        "preemption": {"resource": ["memory", "net"]},
    }
    assert confined_config(Path("/scratch"), settings) == {
        "agent": {
            "cgroupRoot": "/scratch",
            "writeSysctls": False,
            "enabledFeatures": ["quotaTurbo"],
        },
        "preemption": {"resource": ["cpu"]},
    }


def test_tiers_are_weighed_as_by_the_kubelet():
    pods = [Pod("a", "Burstable", millicores=500), Pod("b", "Burstable"), Pod("c", "Guaranteed")]
    assert tier_shares(pods, cpus=4) == {
        "kubepods": 4096,
        "kubepods/burstable": 1536,
        "kubepods/besteffort": 2,
    }


def test_a_manifest_names_the_cgroups_that_are_made_for_it():
    pod = Pod("a", "Burstable", offline=True, limit_millicores=2000)
    parsed = parse_pod(pod.manifest())
    assert pod.container_group == f"kubepods/burstable/pod{parsed.uid}/{parsed.containers[0].id}"
    assert parsed.annotations == {"volcano.sh/preemptable": "true"}
    assert (parsed.requests["cpu"], parsed.containers[0].limits["cpu"]) == (1, 2)


def test_a_cpu_controller_that_is_off_is_named_and_left_off(tmp_path):
    for name in ("cgroup.controllers", "cgroup.procs", "cgroup.subtree_control"):
        (tmp_path / name).write_text("cpuset memory\n")
    with pytest.raises(NoScratchError, match=r"off in .*cgroup\.subtree_control"):
        cpu_hierarchies(tmp_path)
    assert (tmp_path / "cgroup.subtree_control").read_text() == "cpuset memory\n"


def start_worker(job, start, end):
    process = subprocess.Popen(
        script(worker.__file__), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    receive(process)
    times = {"start": start, "measure_from": start, "end": end}
    load = {"seed": 1, "arrivals_per_s": 100, "burst": 1, "blocks": 1}
    send(process, json.dumps({"job": job, **times, **load}))
    return process


def test_a_late_server_drops_no_request_and_counts_the_wait():
    now = time.monotonic()
    with start_worker("serve", now - 15, now - 5) as server:
        latencies = json.loads(receive(server))
    assert 900 < len(latencies) < 1100
    assert min(latencies) > 5


@pytest.mark.parametrize("job", ["serve", "crunch"])
def test_a_worker_ends_with_its_parent(job):
    now = time.monotonic()
    with start_worker(job, now, now + 60) as process:
        assert process.communicate(timeout=30)[0] == ""
