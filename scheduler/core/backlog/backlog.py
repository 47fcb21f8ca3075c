"""The waiting pods in cohorts, refiled one change at a time."""

import bisect
import math
from array import array
from collections.abc import Collection, Hashable, Iterable, Mapping

import numpy as np

from scheduler.core.backlog.cohort import Age, Cohort, Likeness, gang_demand, lone_demand
from scheduler.core.backlog.kinds import Kinds
from scheduler.core.backlog.sleep import Sleep
from scheduler.core.backlog.slots import Slots
from scheduler.core.cluster.changes import SETTINGS, Changes
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.history import Displaced, History
from scheduler.core.gangs.readiness import goes_pod_by_pod
from scheduler.core.gangs.state import GangState, gang_state
from scheduler.core.model.columns import Column, Mask, Scores
from scheduler.core.model.lots import lot_of
from scheduler.core.model.objects import Pod, changed
from scheduler.core.order.priority import FairShare
from scheduler.core.preemption.requeue import eligible_at

NEVER_JUDGED = -1.0  # Only a cohort with a new or changed pod got its verdicts before this time.


class Columns(Slots):
    """By cohort."""

    def __init__(self) -> None:
        super().__init__()
        self.kind: Column = np.zeros(0, np.int64)
        self.size: Column = np.zeros(0, np.int64)  # How many pods it has.
        self.since: Scores = np.zeros(0)  # When its head began to earn priority by age.
        self.nominated: Mask = np.zeros(0, np.bool_)
        self.partial: Mask = np.zeros(0, np.bool_)  # A gang that holds nodes, and is short.
        self.watchful: Mask = np.zeros(0, np.bool_)  # No cycle may pass over it.
        self.irregular: Mask = np.zeros(0, np.bool_)  # Its kind does not show what it can do.
        self.lot: Column = np.zeros(0, np.int64)
        self.judged_at: Scores = np.zeros(0)  # When it last got verdicts.
        # By those verdicts: whether it lacks a node, and whether it is in the line.
        self.no_room: Mask = np.zeros(0, np.bool_)
        self.in_line: Mask = np.zeros(0, np.bool_)


