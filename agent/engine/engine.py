"""One pass: observe, decide, write. The daemon says when."""

import math
from collections.abc import Iterator
from pathlib import Path

from agent.actions.api_access import ApiAccess
from agent.actions.dispatch import Actions
from agent.actions.reporter import Reporter
from agent.config.load import Loaded
from agent.engine.runner import Runner
from agent.kernel.node import Node
from agent.observe.checks import Finding, check
from agent.observe.harm import HarmMeter
from agent.observe.inventory import Inventory
from agent.observe.readings import PassReadings
from agent.observe.sources.node import NO_NODE, NodeSource
from agent.observe.sources.pods import PodSource
from agent.write.claims import Claim, entangled, merge
from agent.write.drift import Drift
from agent.write.journal import Journal
from agent.write.writer import Change, Writer
from cgroupfs.knobs import Target
from cgroupfs.watch import CgroupEvents, Watcher
from kube.pods import PodSet
from policies.api.policy import Problem, Want
from policies.api.view import NodeObject, NodeView
from policies.readings.declared import declared

ACTIONS_S = 0.95  # A loop that ticks faster need not take the offer and evictions along.
RESCAN_S = 60  # How long directory listings and node-wide probes are trusted.
LIMITS = "resources"  # The feature that limits batch pods.


