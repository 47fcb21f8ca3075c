"""/healthz, /readyz, /metrics and /status."""

import ipaddress
import json
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from agent.config.options import Options
from agent.engine.engine import Engine
from agent.report import status
from agent.report.metrics import Metrics
from agent.report.progress import STALL_S, Progress
from basics.listener import Listener, Reply
from basics.workers import dead_thread

LOCK_WAIT_S = 5


class Routes:
    def __init__(self, engine: Engine, progress: Progress, version: str) -> None:
        self._engine, self._progress, self._version = engine, progress, version
        self._metrics = Metrics(engine, progress, version)
        self._turn = threading.Lock()

    def healthz(self) -> Reply:
        """Fails only where a restart could help."""
        return _verdict(self._why_unhealthy())

    def readyz(self) -> Reply:
        return _verdict(self._why_unready())

    def metrics(self) -> Reply:
        def render() -> bytes:
            self._engine.accounts.settle(time.monotonic())
            return self._metrics.render()

        return self._between_passes(render, "text/plain; version=0.0.4; charset=utf-8")

    def status(self) -> Reply:
        def render() -> bytes:
            head = {
                "version": self._version,
                "healthy": self._why_unhealthy() is None,
                "ready": self._why_unready() is None,
                "passes": self._progress.passes,
            }
            return json.dumps(head | status.describe(self._engine)).encode()

        return self._between_passes(render, "application/json")

    def refuse_status(self, peer: str) -> Reply | None:
        """It names every tenant's pods."""
        address = ipaddress.ip_address(peer)
        address = getattr(address, "ipv4_mapped", None) or address
        if any(
            address in ipaddress.ip_network(each) for each in self._engine.node.settings.status_from
        ):
            return None
        text = "/status is for this host alone: use kubectl exec, or see agent.statusFrom\n"
        return Reply(403, text.encode())

    def _why_unhealthy(self) -> str | None:
        stalled = self._progress.stalled(time.monotonic())
        return f"the loop has made no pass for over {STALL_S} s" if stalled else dead_thread()

    def _why_unready(self) -> str | None:
        if not self._progress.passes or not self._engine.synced:
            return f"the pods are not known yet: {self._engine.source_error or 'starting'}"
        return self._why_unhealthy() or self._engine.blocker

    def _between_passes(self, render: Callable[[], bytes], content_type: str) -> Reply:
        """One request at a time asks for the loop's lock, so that many cannot keep it waiting."""
        with ExitStack() as held:
            for lock in (self._turn, self._progress.lock):
                if not lock.acquire(timeout=LOCK_WAIT_S):
                    return Reply(503, b"the loop is stuck in a pass, or has too many clients\n")
                held.callback(lock.release)
            return Reply(200, render(), content_type)


def _verdict(fault: str | None) -> Reply:
    return Reply(200, b"ok\n") if fault is None else Reply(503, f"{fault}\n".encode())


def serve(options: Options, engine: Engine, progress: Progress) -> str:
    """Start listening. Returns the address, which tells the port if 0 was asked for."""
    routes = Routes(engine, progress, options.version)
    listener = Listener(
        options.listen,
        {
            "/healthz": routes.healthz,
            "/readyz": routes.readyz,
            "/metrics": routes.metrics,
            "/status": routes.status,
        },
        private={"/status": routes.refuse_status},
    )
    listener.start()
    return listener.address