class Backlog:
    """What it holds between cycles spares work, and changes no decision."""

    def __init__(self, cluster: Cluster, only: Collection[str] | None = None) -> None:
        """With `only`, it holds no other pod, and does not follow the cluster's changes."""
        self.cluster = cluster
        self.fair_share = FairShare()
        self.displaced: Mapping[str, Displaced] = {}  # By the replacement's UID.
        self.lenders: dict[str, Pod] = {}  # Waiting pods with borrowers, by `Pod.lender`.
        self._only = only
        self._likeness = Likeness()
        self._changes = cluster.follow() if only is None else Changes()
        self._changes.topics.add(SETTINGS)
        self._empty([])

    def _empty(self, resources: list[str]) -> None:
        self.kinds, self.columns = Kinds(resources), Columns()
        self.cohorts: dict[int, Cohort] = {}  # By slot.
        self.by_tenant: dict[tuple[str, str], dict[int, Cohort]] = {}  # By queue and user.
        self.submitted: dict[tuple[str, str], list[Age]] = {}  # By user and QOS, if that limits it.
        self.sleep = Sleep(self.cluster, self._changes, self.kinds)
        self._by_key: dict[Hashable, Cohort] = {}
        self._filed: dict[str, tuple[Cohort, Pod]] = {}  # By pod.
        self._marks: dict[str, Hashable] = {}  # What gives a pod a cohort of its own.
        self._gangs: dict[str, GangState] = {}  # Those that are one cohort.
        self._heads: list[Age] = []
        self._slots = array("q")  # In the order of their heads.

    def cohort_of(self, key: str) -> Cohort:
        return self._filed[key][0]

    def oldest_first(self) -> Column:
        return np.array(self._slots, np.int64)

    def has_due(self, before: float) -> bool:
        """As of the last cycle."""
        return bool((self.columns.taken & (self.columns.judged_at < before)).any())

    def due(self, most: int, before: float) -> Mask:
        """The cohorts with the oldest verdicts, of those that got them before this time."""
        judged_at = self.columns.judged_at
        due = self.columns.taken & (judged_at < before)
        if len(slots := np.flatnonzero(due)) > most:
            due[slots[np.argpartition(judged_at[slots], most)[most:]]] = False
        return due

    def unmet(self, resources: Iterable[str]) -> dict[str, int]:
        """What the pods ask for that are in the line and lack a node, by their last verdicts."""
        columns, kinds = self.columns, self.kinds
        slots = np.flatnonzero(columns.taken & columns.no_room & columns.in_line)
        numbers = columns.kind[slots]
        times = np.where(kinds.lone[numbers], columns.size[slots], 1)
        totals = dict(zip(kinds.resources, kinds.whole[:, numbers] @ times, strict=True))
        return {name: int(totals.get(name, 0)) for name in resources}

    def catch_up(self, history: History, now: float) -> None:
        """Call it before a cycle."""
        cluster, changes = self.cluster, self._changes
        if SETTINGS in changes.topics or cluster.table.resources != self.kinds.resources:
            self._empty(cluster.table.resources)
            changes.pods.update(cluster.waiting if self._only is None else self._only)
            changes.gangs.update(self._gangs_of(changes.pods))
        remarked = self._mark(history, now)
        keys, gangs = changes.pods | remarked, changes.gangs | self._gangs_of(remarked)
        for gang in gangs:
            keys.update(self._review(gang))
        touched = {self._by_key[gang] for gang in gangs if gang in self._by_key}
        known = {key: self._filed[key] for key in keys if key in self._filed}
        touched.update(map(self._unfile, known))
        for cohort in (each for each in touched if not each.members):
            self.sleep.wake(cohort)  # Nothing has kept track of its selectors meanwhile.
        pods = (cluster.waiting[key] for key in keys if self._is_mine(key))
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.key)):
            touched.add(cohort := self._file(pod))
            before, old = known.get(pod.key, (None, pod))
            if before is not cohort or changed(old, shown=pod.shown) != pod:
                self._outdate(cohort)
        for cohort in touched:
            self._leave_line(cohort)
        for cohort in sorted(touched, key=lambda cohort: cohort.members[:1]):
            self._describe(cohort)
        self.sleep.catch_up(self.columns.kind, now)
        changes.clear()

    def _is_mine(self, key: str) -> bool:
        return key in self.cluster.waiting and (self._only is None or key in self._only)

    def _gangs_of(self, keys: Iterable[str]) -> set[str]:
        of = self.cluster.gangs.of
        return {of[key].key for key in keys if key in of}

    def _mark(self, history: History, now: float) -> set[str]:
        """Single out replacements and lenders. Returns the pods for which that has changed."""
        cluster = self.cluster
        self.displaced = {each.replacement: each for each in history.matched(cluster, now)}
        owners = {record.owner for record in self.displaced.values()}
        pods = (pod for each in owners for pod in cluster.waiting_by_owner.get(each, {}).values())
        marks: dict[str, Hashable] = {
            pod.key: self.displaced[pod.uid] for pod in pods if pod.uid in self.displaced
        }
        self.lenders = {}
        for lender in cluster.borrowers:
            key = lender.partition(":")[0]
            if self._is_mine(key) and cluster.waiting[key].lender == lender:
                self.lenders[lender], marks[key] = cluster.waiting[key], (marks.get(key), lender)
        before, self._marks = self._marks, marks
        return {key for key, _ in before.items() ^ marks.items()}

    def _review(self, gang: str) -> list[str]:
        """Whether it is one cohort. Returns its waiting pods if that has changed."""
        cluster, was_one = self.cluster, self._gangs.pop(gang, None) is not None
        waiting = cluster.gangs.members.get(gang, {}).keys() & cluster.waiting.keys()
        if not (keys := list(filter(self._is_mine, waiting))):
            return []
        state = gang_state(cluster, gang)
        if not goes_pod_by_pod(state, [cluster.waiting[key] for key in keys]):
            self._gangs[gang] = state
        return keys if was_one != (gang in self._gangs) else []

    def _unfile(self, key: str) -> Cohort:
        cohort, pod = self._filed.pop(key)
        _remove(cohort.members, age := (pod.created, key))
        if (submitter := (pod.user, pod.qos)) in self.submitted:
            _remove(self.submitted[submitter], age)
            if not self.submitted[submitter]:
                del self.submitted[submitter]
        return cohort

    def _file(self, pod: Pod) -> Cohort:
        found = self.cluster.gangs.of.get(pod.key)
        gang = found.key if found and found.key in self._gangs else ""
        alone = pod.key in self._marks or pod.nominated
        key = gang or (self._likeness.of(pod), alone and (pod.key, self._marks.get(pod.key)))
        if (cohort := self._by_key.get(key)) is None:
            cohort = self._by_key[key] = Cohort(self.columns.take(), key, gang)
            self.cohorts[cohort.slot] = cohort
            self.sleep.add(cohort, len(self.columns.taken))
        bisect.insort(cohort.members, age := (pod.created, pod.key))
        if self.cluster.settings.qos_by_name[pod.qos].max_submit_per_user is not None:
            bisect.insort(self.submitted.setdefault((pod.user, pod.qos), []), age)
        self._filed[pod.key] = cohort, pod
        return cohort

    def _outdate(self, cohort: Cohort) -> None:
        """Until it is judged, it counts against the limits on what autoscalers are told."""
        self.columns.judged_at[cohort.slot] = -math.inf
        self.columns.no_room[cohort.slot] = self.columns.in_line[cohort.slot] = True

    def _leave_line(self, cohort: Cohort) -> None:
        if cohort.head and cohort.demand:
            del self._slots[_remove(self._heads, cohort.head)]
            tenant = cohort.demand.sample.first.queue, cohort.demand.sample.first.user
            del self.by_tenant[tenant][cohort.slot]
            if not self.by_tenant[tenant]:
                del self.by_tenant[tenant]

    def _describe(self, cohort: Cohort) -> None:
        before, slot = cohort.demand, cohort.slot
        if cohort.gang:
            self.sleep.wake(cohort)
        if cohort.members:
            self._join_line(cohort)
        else:
            del self._by_key[cohort.key], self.cohorts[slot]
            self.columns.give_back(slot)
        if before:
            self.kinds.remove(before)

    def _join_line(self, cohort: Cohort) -> None:
        cluster, columns, slot = self.cluster, self.columns, cohort.slot
        members = cohort.members if cohort.gang else cohort.members[:1]
        pods = [cluster.waiting[key] for _, key in members]
        state = self._gangs[cohort.gang] if cohort.gang else None
        if state:
            demand = gang_demand(state, pods)
        else:
            demand = lone_demand(pods[0], displaced=pods[0].uid in self.displaced)
        if cohort.demand and cohort.demand.sample.gang != demand.sample.gang:
            self._outdate(cohort)
        first = demand.sample.first
        cohort.demand, cohort.kind = demand, self.kinds.add(demand)
        cohort.head = first.created, first.key
        place = bisect.bisect_left(self._heads, cohort.head)
        self._heads.insert(place, cohort.head)
        self._slots.insert(place, slot)
        self.by_tenant.setdefault((first.queue, first.user), {})[slot] = cohort
        columns.kind[slot], columns.size[slot] = cohort.kind, len(cohort.members)
        columns.since[slot] = eligible_at(cluster, first, self.displaced.get(first.uid))
        columns.nominated[slot] = nominated = any(pod.nominated for pod in pods)
        columns.partial[slot] = partial = bool(state and state.short and state.holding)
        lends = any(pod.lender in self.lenders for pod in pods)
        columns.watchful[slot] = nominated or partial or lends
        columns.irregular[slot], columns.lot[slot] = not demand.regular, lot_of(first.key)


def _remove(ages: list[Age], age: Age) -> int:
    """Returns where it was."""
    del ages[place := bisect.bisect_left(ages, age)]
    return place
