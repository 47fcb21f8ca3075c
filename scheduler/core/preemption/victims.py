"""Who may be made to leave for whom, and who is exempt until when."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kube.selectors import matches
from scheduler.core.model.grouping import grouped
from scheduler.core.model.objects import Budget, Cause, Pod
from scheduler.core.model.times import moment
from scheduler.core.queues.quota import Queues

SYSTEM_CRITICAL = 2_000_000_000
_STUCK_AFTER_S = 300  # A pod this far past its grace period is on a dead node, or held.


class Release(NamedTuple):
    """A job that could leave. The lower its rank, the sooner it is taken."""

    rank: tuple[float, ...]
    pods: tuple[Pod, ...]
    at: float  # When its room would be free.
    how: str  # "ends", "qos" or "reclaim".


Releases = Mapping[str, Sequence[Release]]  # By node, in order of rank. A job may recur.


class Victims:
    """Lasts for one cycle."""

    def __init__(self, queues: Queues, now: float) -> None:
        self._cluster = queues.cluster
        self._settings = queues.cluster.settings
        self._queues = queues
        self._now = now
        self._chosen: dict[str, Pod] = {}
        self._found: dict[Hashable, Releases] = {}
        self._budgets: dict[str, list[tuple[Budget, list[Pod]]]] = {}

    def choose(self, pod: Pod) -> None:
        self._chosen[pod.key] = pod

    def leaving(self) -> list[Pod]:
        """Pods that are on their way out, or will be after this cycle."""
        ending = self._cluster.terminating.values()
        return [*self._chosen.values(), *(pod for pod in ending if self.end(pod) < math.inf)]

    def grace_s(self, pod: Pod) -> float:
        grace_s = self._settings.qos_by_name[pod.qos].grace_time
        return pod.grace_s if grace_s is None else grace_s

    def mode(self, pod: Pod) -> str:
        """Nothing would bring back a pod that has no owner."""
        own = self._settings.qos_by_name[pod.qos].preempt_mode if pod.owner else "cancel"
        return self._settings.preemption.mode if own == "cluster" else own

    def eligible_at(self, pod: Pod) -> float:
        exempt_s = self._settings.exempt_s(pod.qos)
        return self._started(pod) + exempt_s if exempt_s else -math.inf

    def exemption(self, releases: Iterable[Release]) -> Cause | None:
        evicted = [pod for each in releases if each.how != "ends" for pod in each.pods]
        last = max(evicted, key=self.eligible_at, default=None)
        if last is None or (eligible_at := self.eligible_at(last)) <= self._now:
            return None
        message = f"it may preempt {last.key}, which is protected until {moment(eligible_at)}"
        remedy = f"wait, or shorten preemptExemptTime of the victim's QOS, {last.qos}"
        return Cause("PreemptExemptTime", message, remedy)

    def end(self, pod: Pod) -> float:
        """When it will be gone if left alone; infinite if nobody knows."""
        if pod.gone_by is not None:
            stuck = self._now > pod.gone_by + _STUCK_AFTER_S
            return math.inf if stuck else max(pod.gone_by, self._now)
        if pod.key in self._chosen:
            return self._now + self.grace_s(pod)
        if pod.time_limit_s is None:
            return math.inf
        return max(self._started(pod) + pod.time_limit_s, self._now)

    def now_for(self, pod: Pod) -> Releases:
        """The jobs that this pod could have evicted now, least important first."""
        key = ("now", pod.standing)
        if key not in self._found:
            self._found[key] = self._by_node(
                release
                for release, eligible_at in self._candidates(pod)
                if eligible_at <= self._now
            )
        return self._found[key]

    def evictable_for(self, pod: Pod) -> Iterator[Pod]:
        """The pods of those jobs. One may recur."""
        for releases in self.now_for(pod).values():
            yield from (each for release in releases for each in release.pods)

    def in_time_for(self, pod: Pod) -> Releases:
        """The jobs that will end, or that it could have evicted, soonest first."""
        key = ("in time", pod.standing)
        if key not in self._found:
            evictable = [
                release._replace(rank=(release.at, 1))
                for release, _ in self._candidates(pod)
                if release.at < max(map(self.end, release.pods))
            ]
            listed = {each.key for release in evictable for each in release.pods}
            ending = [
                Release((end, 0), (each,), end, "ends")
                for pods in self._cluster.on_node.values()
                for each in pods.values()
                if (each.time_limit_s is not None or each.gone_by or each.key in self._chosen)
                and each.key not in listed
                and (end := self.end(each)) < math.inf
            ]
            # An eviction may turn out not to be permitted, and then the job still ends.
            ending += [
                Release((end, 0), release.pods, end, "ends")
                for release in evictable
                if (end := max(map(self.end, release.pods))) < math.inf
            ]
            self._found[key] = self._by_node(evictable + ending)
        return self._found[key]

    def permitted(self, pod: Pod, release: Release) -> bool:
        """The rules that depend on who else is leaving."""
        if release.how == "ends":
            return True
        victim, queues = release.pods[0], self._queues
        if victim.queue != pod.queue and self._breaks_guarantee(pod, release):
            return False
        if release.how == "reclaim":
            mine, theirs = self._branches(pod.queue, victim.queue)
            # The claimant ends within its share, so nobody can take the room straight back.
            if queues.load(mine[-1], pod.requests) > 1 or queues.load(pod.queue, pod.requests) > 1:
                return False
            if any(queues.load(name) <= 1 for name in theirs):
                return False
        return self._within_budgets(release)

    def _candidates(self, pod: Pod) -> Iterator[tuple[Release, float]]:
        """Each with the time from which it may be evicted."""
        lenders = self._borrowing_from(pod)
        qos = self._settings.qos_by_name
        if not (pod.may_preempt and (qos[pod.qos].preempt or lenders)):
            return
        for members in self._cluster.running.values():
            pods = tuple(p for _, p in sorted(members.items()) if p.gone_by is None)
            if not pods or any(map(self._is_spared, pods)) or pods[0].job == pod.job:
                continue
            victim = pods[0]
            if self._outranks(pod, victim):
                how = "qos"
            elif victim.queue in lenders and not self._outranks(victim, pod):
                how = "reclaim"
            else:
                continue
            eligible_at = max(map(self.eligible_at, pods))
            rank = (qos[victim.qos].priority, victim.priority, len(pods), -self._started(victim))
            free_at = max(eligible_at, self._now) + max(map(self.grace_s, pods))
            yield Release(rank, pods, free_at, how), eligible_at

    def _is_spared(self, pod: Pod) -> bool:
        """A pod without a node has been placed in this very cycle."""
        critical = pod.priority >= SYSTEM_CRITICAL or pod.namespace == "kube-system"
        return critical or not pod.node or pod.key in self._cluster.spared

    def _outranks(self, pod: Pod, victim: Pod) -> bool:
        listed = victim.qos in self._settings.qos_by_name[pod.qos].preempt
        return listed and (victim.qos != pod.qos or victim.priority < pod.priority)

    def _borrowing_from(self, pod: Pod) -> set[str]:
        queues, specs = self._queues, self._queues.tree.specs
        if not self._settings.preemption.reclaim:
            return set()
        return {
            name
            for name in self._cluster.by_queue
            if name != pod.queue and name in specs
            if (theirs := self._branches(pod.queue, name)[1])
            and all(specs[each].reclaimable and queues.load(each) > 1 for each in theirs)
        }

    def _branches(self, one: str, other: str) -> tuple[list[str], list[str]]:
        """Each queue and its ancestors, up to but without the first that they share."""
        paths = self._queues.tree.paths
        left, right = paths[one], paths.get(other, ())
        return [q for q in left if q not in right], [q for q in right if q not in left]

    def _breaks_guarantee(self, pod: Pod, release: Release) -> bool:
        for name in self._branches(pod.queue, release.pods[0].queue)[1]:
            used = self._queues.used(name)
            for resource, amount in self._queues.bounds[name].guarantee.items():
                freed = sum(each.requests.get(resource, 0) for each in release.pods)
                if freed and resource in pod.requests and used.get(resource, 0) - freed < amount:
                    return True
        return False

    def _within_budgets(self, release: Release) -> bool:
        placed = self._cluster.placed
        going = {pod.key for pod in release.pods}
        for budget, covered in self._budgets_of(release.pods[0].namespace):
            if any(pod.key in going for pod in covered):
                gone = sum(pod.key in going or pod.key not in placed for pod in covered)
                if gone > budget.allowed:
                    return False
        return True

    def _budgets_of(self, namespace: str) -> list[tuple[Budget, list[Pod]]]:
        if namespace not in self._budgets:
            self._budgets[namespace] = [
                (budget, [pod for pod in self._cluster.pods.values() if _covers(budget, pod)])
                for budget in self._cluster.budgets.values()
                if budget.namespace == namespace
            ]
        return self._budgets[namespace]

    def _started(self, pod: Pod) -> float:
        return self._now if pod.started is None else pod.started

    def _by_node(self, releases: Iterable[Release]) -> Releases:
        ranked = sorted(releases, key=lambda each: (each.rank, each.pods[0].key))
        placed = self._cluster.placed
        return grouped((node, r) for r in ranked for node in {placed[pod.key] for pod in r.pods})


def _covers(budget: Budget, pod: Pod) -> bool:
    """Terminating pods have been taken off the budget's allowance already."""
    alive = bool(pod.node) and not pod.finished and pod.gone_by is None
    return alive and pod.namespace == budget.namespace and matches(budget.selector, pod.labels)
