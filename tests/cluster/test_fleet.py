"""`kubectl slackwater`, with the real kubectl and beside a running scheduler."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from kube.fields import micro_time
from kube.offer_lease import HEALTH
from scheduler import state
from scheduler.core.cluster.history import History
from tests.support import jobs
from tests.support.controlplane import MERGE_PATCH, ControlPlane, wait_until
from tests.support.crds import install_crds
from tests.support.lenders import BOTH, GIB, batch, lender
from tests.support.livescheduler import NAMESPACE, Scheduler, render, scheduler_kubeconfig, submit
from tests.support.scheduling import BATCH_CPU, BATCH_MEMORY, offer_lease, thing
from tests.support.tools import conda_tool

GUIDE = Path(__file__).parents[2] / "docs" / "fleet.md"
CONFIG = {
    "jobControllers": True,
    "queues": [{"name": "nightly", "capability": {BATCH_CPU: 8000}}],
    "accounts": [{"name": "research", "shares": 3}],
    "users": [{"name": "lab", "account": "research"}],
}


def lease(name, **health):
    made, now = offer_lease(name, renewed=0, duration_s=3600, resources=BOTH), micro_time()
    made["spec"]["renewTime"] = now
    if health:
        told = {"renewTime": now, "state": "offering", "paused": 0, "weak": [], "failed": []}
        made["metadata"]["annotations"][HEALTH] = json.dumps(told | health)
    return made


def populate(plane):
    submit(plane, lender("node-1", 12, 48), lender("node-2", 8, 32), lender("node-3", 2, 8))
    submit(plane, batch("scratch", 1, 2, user="lab", on="node-2"))
    calm = lease("node-1", used={"cpu": 7300, "memory": 11 * GIB}, wait={"cpu": 0.4, "io": 0.1})
    hurt = {"used": {"cpu": 200, "memory": GIB}, "wait": {"cpu": 14.2}, "paused": 1}
    held = lease("node-2", state="held", weak=["preemption.cpu"], **hurt)
    held["metadata"]["annotations"]["slackwater.io/held"] = BATCH_CPU
    for each in (calm, held, lease("node-3")):
        plane.create(each, NAMESPACE)

    past = state.State(CONFIG, History(time.time(), {"team": 400 * 3600, "lab": 100 * 3600}))
    data = {state.KEY: json.dumps(state.to_json(past))}
    path = state.config_map(NAMESPACE).path()
    plane.request("PATCH", path, {"data": data}, content_type=MERGE_PATCH)
    plane.create(thing("Namespace", "team"))
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}
    etl = thing("Job", "team/etl", apiVersion="batch/v1", spec={"template": template})
    uid = plane.create(etl, "team")["metadata"]["uid"]
    for number in range(3):  # No controller manager runs here.
        made = batch(f"etl-{number}", 4, 8, user="team", queue="nightly", owner="etl", limit=3600)
        made["metadata"]["ownerReferences"][0]["uid"] = uid
        submit(plane, made)
    amounts = {BATCH_CPU: "6000", BATCH_MEMORY: str(8 * GIB)}
    return jobs.job(jobs.task(container={"resources": {"limits": amounts}}), name="train")


@pytest.fixture(scope="module")
def plane(cluster, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("fleet")) as own:
        install_crds(own)
        roles = render("jobs-rbac.yaml", "jobs=true") + render("scheduler-rbac.yaml")
        kubeconfig, train = scheduler_kubeconfig(own, roles), populate(own)

        def told(count):
            listed = own.request("GET", "/api/v1/pods")["items"]
            return sum(bool(each["status"].get("conditions")) for each in listed) >= count

        with Scheduler(kubeconfig, own.directory / "scheduler", **CONFIG):
            wait_until(lambda: told(3), "the Job's pods to be placed")
            own.create(train, "lab")
            wait_until(lambda: told(5), "the gang to be told why it waits")
            yield own


@pytest.fixture
def shell(plane, tmp_path):
    """The kubeconfig has a context `staging` too."""
    config = yaml.safe_load(plane.admin_kubeconfig.read_text())
    (current,) = config["contexts"]
    staging = {"name": "staging", "context": current["context"] | {"namespace": "lab"}}
    config["contexts"] += [staging]
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    places = conda_tool("kubectl").parent, Path(sys.executable).parent, os.environ["PATH"]
    env = {"PATH": os.pathsep.join(map(str, places)), "KUBECONFIG": str(tmp_path / "config")}

    def shell(line, status=0):
        command = ["bash", "-o", "pipefail", "-c", line]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return shell


def test_the_guides_commands_print_what_it_shows(shell):
    def words(text):
        """But for times. Usage grows a little as the test runs."""
        found = re.sub(r"\S+T\S+Z|\b\d+s\b", "_", text).split()
        return [float(each) if re.fullmatch(r"\d+\.\d+", each) else each for each in found]

    blocks = re.findall(r"```sh\n(.*?)```\n(?:\n```\n(.*?)```)?", GUIDE.read_text(), re.DOTALL)
    assert blocks
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(shell, (f"set -e\n{commands}" for commands, _ in blocks)))
    for printed, (_, shown) in zip(outputs, blocks, strict=True):
        expected = words(shown.removesuffix("...\n"))
        expected = [pytest.approx(w, rel=0.01) if isinstance(w, float) else w for w in expected]
        assert words(printed)[: len(expected)] == expected


def test_the_reason_is_the_one_that_the_scheduler_has_published(plane, shell):
    (job,) = json.loads(shell("kubectl slackwater -n lab get job train -o json"))["jobs"]
    pods = plane.request("GET", "/api/v1/namespaces/lab/pods")["items"]
    (condition,) = next(p for p in pods if "train" in p["metadata"]["name"])["status"]["conditions"]
    assert condition["message"].startswith(f"{job['reason']}: {job['message']}")
    assert f"expected start {job['start']}" in condition["message"]
    group = job["gang"].partition("/")[2]
    told = json.loads(shell(f"kubectl slackwater explain podgroup/{group} --json"))
    assert (told["job"]["kind"], told["message"]) == ("vcjob", job["message"])


def test_a_context_gives_the_namespace(shell):
    line = "KUBECONFIG=none kubectl slackwater --kubeconfig config --context staging explain typo"
    assert "there is no pod lab/typo" in shell(line, 2)
