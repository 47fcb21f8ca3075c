"""The process: signals, health, reloading, and standing by until it holds the Lease."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from basics.errors import RunError
from basics.listener import Listener, Reply
from basics.workers import dead_thread, watch_threads
from kube.api import FencedApi
from kube.client import Client
from kube.credentials import Credentials
from kube.errors import ApiError
from kube.leases import Election
from kube.namespace import own_namespace
from scheduler.admission.convert import target_of
from scheduler.admission.unadopted import Unadopted
from scheduler.config import Config
from scheduler.config.reload import POLL_S, ConfigFile
from scheduler.core.settings.schema import Settings
from scheduler.live.loop import Loop
from scheduler.live.metrics import Metrics
from scheduler.logs import Faults, configure_log

if TYPE_CHECKING:
    from scheduler.jobs.controllers import JobControllers

LEASE = "slackwater-scheduler"
STALLED_S = 120

log = structlog.get_logger()


class Daemon:
    def __init__(
        self,
        config_file: ConfigFile,
        credentials: Callable[[], Credentials],
        *,
        adoption: bool = False,
    ) -> None:
        self._file, config = config_file, config_file.config
        self._credentials = credentials
        self._client = Client(credentials)
        self._namespace = own_namespace()
        self._identity = f"{socket.gethostname()}_{os.urandom(4).hex()}"
        timing = config.settings.leader_election
        self._election = Election(
            Client(credentials),  # Connections of its own, so that binds cannot hold it up.
            self._namespace,
            LEASE,
            identity=self._identity,
            duration_s=timing.lease_duration,
            deadline_s=timing.renew_deadline,
        )
        self._election_error: str | None = "the Lease has not been read yet"
        self._metrics = Metrics(lambda: self._election.leading)
        self._metrics.config_rejected.set_function(lambda: bool(config_file.refusal))
        self._metrics.needs_restart.set_function(lambda: bool(config_file.needs_restart))
        self._loop: Loop | None = None
        self._jobs: JobControllers | None = None
        self._unadopted: Unadopted | None = None
        if adoption:
            handover_s = timing.lease_duration - timing.renew_deadline
            api = FencedApi(Client(credentials), lambda: self._election.leading, handover_s)
            unadopted = self._unadopted = Unadopted(api, target_of(config.settings))
            self._metrics.unadopted.set_function(lambda: unadopted.count)
        self._beat = time.monotonic()
        self._stopping = False
        self._elected = threading.Event()
        self._retired = threading.Event()

    def run(self, listen: tuple[str, int] | None) -> None:
        configure_log()
        watch_threads()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        signal.signal(signal.SIGHUP, self._file.ask)
        routes = {"/healthz": self._health, "/readyz": self._readiness, "/metrics": self._scrape}
        listener = Listener(listen, routes) if listen else None
        if listener:
            listener.start()
        names = ",".join(self._file.config.settings.scheduler_names)
        address = listener.address if listener else ""
        log.info("started", serves=names, namespace=self._namespace, listen=address)
        for warning in self._file.config.warnings:
            log.warning("config", why=warning)
        self._replace_jobs(self._file.config.settings)
        if self._unadopted:
            self._unadopted.start()
        elector = threading.Thread(target=self._elect, name="election", daemon=True)
        elector.start()
        try:
            self._serve()
        except ApiError as error:  # A new leader cannot start without its predecessor's state.
            raise RunError(str(error)) from error
        finally:
            if self._jobs:
                self._jobs.stop()
            if self._unadopted:
                self._unadopted.stop()
            if self._loop:
                self._loop.close()
            self._retired.set()
            elector.join(2)
            self._election.resign()
        log.info("stopped")

    def _serve(self) -> None:
        faults = Faults()
        while not self._stopping:
            self._beat = time.monotonic()
            if self._election.lost:
                why = self._election_error or f"{self._election.holder} holds it now"
                raise RunError(f"lost the Lease {self._namespace}/{LEASE}, so stopping: {why}")
            self._file.poll(self._reconfigure)
            faults.update({"config": self._file.refusal, "restart": self._file.needs_restart})
            if self._loop:
                self._loop.step()
            elif self._election.leading:
                # Only now are the pods listed, so the list holds every bind of the last leader.
                log.info("leading", identity=self._identity)
                self._loop = Loop(
                    self._client,
                    self._file.config,
                    self._namespace,
                    identity=self._identity,
                    leading=lambda: self._election.leading,
                    metrics=self._metrics,
                )
            else:
                self._elected.wait(POLL_S)

    def _reconfigure(self, config: Config) -> None:
        """Raises RunError before it has changed anything, if it does."""
        old, new = self._file.config.settings, config.settings
        if (old.job_controllers, old.scheduler_names) != (new.job_controllers, new.scheduler_names):
            self._replace_jobs(new)
        if self._unadopted:
            self._unadopted.target = target_of(new)
        if self._loop:
            self._loop.reconfigure(config)

    def _replace_jobs(self, settings: Settings) -> None:
        """The new controllers write nothing until the old ones have stopped."""
        jobs, alone, timing = None, threading.Event(), settings.leader_election
        if settings.job_controllers:
            from scheduler.jobs import controllers

            jobs = controllers.JobControllers(
                Client(self._credentials),
                scheduler_names=settings.scheduler_names,
                identity=self._identity,
                is_leader=lambda: alone.is_set() and self._election.leading,
                handover_s=timing.lease_duration - timing.renew_deadline,
            )
            jobs.start()
        if self._jobs:
            self._jobs.stop()
        self._jobs = jobs
        alone.set()

    def _elect(self) -> None:
        faults, holder = Faults(), ""
        while not self._retired.is_set():
            try:
                self._election.step()
                self._election_error = None
            except (ApiError, ValueError) as error:
                self._election_error = str(error)
            if self._election.leading:
                self._elected.set()
            unadopted = self._unadopted.error if self._unadopted else None
            faults.update({"leader election": self._election_error, "unadopted pods": unadopted})
            if self._election.holder not in (holder, self._identity):
                holder = self._election.holder
                log.info("standing_by", leader=holder)
            self._retired.wait(self._file.config.settings.leader_election.retry_period)

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _health(self) -> Reply:
        if time.monotonic() - self._beat > STALLED_S:
            return Reply(503, f"the loop has not turned for {STALLED_S} s\n".encode())
        if fault := dead_thread():
            return Reply(503, f"{fault}\n".encode())
        return Reply(200, b"ok\n")

    def _readiness(self) -> Reply:
        """A standby is ready, or a rolling update would wait for it for ever."""
        jobs = self._jobs
        faults = [self._election_error, jobs.error if jobs else None]
        for kind, watch in self._loop.cache.watches.items() if self._loop else ():
            faults.append(watch.error or (None if watch.listed else f"{kind}: not listed yet"))
        if any(faults):
            return Reply(503, "".join(f"{fault}\n" for fault in faults if fault).encode())
        return Reply(200, b"leading\n" if self._loop else b"standing by\n")

    def _scrape(self) -> Reply:
        return Reply(200, generate_latest(self._metrics.registry), CONTENT_TYPE_LATEST)
