"""Make a journal for an agent, or for `restore`, that has found none or a damaged one."""

import time
from collections.abc import Iterable, Mapping

import structlog

from agent.config.load import Loaded
from agent.engine.plan import Plan
from agent.engine.runner import Runner, run_policies
from agent.kernel.node import Node
from agent.observe import leftovers
from agent.observe.inventory import Inventory
from agent.observe.readings import PassReadings
from agent.write.claims import Claim, merge
from agent.write.journal import Entry, Journal
from cgroupfs.knobs import Target
from cgroupfs.spelling import LOST, Value
from cgroupfs.watch import Watcher
from kube.pods import PodSet
from policies.api.actions import Context
from policies.api.view import NodeView
from policies.api.workload import Workload

log = structlog.get_logger()

FEATURE = "journal"


class Rebuild:
    """From specs before the policies decide, since they go by the originals; then from claims."""

    def __init__(self, node: Node, journal: Journal, readings: PassReadings) -> None:
        self._node, self._journal, self._readings = node, journal, readings
        self._found: set[Target] = set()

    def from_specs(
        self, view: NodeView, unknown_pods: Iterable[Workload], *, batch_limits: bool
    ) -> None:
        """`batch_limits`: take those over too. Unless a feature claims them, they are lifted."""
        self.of_unknown(view, unknown_pods)
        for workload in view.workloads:
            spec = workload if batch_limits else leftovers.within_batch_limits(view, workload)
            for target, original in leftovers.of_workload(view, spec):
                self.adopt(target, original, workload.key)
        for target, original in leftovers.of_parents(view):
            self.adopt(target, original)
        if self._agent_was_here:
            for target, original in leftovers.if_an_agent_was_here(view):
                self.adopt(target, original)

    def of_unknown(self, view: NodeView, pods: Iterable[Workload]) -> None:
        for pod in pods:
            for target, original in leftovers.of_unknown_pod(view, pod):
                self.adopt(target, original)

    def from_claims(self, claims: Mapping[Target, Claim]) -> None:
        for target, claim in claims.items():
            if target.knob in leftovers.UNTOUCHED:
                self._adopt_claim(claim, leftovers.UNTOUCHED[target.knob])
        for target, claim in claims.items() if self._agent_was_here else ():
            if target.knob in leftovers.UNTOUCHED_NODE:
                self._adopt_claim(claim, leftovers.UNTOUCHED_NODE[target.knob])
            elif target.knob in leftovers.ENDS_WITH_ITS_UNIT:
                continue
            elif claim.want.workload and claim.want.workload.kind != "pod":
                self._adopt_claim(claim, LOST)
        for target in self._found & claims.keys():
            entry, claim = self._journal.entries[target], claims[target]
            entry.feature, entry.workload = claim.feature, claim.workload
            entry.transient = claim.want.transient
        self._journal.note_rebuilt()
        if self._found:
            log.warning("journal_rebuilt", values=len(self._found))

    def adopt(self, target: Target, original: Value, workload: str = "") -> None:
        """Unless the knob holds that original."""
        readings, driver = self._readings, self._node.driver(target.knob.driver)
        found = readings.value(target) if readings.has(target) else None
        if found is None or target in self._journal.entries:
            return
        original = original if original == LOST else driver.settle(target, original)
        if found != original and (identity := readings.knobs.identity(target)) is not None:
            entry = Entry(identity=identity, original=original, feature=FEATURE, workload=workload)
            entry.ours, entry.transient = (found,), True  # Unless a claim says otherwise.
            self._journal.note(target, entry)
            self._found.add(target)

    @property
    def _agent_was_here(self) -> bool:
        return bool(self._found or self._journal.damage)

    def _adopt_claim(self, claim: Claim, original: Value) -> None:
        """If the knob holds just what is wanted."""
        target = claim.want.target
        found, driver = self._readings.value(target), self._node.driver(target.knob.driver)
        if found is not None and found == driver.settle(target, claim.want.value):
            self.adopt(target, original, claim.workload)


def rebuild_once(
    loaded: Loaded, node: Node, journal: Journal, pods: PodSet | None, node_name: str
) -> bool:
    """With no engine. Returns whether the node's pods were all there was to know."""
    inventory, now_s = Inventory(node, Watcher(live=False)), time.monotonic()
    inventory.refresh(loaded.config, pods or PodSet((), {}), (), now_s)
    readings = PassReadings(node, journal.entries)
    runners = [Runner(each, loaded.config.section(each.section)) for each in loaded.features]
    view = NodeView(
        now_s=now_s,
        workloads=inventory.workloads,
        readings=readings,
        node_name=node_name,
        features={runner.name: runner.settings for runner in runners},
        cgroup_versions=node.cgroup_versions,
        context=Context(time_s=time.time(), best_effort=inventory.best_effort),
    )
    rebuild, strangers = Rebuild(node, journal, readings), inventory.unknown_pods()
    if pods is None and inventory.kubelet_roots:
        rebuild.of_unknown(view, strangers)
        return False
    rebuild.from_specs(view, strangers, batch_limits=True)
    run_policies(runners, view, Plan().with_new_workloads())
    rebuild.from_claims(merge({runner.name: runner.wants for runner in runners}, readings))
    return True
