"""The loop: when to make a pass, when to reload, and when to stop."""

import contextlib
import time
from collections.abc import Collection

import structlog
from pydantic.alias_generators import to_camel

from agent.config.load import DEFAULT_PATH, load
from agent.config.options import Options
from agent.daemon import logs
from agent.daemon.nri_switch import NriSwitch
from agent.daemon.sd_notify import notify, notify_reloading
from agent.daemon.wakeups import Wakeups
from agent.engine.engine import Engine
from agent.observe.filewatch import FileStamp, doorbell
from agent.report.progress import Progress
from agent.write import statedir
from agent.write.journal import ROOT_KEYS
from basics.errors import InputError, RunError
from basics.workers import dead_thread
from cgroupfs.watch import CgroupEvents, Watcher
from host.memory_lock import lock_mapped_pages
from policies.api.policy import Problem
from policies.preemption.knobs import CPU_GROUP

log = structlog.get_logger()

POLL_S = 1.0  # For files, and for what other threads have under way.
IDLE_S = 5.0  # With nothing to poll. systemd's watchdog is fed at least this often.
FIRST_LIST_S = 20
# systemd and runtimes set a cgroup in a burst of writes. Repairing in the middle would fail theirs.
BURST_S = 0.01
CHATTER_S = 0.05


class Daemon:
    def __init__(
        self,
        options: Options,
        engine: Engine,
        watcher: Watcher,
        wakeups: Wakeups,
        config_stamp: FileStamp,
        lock: statedir.Lock | None,
        nri: NriSwitch,
    ) -> None:
        self._nri = nri
        self._lock, self._address = lock, ""
        self._options = options
        self._engine = engine
        self._watcher = watcher
        self._wakeups = wakeups
        self._config_stamp = config_stamp
        self._notified_s = 0.0
        self._progress = Progress(last_pass_s=time.monotonic())

    def run_once(self) -> None:
        """One full pass. Its writes stay, but for those that are unsafe with no agent."""
        engine, deadline_s = self._engine, time.monotonic() + FIRST_LIST_S
        while engine.known_pods() is None:
            if engine.source_error or time.monotonic() > deadline_s or self._wakeups.stop:
                raise RunError(f"cannot list the pods: {engine.source_error or 'no answer'}")
            self._wakeups.sleep(POLL_S)
        engine.run_pass(time.monotonic(), CgroupEvents())
        if made := {place for knob, place, _ in engine.claims.by_target if knob is CPU_GROUP}:
            engine.run_pass(time.monotonic(), CgroupEvents(reshaped=made))  # To mark them.
        engine.finish(undo_transient=True)
        engine.writer.pin()
        log.info(
            "pass_done",
            workloads=len(engine.inventory.workloads),
            offline=sum(workload.offline for workload in engine.inventory.workloads),
            changes=engine.reporter.writes.total(),
            problems=len(engine.reporter.open_problems()),
        )

    def run(self) -> None:
        options, wakeups = self._options, self._wakeups
        self._listen()
        bell = doorbell(filter(None, [options.config or DEFAULT_PATH, options.pods]))
        wakeups.listen_to(None if bell is None else bell.fileno())
        wakeups.listen_to(self._watcher.fileno())
        try:
            self._pass(CgroupEvents())
            notify("READY=1")
            log.debug("memory_lock", held=lock_mapped_pages())
            polled_s = 0.0
            while not wakeups.stop:
                idle = bell is not None and not options.pods and self._engine.is_idle
                due_in_s = self._engine.due_s() - time.monotonic()
                ready = wakeups.sleep(min(due_in_s, IDLE_S if idle else POLL_S))
                rang = bell is not None and bell.fileno() in ready and bell.read(timeout=0)
                polling = rang or time.monotonic() - polled_s >= POLL_S
                polled_s = time.monotonic() if polling else polled_s
                if polling:
                    self._keep_state_dir()
                reloading = (polling and self._config_stamp.changed()) or wakeups.reload
                if reloading:
                    self._reload()
                events = self._events() if self._watcher.fileno() in ready else CgroupEvents()
                if polling or reloading or not self._rest_from_chatter(ready, events):
                    self._pass(events)
                if reloading:
                    notify("READY=1")
        finally:
            notify("STOPPING=1")
            self._nri.close()
            with self._progress.lock:
                self._engine.finish(undo_transient=True)
                self._engine.writer.pin()
                self._engine.hand_over(time.monotonic())
            if not options.dry_run:
                with contextlib.suppress(OSError):
                    (options.state_dir / statedir.ADDRESS).unlink()
        log.info("stopped", held_values=len(self._engine.journal.entries))

    def _listen(self) -> None:
        from agent.report.routes import serve  # A single pass needs neither HTTP nor Prometheus.

        self._address = serve(self._options, self._engine, self._progress)
        log.info("listening", address=self._address)
        self._leave_address()

    def _leave_address(self) -> None:
        if not self._options.dry_run:
            with contextlib.suppress(OSError):  # A full disk is reported by the journal.
                statedir.replace(self._options.state_dir / statedir.ADDRESS, self._address.encode())

    def _keep_state_dir(self) -> None:
        """The journal and the offer's record come back by themselves."""
        with contextlib.suppress(RunError):
            if self._lock and self._lock.renew():
                log.warning("state_dir_recreated", path=str(self._options.state_dir))
                self._leave_address()

    def _events(self) -> CgroupEvents:
        events = self._watcher.events()
        if events.written and not events.reshaped:
            time.sleep(max(0, min(BURST_S, self._engine.due_s() - time.monotonic())))
            self._watcher.events(events)
        return events

    def _rest_from_chatter(self, ready: Collection[int], events: CgroupEvents) -> bool:
        """A cgroup at its memory limit wakes the loop a hundred times a second, with no news."""
        due_in_s = self._engine.due_s() - time.monotonic()
        if due_in_s <= 0 or set(ready) != {self._watcher.fileno()} or events != CgroupEvents():
            return False
        time.sleep(min(due_in_s, CHATTER_S))
        return True

    def _pass(self, events: CgroupEvents) -> None:
        progress, started_s = self._progress, time.monotonic()
        with progress.lock:
            self._engine.run_pass(started_s, events)
        self._nri.follow()
        progress.note_pass(started_s)
        if started_s - self._notified_s >= POLL_S / 2 and not dead_thread():
            self._notified_s = started_s
            notify("WATCHDOG=1", f"STATUS={self._summary()}")

    def _summary(self) -> str:
        workloads = self._engine.inventory.workloads
        offline = sum(workload.offline for workload in workloads)
        problems = len(self._engine.reporter.open_problems())
        return f"{len(workloads) - offline} online, {offline} offline, {problems} problems"

    def _reload(self) -> None:
        self._wakeups.reload = False
        notify_reloading()
        engine, faults = self._engine, []
        try:
            loaded = load(
                self._options.config or engine.loaded.path, self._options.supported_features
            )
            for key in ROOT_KEYS:
                if getattr(loaded.config.agent, key) != getattr(engine.node.settings, key):
                    raise InputError(f"{loaded.path}: agent.{to_camel(key)} needs a restart")
            logs.configure(loaded.config.agent, dry_run=self._options.dry_run)
        except (InputError, RunError) as error:
            faults.append(("config", Problem(f"{error}; keeping the previous config")))
        else:
            for warning in loaded.warnings:
                log.warning("config_warning", message=warning)
            log.info("config_reloaded", features=",".join(f.name for f in loaded.features))
        with self._progress.lock:
            if not faults:
                engine.configure(loaded)
            engine.reporter.problems("config", faults)
            self._progress.config_rejected = bool(faults)
