"""One pass: observe, decide, write. The daemon says when.

Theory of operation
-------------------
Policies never write. Each says what it wants, the wants are merged into one *claim* for each knob,
and the writer makes the files agree with the claims. A knob that nobody claims any more goes back
to the original in the journal. So a pass can be repeated, cut short or skipped at no risk.

The simplest engine would do all of that every time, and a *full* pass does, every few seconds.
That is the safety net: whatever else is missed is mended then. The passes between them are the
same steps with work left out, because some loops run ten times a second:

1. `plan_pass` says, from the time and the events, how much must be looked at.
2. The inventory joins pods with cgroups, if either has changed.
3. `Drift` drops the cached values that inotify has put in doubt, and names the claimed knobs that
   someone else has written.
4. The policies that are due take their step. All of them decide if the world has moved.
5. `Claims` merges the wants that have changed.
6. Offers and evictions are handed to other threads.
7. The writer gets the targets that steps 3 to 5 named, less those that `may_undo` forbids.
8. Changes and problems are reported, if there can be new ones. A full pass has first asked
   `EffectMeter` whether the marks of earlier passes bite.
9. The accounts take in what the pass has seen and done.

Until the pods have been listed the policies see only units and plain cgroups, and nothing that a
pod may need is undone. If the config depends on the node's labels, nothing is decided before them.
"""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from agent.accounts.accountant import Accountant, Seen
from agent.actions.api_access import ApiAccess
from agent.actions.dispatch import Actions
from agent.actions.reporter import Reporter
from agent.config.features import BATCH_LIMITS
from agent.config.load import Loaded
from agent.engine.health import health
from agent.engine.plan import Deadlines, Plan, plan_pass
from agent.engine.rebuild import Rebuild
from agent.engine.runner import Runner, run_policies
from agent.engine.undo import may_undo
from agent.kernel.node import Node
from agent.observe.checks import Finding, check
from agent.observe.effects import EffectMeter
from agent.observe.harm import HarmMeter
from agent.observe.inventory import Inventory
from agent.observe.readings import PassReadings
from agent.observe.sources.node import NO_NODE, NodeSource
from agent.observe.sources.pods import PodSource
from agent.write.claims import Claims, merge
from agent.write.drift import Drift
from agent.write.journal import Journal
from agent.write.writer import Change, Writer
from cgroupfs.knobs import Target
from cgroupfs.watch import CgroupEvents, Watcher
from kube.pods import PodSet
from policies.api.policy import Problem
from policies.api.view import NodeObject, NodeView
from policies.lending.creation import Conditions, find_conditions
from policies.preemption.effects import MIXED_DRIVERS
from policies.readings.declared import declared, declared_weights

