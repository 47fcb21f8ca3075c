"""The ways to end a workload: the API server and systemd, which block, or signals."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from agent.actions.api_access import CALL_TIMEOUT_S
from cgroupfs.files import unless_vanished
from cgroupfs.layout import Hierarchy
from cgroupfs.tree import Tree, directory
from host import killing
from host.processes import is_in
from kube.api import STRATEGIC_MERGE, Api
from kube.errors import (
    ApiError,
    ConflictError,
    NoAnswerError,
    NotFoundError,
    TooManyRequestsError,
    UnauthorizedError,
)
from kube.fields import micro_time
from kube.resources import PODS, ObjectRef
from policies.api.workload import Workload

if TYPE_CHECKING:
    from kube.client import Client

_BY_AGENT = {"slackwater.io/agent": "true"}  # The chart's admission policy asks for it.
_NO_PROCESS = "it holds no process that the agent can see"


class Answer(NamedTuple):
    outcome: Literal["evicted", "gone", "refused", "failed"]
    """Refused: another victim may do. Failed: no other would fare better."""
    detail: str = ""
    must_kill: bool = False
    """Nobody else ends it if it outstays its grace period."""


def evict_pod(client: "Client | None", pod: Workload, longest_grace_s: int | None) -> Answer:
    if client is None:
        return Answer("refused", "evicting a pod needs the API server, not a pod file")
    api, options = Api(client, timeout_s=CALL_TIMEOUT_S), {}
    if longest_grace_s is not None and longest_grace_s < pod.grace_s:
        options["gracePeriodSeconds"] = longest_grace_s
    try:
        api.evict(ObjectRef(PODS, pod.namespace, pod.name), pod.uid, _BY_AGENT, **options)
    except NotFoundError:
        return Answer("gone")
    except ConflictError as error:
        return Answer("gone") if _is_replaced(api, pod) else Answer("refused", str(error))
    except (NoAnswerError, TooManyRequestsError, UnauthorizedError) as error:
        return Answer("failed", str(error))
    except ApiError as error:
        return Answer("refused", str(error))
    return Answer("evicted")


def disrupt(client: "Client | None", tree: Tree, workload: Workload, reason: str) -> Answer:
    """Keep a workload that has been killed from starting again, whatever its disruption budget."""
    if workload.kind != "pod":
        answer = stop(tree, workload)
        return answer if answer.detail != _NO_PROCESS else Answer("gone")
    if client is None:
        return Answer("gone")
    answer = evict_pod(client, workload, 1)  # 0 would free its name and its request too early.
    if answer.outcome != "refused":
        return answer
    api = Api(client, timeout_s=CALL_TIMEOUT_S)
    pod = ObjectRef(PODS, workload.namespace, workload.name)
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "NodeOutOfMemory"}
    condition |= {"message": f"slackwater: {reason}", "lastTransitionTime": micro_time()}
    try:
        mark = {"metadata": {"uid": workload.uid}, "status": {"conditions": [condition]}}
        api.patch(pod, mark, "status", style=STRATEGIC_MERGE)
        api.delete(pod, gracePeriodSeconds=1, preconditions={"uid": workload.uid})
    except ApiError as error:
        return Answer("gone") if _is_replaced(api, workload) else Answer("failed", str(error))
    return Answer("evicted")


def _is_replaced(api: Api, pod: Workload) -> bool:
    """A namesake and a contended disruption budget both give a conflict. We may only list pods."""
    named = f"metadata.name={pod.name}"
    with contextlib.suppress(ApiError):
        found = api.list(PODS, pod.namespace, timeout_s=CALL_TIMEOUT_S, fieldSelector=named)
        return all(each.child("metadata").text("uid") != pod.uid for each in found)
    return False


def stop(tree: Tree, workload: Workload) -> Answer:
    """A unit is stopped through systemd, which would otherwise restart it."""
    try:
        if workload.kind == "unit" and _systemd_runs(tree, workload):
            _systemctl("stop", "--no-block", "--", workload.name)
            return Answer("evicted")
        if not send(tree, workload, signal.SIGTERM):
            return Answer("refused", _NO_PROCESS)
    except subprocess.CalledProcessError as error:
        return Answer("refused", f"systemctl {error.cmd[1]}: {error.stderr.strip()}")
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return Answer("refused", str(error))
    return Answer("evicted", must_kill=True)


def send(tree: Tree, workload: Workload, number: signal.Signals) -> int:
    """Signal the workload's processes, and count them."""
    count = 0
    for pid in _processes(tree, workload.subtree):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
            count += 1
    return count


def kill(tree: Tree, workload: Workload) -> bool:
    """Whether it found a process. Raises OSError.

    Of a pod only the containers: the sandbox and the runtime's monitors must report their end.
    """
    tops = workload.work_groups or (workload.cgroup,)
    groups = [group for top in tops for group in workload.within(top)]
    if not (pids := list(_processes(tree, groups))):
        return False

    def kill_cgroups() -> bool:
        """One write kills a whole cgroup, whoever owns its processes and however fast they fork."""
        return all([_write(tree.layout.unified, top, "cgroup.kill", "1") for top in tops])  # noqa: C419

    killing.kill(pids, kill_cgroups)
    for top in tops:  # On v1 a frozen process takes no signal.
        _write(tree.layout.v1.get("freezer"), top, "freezer.state", "THAWED")
    return True


def is_restarted(before: Workload, now: Workload) -> bool:
    """A container gets a new cgroup each time. A unit does not, so it may always be."""
    return now.kind != "pod" or not set(now.descendants) <= set(before.descendants)


def _processes(tree: Tree, groups: Iterable[str]) -> Iterator[int]:
    for group in groups:
        with unless_vanished():
            yield from (pid for pid in tree.processes(group) if is_in(Path("/proc"), pid, group))


def _write(hierarchy: Hierarchy | None, group: str, name: str, text: str) -> bool:
    with contextlib.suppress(OSError):
        if hierarchy is not None:
            directory(hierarchy, group).write(name, text)
            return True
    return False


def _systemd_runs(tree: Tree, unit: Workload) -> bool:
    """Whether this machine's systemd knows the name, and means the same cgroup by it."""
    if not tree.layout.is_managed_by_systemd():
        return False
    home = _systemctl("show", "--value", "--property=ControlGroup", "--", unit.name)
    return home == f"/{unit.cgroup}"


def _systemctl(*words: str) -> str:
    done = subprocess.run(
        ["systemctl", *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
        timeout=CALL_TIMEOUT_S,
    )
    return done.stdout.strip()
