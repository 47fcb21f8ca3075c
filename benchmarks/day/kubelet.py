"""A stand-in for the kubelet: runs the pods that are bound to the Node, in scratch cgroups.

Like the real one, it knows nothing of batch resources, so they get no weight and no limit.
"""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

from benchmarks.day.manifests import IMAGE, NODE, SERVICE
from benchmarks.day.memory import memory_controller
from benchmarks.day.meter import used_us
from benchmarks.lived_in import StoredPod
from cgroupfs.kubelet import Qos
from kube.errors import NotFoundError
from kube.pods import Pod, parse_pod
from kube.resources import PODS
from kube.watch import Watch
from slackwater.demo.errors import DemoError
from slackwater.demo.pods import TIERS, tier_shares
from slackwater.demo.scratch import ScratchNode

TIER_PERIOD_S = 60  # The kubelet sets the tiers' weights this often, whoever has changed them.
MEMORY_PERIOD_S = 2


class Started(NamedTuple):
    name: str


class Ended(NamedTuple):
    name: str
    cpu_s: float
    deleted: bool
    """False: it finished its work."""


class _Bound(NamedTuple):
    pod: Pod
    command: list[str]


@dataclass
class _Running:
    pod: StoredPod
    process: subprocess.Popen[str]
    kill_at_s: float | None = None
    """None until the pod is deleted."""


class Kubelet:
    """`wake` is called, from other threads, when `sync` has something to do."""

    def __init__(self, cluster: Any, node: ScratchNode, wake: Callable[[], None]) -> None:
        self._cluster, self._node, self._wake = cluster, node, wake
        self._memory = memory_controller(node)
        self._log = node.directory / "pods.log"
        self._running: dict[str, _Running] = {}
        self._admitted: set[str] = set()  # The watch shows a pod for a moment after its end.
        self._weighed_s = self._counted_s = 0.0
        self.watch = Watch(
            cluster.admin,
            PODS,
            "default",
            field_selector=f"spec.nodeName={NODE}",
            parse=lambda raw: _Bound(parse_pod(raw), raw["spec"]["containers"][0]["command"]),
            on_change=wake,
        )

    def pod(self, name: str) -> StoredPod | None:
        return self._running[name].pod if name in self._running else None

    def jobs(self) -> list[str]:
        """Those that run and have not been deleted, the oldest first."""
        pods = self._running.items()
        return [name for name, each in pods if name != SERVICE and each.kill_at_s is None]

    def stop_jobs(self) -> None:
        """At the day's end. They stay, stopped, until the node is removed."""
        for name in self._running.keys() - {SERVICE}:
            files = self._node.files(self._running[name].pod.container_group)
            for pid in files.read("cgroup.procs").split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGSTOP)

    def sync(self) -> Iterator[Started | Ended]:
        """Ended pods go first, so that their room is free before anything else starts."""
        snapshot, now_s = self.watch.snapshot(), time.monotonic()
        bound = {each.pod.name: each for each in snapshot.items} if snapshot else {}
        for name, running in list(self._running.items()):
            if name not in bound or bound[name].pod.terminating:
                self._terminate(running, now_s, bound[name].pod.grace_s if name in bound else 0)
            if running.process.returncode is not None:
                yield self._remove(running)
        for name in sorted(bound.keys() - self._admitted):
            self._start(*bound[name])
            yield Started(name)
        if now_s - self._weighed_s >= TIER_PERIOD_S:
            self._weigh_tiers()
        if now_s - self._counted_s >= MEMORY_PERIOD_S:
            self._counted_s = now_s
            self._memory.refresh(each.pod for each in self._running.values())

    def leaving(self) -> list[Ended]:
        """The pods that have been deleted and still run."""
        return [
            Ended(name, used_us(self._node, each.pod.group) / 1e6, deleted=True)
            for name, each in self._running.items()
            if each.kill_at_s is not None
        ]

    def _start(self, bound: Pod, command: list[str]) -> None:
        limits = bound.containers[0].limits
        pod = StoredPod(
            bound.name,
            cast(Qos, bound.qos_class),
            millicores=int(bound.requests.get("cpu", 0) * 1000),
            limit_millicores=int(limits.get("cpu", 0) * 1000) or None,
            stored_uid=bound.uid,
        )
        self._admitted.add(pod.name)
        self._weigh_tiers(pod)
        with self._memory.adding(pod, int(limits.get("memory", 0)) or None):
            self._node.make_for(pod, pod.group)
            self._node.make_for(pod, pod.container_group)
        with self._log.open("a") as log:
            process = self._node.spawn(pod.container_group, command, log)
        self._running[pod.name] = _Running(pod, process)
        threading.Thread(target=self._await, args=(process,), daemon=True).start()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        (container,) = pod.manifest()["status"]["containerStatuses"]
        container |= {"image": IMAGE, "ready": True, "state": {"running": {"startedAt": now}}}
        self._report(pod, phase="Running", startTime=now, containerStatuses=[container])

    def _await(self, process: subprocess.Popen[str]) -> None:
        process.wait()
        self._wake()

    def _terminate(self, running: _Running, now_s: float, grace_s: int) -> None:
        if running.kill_at_s is None:
            running.kill_at_s = now_s + grace_s
            running.process.terminate()
        if now_s >= running.kill_at_s:
            running.process.kill()

    def _remove(self, running: _Running) -> Ended:
        pod = running.pod
        with running.process as process:  # Closes its pipe.
            status = process.returncode
        if status and running.kill_at_s is None:
            said = self._log.read_text(errors="replace")[-1000:]
            raise DemoError(f"the pod {pod.name} ended with status {status}\n{said}".strip())
        self._node.remove(pod.container_group)  # The rest of a container ends with its first.
        cpu_s = used_us(self._node, pod.group) / 1e6
        self._node.remove(pod.group)
        self._memory.remove(pod)
        del self._running[pod.name]
        self._weigh_tiers()
        self._report(pod, phase="Failed" if status else "Succeeded")
        self._unless_gone(lambda: self._cluster.delete_pod(pod.name))
        return Ended(pod.name, cpu_s, deleted=status != 0)

    def _weigh_tiers(self, *arriving: StoredPod) -> None:
        pods = [*arriving, *(each.pod for each in self._running.values())]
        for tier, cpu_shares in tier_shares(pods, len(self._node.cpus)).items():
            if tier != TIERS["Guaranteed"]:  # That one is set once, at the start.
                self._node.weigh(tier, cpu_shares)
        self._weighed_s = time.monotonic()

    def _report(self, pod: StoredPod, **status: object) -> None:
        patch = {"status": status}
        self._unless_gone(lambda: self._cluster.patch_pod(pod.name, patch, subresource="/status"))

    def _unless_gone(self, request: Callable[[], object]) -> None:
        with contextlib.suppress(NotFoundError):
            request()
