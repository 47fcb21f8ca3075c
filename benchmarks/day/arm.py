"""Runs one arm for one day, on a node and a control plane of its own."""

import math
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.day.audit import Audit
from benchmarks.day.backlog import Backlog, jobs
from benchmarks.day.history import Day
from benchmarks.day.kubelet import Ended, Kubelet
from benchmarks.day.manifests import PODS_PATH, SERVICE, job_pod, service_pod
from benchmarks.day.meter import read_counters
from benchmarks.day.programs import Programs
from benchmarks.day.results import ARMS, Arm, Ending, Run, Sample
from benchmarks.day.service import Request, Service
from cgroupfs.spelling import millicores_to_shares
from kube.errors import ApiError
from kube.quantity import parse_quantity
from kube.resources import NODES
from kube.watch import Watch
from policies.api.actions import BatchNames
from slackwater.demo.errors import DemoError
from slackwater.demo.scratch import ScratchNode, scratch_node
from tests.support.controlplane import wait_until

EVENT_DELAY_S = 5
NO_EVENT = "no event gives a reason"


@dataclass(frozen=True)
class Plan:
    """What is the same in every arm."""

    day: Day
    seconds: int
    burst: float
    cpus: Sequence[int]
    request: Request
    step_cpu_s: Mapping[str, float]
    agent_config: dict[str, Any]
    audited: bool = False


def run_arm(arm: Arm, plan: Plan, out: Path) -> Run:
    _say(arm, "starting")
    with scratch_node([], plan.cpus, guarded=True) as node, ExitStack() as stack:
        # What kubepods and the system weigh together, where they lie at the top themselves.
        node.weigh("", millicores_to_shares(1000 * (len(plan.cpus) + 1)))
        programs = Programs(stack, node, out)
        try:
            return _Arm(arm, plan, node, programs, stack).run()
        except ApiError as error:
            time.sleep(0.5)  # A dying server closes its sockets before it can be seen to be dead.
            programs.check()
            raise DemoError(str(error)) from error


class _Arm:
    def __init__(
        self, arm: Arm, plan: Plan, node: ScratchNode, programs: Programs, stack: ExitStack
    ) -> None:
        self._arm, self._plan, self._node, self._programs = arm, plan, node, programs
        self._cluster = programs.cluster
        self._stack = stack
        self._audit: Audit | None = None
        self._changed = threading.Event()
        self._kubelet = Kubelet(self._cluster, node, self._changed.set)
        self._nodes = Watch(self._cluster.admin, NODES, parse=_offer, on_change=lambda: None)
        for watch in (self._kubelet.watch, self._nodes):
            watch.start()
            stack.callback(watch.stop)
        sequence = jobs(plan.step_cpu_s, plan.seconds / 60, plan.burst)
        self._backlog = Backlog(sequence, 1000 * len(plan.cpus))

    def run(self) -> Run:
        if self._arm == "ordinary":
            self._programs.start_kube_scheduler()
        elif self._arm == "slackwater":
            self._programs.start_scheduler()
        group, service = self._start_service()
        if self._arm == "slackwater":
            # Last, so that it takes the service for the node's use, and not the others' starts.
            self._programs.start_agent(self._plan.agent_config)
            self._programs.wait_for(lambda: self._offered() is not None, "the first offer")
            if (plan := self._plan).audited:
                self._audit = Audit(
                    self._stack, self._programs, self._kubelet, plan.agent_config, plan.seconds
                )
        _say(self._arm, f"measuring for {self._plan.seconds} s")
        samples, endings = self._live(group, service)
        began_s = time.time() - samples[-1].at_s
        service.finish()
        latencies_s = service.latencies_s()
        self._programs.check()
        run = Run(self._arm, len(self._plan.cpus), samples, latencies_s, self._explain(endings))
        if self._audit:
            self._audit.close(run, began_s)
        return run

    def _start_service(self) -> tuple[str, Service]:
        plan = self._plan
        manifest = service_pod(plan.day.request_millicores(len(plan.cpus)))
        self._cluster.request("POST", PODS_PATH, manifest)
        self._programs.wait_for(lambda: list(self._kubelet.sync()), "the service's pod")
        pod = self._kubelet.pod(SERVICE)
        assert pod is not None
        return pod.group, Service(
            self._node, pod.container_group, plan.day.percents, plan.seconds, plan.request
        )

    def _live(self, group: str, service: Service) -> tuple[list[Sample], list[Ending]]:
        samples: list[Sample] = []
        endings: list[Ending] = []
        start_s, due_s = service.begin(), 0
        time.sleep(max(start_s - time.monotonic(), 0))
        while True:
            if (at_s := time.monotonic() - start_s) >= due_s:
                self._programs.check()
                service.check(at_s)
                counters = read_counters(self._node, group, service.servers)
                requested = self._backlog.running_millicores
                samples.append(Sample(at_s, counters, self._offered(), requested))
                if at_s >= self._plan.seconds:
                    last = (Ending(n, at_s, cpu_s, True) for n, cpu_s, _ in self._kubelet.leaving())
                    return samples, [*endings, *last]
                if self._audit:
                    evictions = sum(each.evicted for each in endings)
                    self._audit.upsets.step(at_s / self._plan.seconds, evictions)
                # After a late sample one is skipped, so that no two are too close to compare.
                due_s = math.floor(at_s + 1.5)
            self._changed.clear()
            endings += (Ending(n, at_s, cpu_s, deleted) for n, cpu_s, deleted in self._step())
            self._changed.wait(start_s + due_s - time.monotonic())

    def _step(self) -> Iterator[Ended]:
        for change in self._kubelet.sync():
            if change.name == SERVICE:
                raise DemoError("the service's pod was deleted")
            if isinstance(change, Ended):
                self._backlog.ended(change.name, evicted=change.deleted)
                yield change
            else:
                self._backlog.started(change.name)
        for job in self._backlog.to_submit() if self._arm != "alone" else ():
            manifest = job_pod(job, borrows=self._arm == "slackwater")
            self._cluster.request("POST", PODS_PATH, manifest)

    def _offered(self) -> int | None:
        snapshot = self._nodes.snapshot()
        return snapshot.items[0] if snapshot and snapshot.items else None

    def _explain(self, endings: Sequence[Ending]) -> list[Ending]:
        def reason(name: str) -> str:
            events = self._cluster.events_for(name)
            said = (e["message"] for e in events if e["reason"] in ("Evicted", "Preempted"))
            return next(said, "")

        evicted = [each.name for each in endings if each.evicted]
        if evicted:
            with suppress(TimeoutError):  # An event follows its eviction.
                wait_until(lambda: reason(evicted[-1]), "the last event", EVENT_DELAY_S)
        return [
            replace(each, message=reason(each.name) or NO_EVENT) if each.evicted else each
            for each in endings
        ]


def _offer(node: dict[str, Any]) -> int | None:
    amount = node["status"]["allocatable"].get(BatchNames().cpu)
    return None if amount is None else int(parse_quantity(amount))


def _say(arm: Arm, what: str) -> None:
    print(f"{ARMS[arm]}: {what}", file=sys.stderr, flush=True)
