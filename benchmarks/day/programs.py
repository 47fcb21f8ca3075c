"""The real programs of one arm. They run in the scratch node's `system` cgroup, and end with it."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.bind_rate import kube_scheduler
from benchmarks.day.manifests import NODE
from benchmarks.lived_in import configure_node_agent, start_node_agent
from slackwater.demo.confined import ConfinedAgent
from slackwater.demo.errors import DemoError
from slackwater.demo.scratch import ScratchNode
from tests.support.borrowing import chart_kubeconfig, find
from tests.support.controlplane import ControlPlane, wait_until
from tests.support.livescheduler import NAMESPACE, Scheduler, scheduler_kubeconfig

START_TIMEOUT_S = 120
_CONTROL_PLANE = ("etcd", "kube-apiserver")
_KUBE_SCHEDULER_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler"


class Programs:
    """Starts the control plane at once. `stack` stops everything, and saves the logs in `out`."""

    def __init__(self, stack: ExitStack, node: ScratchNode, out: Path) -> None:
        self._stack, self.node, self.out = stack, node, out
        self._started: dict[str, tuple[int, Path | None]] = {}
        directory = node.directory / "cluster"
        try:
            self.cluster = stack.enter_context(ControlPlane(directory))
        except RuntimeError as error:
            raise DemoError(str(error)) from error
        for child in psutil.Process().children():
            if (name := child.name()) in _CONTROL_PLANE:
                self.adopt(name, child.pid, directory / f"{name}.log")
        memory_bytes = psutil.virtual_memory().total
        self.cluster.create_node(NODE, cpu=str(len(node.cpus)), memory=str(memory_bytes))

    def start_kube_scheduler(self) -> None:
        process = self._stack.enter_context(kube_scheduler(self.cluster))
        self.adopt("kube-scheduler", process.pid, None)
        self.wait_for(lambda: find(self.cluster, _KUBE_SCHEDULER_LEASE), "kube-scheduler to lead")

    def start_scheduler(self) -> None:
        directory = self.node.directory / "scheduler"
        scheduler = Scheduler(scheduler_kubeconfig(self.cluster), directory)
        self._stack.callback(self._save, directory / "scheduler.log")
        self._stack.enter_context(scheduler.process)
        self._stack.callback(scheduler.process.kill)
        self.adopt("the scheduler", scheduler.process.pid, directory / "scheduler.log")
        self.wait_for(lambda: "listen=" in scheduler.log(), "the scheduler to listen")
        self.scheduler_address: str = scheduler.wait_for(r"listen=(\S+)\n")[1]
        self.wait_for(lambda: scheduler.get("/readyz")[0] == 200, "the scheduler to be ready")

    def start_agent(self, config: dict[str, Any]) -> None:
        # In the scheduler's namespace, since it trusts the offers' Leases in no other.
        kubeconfig = chart_kubeconfig(self.cluster, NAMESPACE, "lending", "eviction")
        log = ConfinedAgent(self.node.directory).log
        self._stack.callback(self._save, log)
        variable = f"KUBE_POD_NAMESPACE={NAMESPACE}"
        self._launch = partial(start_node_agent, self.node, NODE, config, kubeconfig, variable)
        self._agent = self._launch()
        self.adopt("the agent", self._agent.pid, log)

    def restart_agent(self) -> None:
        self._agent.terminate()
        self._agent.wait(START_TIMEOUT_S)
        self._agent = self._launch()
        self.adopt("the agent", self._agent.pid, ConfinedAgent(self.node.directory).log)

    def configure_agent(self, config: dict[str, Any]) -> None:
        configure_node_agent(self.node, config)

    def agent_address(self) -> str:
        return (self.node.directory / "state/address").read_text()

    def agent_evicted(self, name: str) -> bool:
        return any(event["reason"] == "Evicted" for event in self.cluster.events_for(name))

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            self.check()
            return condition()

        wait_until(holds, what, START_TIMEOUT_S)

    def check(self) -> None:
        for name, (pid, log) in self._started.items():
            if _has_ended(pid):
                tail = log.read_text(errors="replace").splitlines()[-20:] if log else []
                heading = ["The end of its log:"] if tail else []
                raise DemoError("\n".join([f"{name} died.", *heading, *tail]))

    def adopt(self, name: str, pid: int, log: Path | None) -> None:
        self._started[name] = (pid, log)
        self.node.move(pid, "system")

    def _save(self, log: Path) -> None:
        with suppress(FileNotFoundError):
            shutil.copyfile(log, self.out / f"day-{log.name}")


def _has_ended(pid: int) -> bool:
    """For a child. It is left for its owner to collect."""
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True