class Engine:
    def __init__(
        self,
        *,
        loaded: Loaded,
        node: Node,
        node_name: str,
        source: PodSource,
        watcher: Watcher,
        reporter: Reporter,
        state_dir: Path,
        node_source: NodeSource = NO_NODE,
        access: ApiAccess | None = None,
        dry_run: bool = False,
    ) -> None:
        self.node = node
        self.node_name = node_name
        self.source = source
        self.reporter = reporter
        self.dry_run = dry_run
        self.journal = Journal(state_dir, node, read_only=dry_run)
        self.writer = Writer(node, self.journal, dry_run=dry_run)
        self.inventory = Inventory(node, watcher)
        access = access or ApiAccess()
        self.inventory.batch_resources = access.names
        self.actions = Actions(access, node, reporter, state_dir, dry_run=dry_run)
        self.harm = HarmMeter()
        self.runners: dict[str, Runner] = {}
        self.claims: dict[Target, Claim] = {}
        self.pods: PodSet | None = None
        self.synced = False
        """Whether a pass has been made with the pods known."""
        self._findings: list[Finding] = []
        self._node_source = node_source
        self._node_object: NodeObject | None = None
        self._watcher = watcher
        self._drift = Drift(node.tree.layout, watcher, self.journal, self.writer)
        self._acted_s = 0.0
        self._untold = False
        """Whether this pass has decided or acted, and so may have met or cleared a problem."""
        self._declared: dict[Target, int] = {}
        self._rescan_s = 0.0
        self.configure(loaded)

    def configure(self, loaded: Loaded) -> None:
        """A feature whose settings are unchanged keeps its state."""
        self._file = loaded
        loaded = loaded.for_node(self._node_object.labels if self._node_object else {})
        self.loaded, self.node.settings = loaded, loaded.config.agent
        old, self.runners = self.runners, {}
        for feature in loaded.features:
            settings, runner = loaded.config.section(feature.section), old.get(feature.name)
            keep = runner is not None and runner.settings == settings
            self.runners[feature.name] = runner if runner and keep else Runner(feature, settings)
        self._features = {name: runner.settings for name, runner in self.runners.items()}
        self.harm.configure(self.runners)
        self._full_s = 0.0

    @property
    def blocker(self) -> str | None:
        """Why the agent is not ready, if that is so."""
        return self._obstacle or self.actions.blocker

    @property
    def _obstacle(self) -> str | None:
        """Why nothing new can be protected."""
        blocking = (str(finding) for finding in self._findings if finding.blocks)
        parts = (self.writer.journal_error, self.inventory.blocker)
        return next(filter(None, (*blocking, *parts)), None)

    @property
    def _unlimited(self) -> str | None:
        """Why a new batch pod would not be held to its limits."""
        runner, faults = self.runners.get(LIMITS), self.writer.faults.values()
        failed = (f.message for f in faults if f.feature == LIMITS and not f.of_the_value)
        return self._obstacle or (runner and runner.crash) or next(failed, None)

    def due_s(self) -> float:
        """When the next pass is needed, if nothing happens before."""
        times = [self._full_s, self.inventory.retry_at_s, self._drift.due_s]
        times += [runner.due_s for runner in self.runners.values()]
        times.append(self.harm.due_s if self.pods is not None else None)
        return min(time_s for time_s in times if time_s is not None)

    def known_pods(self) -> PodSet | None:
        """None also while the node's labels, which choose the config, are still to come."""
        source = self._node_source
        if source.known or (source.error and not self._file.needs_labels):
            return self.source.pods()
        return None

    @property
    def source_error(self) -> str | None:
        return self.source.error or (self._node_source.error if self._file.needs_labels else None)

    def run_pass(self, now_s: float, events: CgroupEvents) -> None:
        pods = self.known_pods()
        self._follow_node()
        full = now_s >= self._full_s or (self.pods is None and pods is not None)
        if full:
            self._begin_full_pass(now_s)
        settled = self.inventory.retry_at_s is not None and now_s >= self.inventory.retry_at_s
        moved = full or bool(events.reshaped)
        if moved or settled or pods is not self.pods:
            self.pods, self._acted_s = pods, -math.inf  # The offer counts pods without a cgroup.
            known = pods or PodSet((), {})
            moved |= self.inventory.refresh(self.loaded.config, known, events.born, now_s)
        readings = PassReadings(self.node, self.journal.entries, self._drift.kept)
        targets, disturbed = self._drift.take_in(events, readings)
        if pods is not None or not self._file.needs_labels:
            for name in self.actions.woken() & self.runners.keys():
                self.runners[name].due_s = 0
            view = self.harm.added_to(self._view(now_s, readings))
            if moved and pods is not None:
                whole = self.inventory.knows_every_pod
                self._declared = dict(declared(view, self.journal.entries, tiers=whole))
            self.writer.adopt_declared(self._declared, readings)
            targets |= self._decide(view, moved=moved, afresh=moved or disturbed)
        if full:
            targets |= {*self.claims, *self.journal.entries, *self.writer.faults}
        targets = self._drift.ready(targets, events, now_s)
        changes = self.writer.reconcile(filter(self._may_touch, targets), self.claims, readings)
        self._drift.note(changes)
        if self._untold or targets or changes or pods is None:
            self._report(changes)
        self.synced = pods is not None

    def finish(self, *, undo_transient: bool) -> None:
        """Marks and caps stay for the next agent, so that an upgrade opens no gap."""
        changes = []
        if undo_transient and not self.dry_run:  # First: a blocking write may take long.
            unsafe = [target for target, entry in self.journal.entries.items() if entry.transient]
            readings = PassReadings(self.node, self.journal.entries)
            lasting = {name: runner.lasting_wants for name, runner in self.runners.items()}
            changes = self.writer.reconcile(unsafe, merge(lasting, readings), readings)
        changes += self.writer.collect(wait=True)
        self.actions.settle()
        self._report(changes)

    def _follow_node(self) -> None:
        old, new = self._node_object, self._node_source.node()
        self._node_object = new
        if new and (not old or (old.labels, old.annotations) != (new.labels, new.annotations)):
            self.configure(self._file)

    def _view(self, now_s: float, readings: PassReadings) -> NodeView:
        return NodeView(
            now_s=now_s,
            workloads=self.inventory.workloads,
            readings=readings,
            node_name=self.node_name,
            node=self._node_object,
            features=self._features,
            cgroup_versions=self.node.cgroup_versions,
            context=self.actions.context(
                pods_known=self.pods is not None,
                pods_current=self.pods is not None and not self.source.error,
                best_effort=self.inventory.best_effort,
            ),
        )

    def _begin_full_pass(self, now_s: float) -> None:
        interval_s = self.loaded.config.agent.reconcile_interval
        self._full_s = (now_s // interval_s + 1) * interval_s  # On the policies' grid.
        self._drift.start_afresh()
        self.node.tree.counters.close()
        self.journal.check_file()
        if now_s >= self._rescan_s:
            self._rescan_s = now_s + RESCAN_S
            self._watcher.forget()
            self.node.forget_support()
            self._findings = check(self.node)

    def _decide(self, view: NodeView, *, moved: bool, afresh: bool) -> set[Target]:
        """Run the policies, and hand on their actions. Returns the targets that are due."""
        runners = [r for r in self.runners.values() if afresh or view.now_s >= r.due_s]
        act = afresh
        changed: list[Want] = []
        due: set[Target] = set()
        for runner in runners:
            before, crash = runner.decision, runner.crash
            if runner.run(view, probe=moved, decide=afresh) and runner.decision:
                due.update(w.target for w in runner.decision.wants if w.target.knob.polled)
                act |= bool(runner.decision.actions)
            self._untold |= runner.decision is not before or runner.crash != crash
            old, new = (each.wants if each else () for each in (before, runner.decision))
            if not afresh and old is not new and old != new:
                changed += (*old, *new)
        if act or not runners or view.now_s - self._acted_s >= ACTIONS_S:
            self._acted_s, self._untold = view.now_s, True
            decisions = {name: runner.decision for name, runner in self.runners.items()}
            self.actions.run(view, self.loaded.config, self.pods, decisions, self._unlimited)
        if afresh or changed:
            due |= self._merge(view, None if afresh else entangled(changed), moved=moved)
        return due

    def _merge(self, view: NodeView, only: set[Target] | None, *, moved: bool) -> set[Target]:
        """Settle these targets, or all. Returns those whose claim has come, gone or changed."""
        wants = {name: r.decision.wants for name, r in self.runners.items() if r.decision}
        old = self.claims
        if only is not None:
            wants = {name: [w for w in each if w.target in only] for name, each in wants.items()}
            old = {target: old[target] for target in only if target in old}
        new = merge(wants, view.readings)
        gone = old.keys() - new.keys()
        self.claims = new if only is None else self.claims | new
        for target in gone:
            self.claims.pop(target, None)
        if moved or new.keys() != old.keys():
            self._drift.follow(self.claims)
        return gone | {
            target
            for target, claim in new.items()
            if target not in old or old[target].want.value != claim.want.value
        }

    def _may_touch(self, target: Target) -> bool:
        """Not knowing whether a value is wanted is no reason to undo it."""
        entry = self.journal.entries.get(target)
        if target in self.claims or entry is None:
            return True
        if entry.transient:  # The pods tell of a resize, but are not waited for through an outage.
            return self.pods is not None or self.source_error is not None
        runner = self.runners.get(entry.feature)
        if self.pods is None or self.inventory.blocker or entry.workload in self.pods.rejected:
            return runner is None and not (self.pods is None and self._file.needs_labels)
        return runner is None or runner.decision is not None

    def _report(self, changes: list[Change]) -> None:
        self._untold = False
        self.reporter.changes(changes, self.inventory.workloads)
        self.reporter.problems("engine", self._problems())

    def _problems(self) -> Iterator[tuple[str, Problem]]:
        texts = (
            ("workloads", self.source_error),
            ("workloads", self._watcher.error),
            ("journal", self.journal.damage),
            ("journal", self.writer.journal_error),
            ("harm", self.harm.error),
            ("events", self.reporter.events_error),
            *(("node", str(finding)) for finding in self._findings),
        )
        yield from ((part, Problem(text)) for part, text in texts if text)
        yield from (("workloads", problem) for problem in self.inventory.problems)
        for name, runner in self.runners.items():
            if runner.crash:
                yield name, Problem(runner.crash)
            for problem in runner.decision.problems if runner.decision else ():
                yield name, problem
        yield from self.actions.problems()
        owners = {w.key: w for w in self.inventory.workloads} if self.writer.faults else {}
        for fault in self.writer.faults.values():
            event = "CannotUndo" if fault.permanent else "WriteFailed"
            yield fault.feature, Problem(fault.message, owners.get(fault.workload), event)