ACTIONS_S = 0.95  # A loop that ticks faster need not take the offer and evictions along.
YOUNG_PASSES = 2  # A new cgroup may get its process without a write that inotify would tell of.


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
        executor: Executor | None = None,
    ) -> None:
        self.node = node
        self.node_name = node_name
        self.source = source
        self.reporter = reporter
        self.dry_run = dry_run
        self.journal = Journal(state_dir, node, read_only=dry_run)
        self.writer = Writer(node, self.journal, dry_run=dry_run, executor=executor)
        self.inventory = Inventory(node, watcher)
        access = access or ApiAccess()
        self.inventory.batch_resources = access.names
        self.accounts = Accountant(node, watcher, access.names, None if dry_run else state_dir)
        self.actions = Actions(
            access,
            node,
            reporter,
            state_dir,
            lambda: health(self.runners, reporter, self.harm.latest, self.accounts),
            dry_run=dry_run,
        )
        self.harm = HarmMeter()
        self.effects = EffectMeter()
        self.runners: dict[str, Runner] = {}
        self.claims = Claims()
        self.pods: PodSet | None = None
        self.synced = False
        """Whether a pass has been made with the pods known."""
        self.creation_conditions: Conditions | None = None
        """For the NRI plugin. None: `resources` is not at work on this node."""
        self._findings: list[Finding] = []
        self._node_source = node_source
        self._node_object: NodeObject | None = None
        self._watcher = watcher
        self._drift = Drift(node, watcher, self.claims, self.writer)
        self._due = Deadlines()
        self._acted_s = -math.inf
        self._declared: dict[Target, int] = {}
        self._ages: dict[Target, int] = {}
        """In full passes, of the claims on costly knobs."""
        self._weights: Mapping[Target, int] = {}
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
        self.probe_soon()

    def probe_soon(self) -> None:
        """Make a full pass due."""
        self._due = replace(self._due, full_s=0)

    def due_s(self) -> float:
        """When the next pass is needed, if nothing happens before."""
        times = [self._due.full_s, self.inventory.retry_at_s, self._drift.due_s]
        times += [runner.due_s for runner in self.runners.values()]
        times += [self.harm.due_s, self.accounts.due_s] if self.pods is not None else []
        times.append(0 if self.writer.has_work else None)
        return min(time_s for time_s in times if time_s is not None)

    @property
    def is_idle(self) -> bool:
        """Whether nothing needs a pass before `due_s`, unless it wakes the loop."""
        evictor = self.actions.evictor
        acting = self.actions.publisher or (evictor and not evictor.is_idle)
        return self.synced and not (acting or self.writer.is_writing or self._watcher.error)

    def run_pass(self, now_s: float, events: CgroupEvents) -> None:
        plan = self._observe(now_s, events)
        readings = PassReadings(self.node, self.journal.entries, self._drift.cache)
        targets, disturbed = self._drift.take_in(events, readings)
        if disturbed:
            plan = plan.with_outside_writes()
        needs_report = self.pods is None
        if self._config_is_chosen:
            for name in self.actions.woken() & self.runners.keys():
                self.runners[name].due_s = 0
            view = self.harm.added_to(self._view(now_s, readings))
            if plan.full:
                self.effects.look(view, marked=not self.dry_run)
            rebuild = self._begin_rebuild(view, readings)
            self._adopt_declared(view, readings, plan)
            decided, has_news = self._decide(view, plan)
            if rebuild:
                rebuild.from_claims(self.claims.by_target)
            targets, needs_report = targets | decided, needs_report or has_news
        targets |= self.writer.put_off
        if plan.full:
            targets |= self._to_check(plan)
        targets = self._drift.ready(targets, events, now_s)
        allowed = filter(self._may_touch, targets)
        changes = self.writer.reconcile(allowed, self.claims.by_target, readings)
        self._drift.note(changes)
        if needs_report or targets or changes:
            self._report(changes)
        self.synced = self.pods is not None
        self._account(now_s, changes)

    def finish(self, *, undo_transient: bool) -> None:
        """Marks and caps stay for the next agent, so that an upgrade opens no gap."""
        changes, undo = [], undo_transient and not self.dry_run
        if undo:  # First: a blocking write may take long.
            changes += self._undo_transient()
        changes += self.writer.collect(wait=True)
        if undo and self.writer.put_off:  # Their own writes were still under way.
            changes += self._undo_transient() + self.writer.collect(wait=True)
        self.actions.settle()
        self._report(changes)

    def _undo_transient(self) -> list[Change]:
        unsafe = [target for target, entry in self.journal.entries.items() if entry.transient]
        readings = PassReadings(self.node, self.journal.entries)
        lasting = {name: runner.lasting_wants for name, runner in self.runners.items()}
        return self.writer.reconcile(unsafe, merge(lasting, readings), readings)

    # Observe

    def known_pods(self) -> PodSet | None:
        """None also while the node's labels, which choose the config, are still to come."""
        source = self._node_source
        if source.known or (source.error and not self._file.needs_labels):
            return self.source.pods()
        return None

    @property
    def source_error(self) -> str | None:
        return self.source.error or (self._node_source.error if self._file.needs_labels else None)

    @property
    def _config_is_chosen(self) -> bool:
        return self.pods is not None or not self._file.needs_labels

    def _observe(self, now_s: float, events: CgroupEvents) -> Plan:
        pods, old, new = self.known_pods(), self._node_object, self._node_source.node()
        self._node_object = new
        if new and (not old or (old.labels, old.annotations) != (new.labels, new.annotations)):
            self.configure(self._file)
        plan, self._due = plan_pass(
            now_s,
            self._due,
            self.loaded.config.agent.reconcile_interval,
            first_pods=self.pods is None and pods is not None,
            new_pods=pods is not self.pods,
            new_cgroups=bool(events.reshaped),
            settled_s=self.inventory.retry_at_s,
        )
        self.pods = pods
        if plan.full:
            self._drift.start_afresh(everything=plan.rescan)
            self.journal.check_file()
        if plan.rescan:
            self._watcher.forget()
            self.node.tree.counters.close()
            self.node.forget_support()
            self._findings = check(self.node)
        if plan.relist and self.inventory.refresh(
            self.loaded.config, pods or PodSet((), {}), events.born, now_s
        ):
            self.node.tree.counters.close()  # Some may be of cgroups that have gone.
            return plan.with_new_workloads()
        return plan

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
                reset_by_systemd=self._drift.reset_by_systemd,
                ineffective=self.effects.ineffective,
            ),
        )

    def _begin_rebuild(self, view: NodeView, readings: PassReadings) -> Rebuild | None:
        if not self.journal.is_lost or self.pods is None:
            return None
        rebuild = Rebuild(self.node, self.journal, readings)
        enforces = BATCH_LIMITS.name in view.features
        rebuild.from_specs(view, self.inventory.unknown_pods(), batch_limits=enforces)
        return rebuild

    def _adopt_declared(self, view: NodeView, readings: PassReadings, plan: Plan) -> None:
        if plan.probe and self.pods is not None:
            whole = self.inventory.knows_every_pod
            self._declared = dict(declared(view, self.journal.entries, tiers=whole))
            before, self._weights = self._weights, declared_weights(view.workloads)
            if before is not self._weights:
                self.writer.follow_resizes(before, self._weights)
        self.writer.adopt_declared(self._declared, readings)

    # Decide

    def _decide(self, view: NodeView, plan: Plan) -> tuple[set[Target], bool]:
        """The targets that are due, and whether a problem may have come or gone."""
        done = run_policies(self.runners.values(), view, plan)
        targets = done.polled
        if plan.decide_all or done.changed:
            wants = {name: runner.wants for name, runner in self.runners.items()}
            changed = None if plan.decide_all else done.changed
            targets |= self.claims.update(wants, view.readings, changed)
            self._drift.follow(anew=plan.probe)
        if plan.probe:
            self.creation_conditions = self._creation_conditions(view)
        if act := done.needs_actions or view.now_s - self._acted_s >= ACTIONS_S:
            self._acted_s = view.now_s
            decisions = {name: runner.decision for name, runner in self.runners.items()}
            self.actions.run(view, self.loaded.config, self.pods, decisions, self._unlimited)
        return targets, act or done.needs_report

    def _creation_conditions(self, view: NodeView) -> Conditions | None:
        limits = self.runners.get(BATCH_LIMITS.name)
        if not (limits and limits.support) or limits.support.level == "unavailable":
            return None
        return find_conditions(view, (w for runner in self.runners.values() for w in runner.wants))

    def _to_check(self, plan: Plan) -> set[Target]:
        """A costly knob is spared once it has been written, or has needed nothing for a while."""
        claims, entries = self.claims.by_target, self.journal.entries
        self._ages = {t: self._ages.get(t, 0) + 1 for t in claims if t.knob.costly}
        spared = (
            target
            for target, age in self._ages.items()
            if (entries[target].written if target in entries else age > YOUNG_PASSES)
        )
        due = {*claims, *entries}.difference(() if plan.rescan else spared)
        return due.union(self.writer.faults, self.writer.unjournalled)

    def _may_touch(self, target: Target) -> bool:
        entry = self.journal.entries.get(target)
        if entry is None or target in self.claims.by_target:
            return True
        runner, pods = self.runners.get(entry.feature), self.pods
        return may_undo(
            transient=entry.transient,
            owner="off" if runner is None else "decided" if runner.decision else "undecided",
            pods="known" if pods else "unreachable" if self.source_error else "awaited",
            workload_is_seen=not (
                self.inventory.blocker or (pods and entry.workload in pods.rejected)
            ),
            config_is_chosen=self._config_is_chosen,
        )

    # Report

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
        runner, faults = self.runners.get(BATCH_LIMITS.name), self.writer.faults.values()
        failed = (
            f.message for f in faults if f.feature == BATCH_LIMITS.name and not f.of_the_value
        )
        unreached = MIXED_DRIVERS if self.effects.mixed_drivers else None
        return self._obstacle or unreached or (runner and runner.crash) or next(failed, None)

    def _account(self, now_s: float, changes: list[Change]) -> None:
        if self.pods is not None:
            publisher = self.actions.publisher
            seen = Seen(
                workloads=self.inventory.workloads,
                pods=self.pods,
                harm=self.harm.latest,
                offered=publisher.offered(now_s) if publisher else {},
                changes=() if self.dry_run else changes,
                losses=self.actions.evictions.take_losses(),
            )
            self.accounts.follow(now_s, seen)

    def hand_over(self, now_s: float) -> None:
        """After `finish`, which may have ended an eviction."""
        self._account(now_s, [])
        self.accounts.hand_over(now_s)

    def _report(self, changes: list[Change]) -> None:
        self.reporter.changes(changes, self.inventory.workloads)
        self.reporter.problems("engine", self._problems())

    def _problems(self) -> Iterator[tuple[str, Problem]]:
        texts = (
            ("workloads", self.source_error),
            ("workloads", self._watcher.error),
            ("journal", self.journal.damage),
            ("journal", self.writer.journal_error),
            ("harm", self.harm.error),
            ("accounts", self.accounts.error),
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
        yield from self.effects.problems()
        yield from self.actions.problems()
        owners = {w.key: w for w in self.inventory.workloads} if self.writer.faults else {}
        for fault in self.writer.faults.values():
            event = "CannotUndo" if fault.permanent else "WriteFailed"
            yield fault.feature, Problem(fault.message, owners.get(fault.workload), event)
