"""Which gang each pod is in. It follows from the pod and from the object that the pod refers to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kube.selectors import matches
from scheduler.core.cluster.class_quotas import ClassQuotas
from scheduler.core.cluster.store import Store
from scheduler.core.cluster.successes import PodGroups, Success, has_succeeded
from scheduler.core.model.amounts import add, count
from scheduler.core.model.bind_terms import BindTerms, terms_of
from scheduler.core.model.gangs import (
    Gang,
    LeaderWorkerSet,
    NetworkTopology,
    PriorityClass,
    SubGroupKey,
    Workload,
)
from scheduler.core.model.grouping import drop, grouped, in_turns
from scheduler.core.model.objects import TASK, Cause, Pod, Quota, Replica, changed, replicated
from scheduler.core.model.texts import LONGEST_NAME, legible

GROUP_NAME = "scheduling.k8s.io/group-name"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
LWS = "leaderworkerset.sigs.k8s.io/"
WORKLOADS = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")
NAMED_SOURCES = ("PodGroup", "LeaderWorkerSet")  # A pod names these, and is owned by the others.
_MODE, _TIER = "network-topology-mode", "network-topology-highest-tier"
_HIGHEST_USER_PRIORITY = 1_000_000_000
_NO_OWNER = Workload("")

Source = tuple[str, str]  # A kind and a key.


class Membership:
    def __init__(self) -> None:
        self.of: dict[str, Gang] = {}  # By pod.
        self.members: dict[str, dict[str, Gang]] = {}  # The same, by gang. Finished pods too.
        self.sub_group: dict[str, SubGroupKey] = {}  # By pod.
        # Those with minResources whose pods hold nodes. By namespace, gang and pod.
        self.started: dict[str, dict[str, dict[str, Gang]]] = {}
        self.pod_groups = PodGroups()
        self.leader_worker_sets = Store(LeaderWorkerSet)
        self.priority_classes = Store(PriorityClass)
        self.workloads = {kind: Store(Workload) for kind in WORKLOADS}
        self._class_quotas = ClassQuotas()
        self._sources: dict[str, Source] = {}  # By pod.
        self._referring: dict[Source, dict[str, Pod]] = {}  # As they were before `join`.
        self._replicas: dict[str, Replica] = {}  # Those for which that holds only their model.
        self._succeeded: dict[str, dict[str, Pod]] = {}  # Those that still exist, by gang.

    def join(self, pod: Pod) -> Pod:
        """The pod with its gang's queue and priority, or with those that it was bound with."""
        source = self._sources[pod.key] = source_of(pod)
        self._referring.setdefault(source, {})[pod.key] = pod
        pod, gang = self.resolve(pod)
        if gang is None:
            return pod
        self.of[pod.key] = gang
        self.members.setdefault(gang.key, {})[pod.key] = gang
        if gang.min_resources and pod.node and not pod.finished:
            self.started.setdefault(pod.namespace, {}).setdefault(gang.key, {})[pod.key] = gang
        if sub_group := _sub_group(gang, pod):
            self.sub_group[pod.key] = sub_group
        if has_succeeded(pod):
            self._succeeded.setdefault(gang.key, {})[pod.key] = pod
        self.pod_groups.observe(gang.key, pod)
        return pod

    def join_replicas(self, model: Pod, replicas: Mapping[str, Replica]) -> None:
        """By key, for a pod that has joined no gang. Their source may yet make them members."""
        if (source := self._sources[model.key])[0] != "Pod":
            self._sources.update(dict.fromkeys(replicas, source))
            self._referring[source].update(dict.fromkeys(replicas, model))
            self._replicas.update(replicas)

    def resolve(self, pod: Pod) -> tuple[Pod, Gang | None]:
        """What `join` would make of the pod, and its gang."""
        if terms := terms_of(pod):
            pod = _on_its_terms(pod, terms)
            return pod, self._gang(pod, source_of(pod))
        if (gang := self._gang(pod, source_of(pod))) is None:
            return pod, None
        if ranked := self.priority_classes.get(gang.priority_class):
            priority = min(ranked.value, max(pod.priority, _HIGHEST_USER_PRIORITY))
            name = gang.priority_class
            if priority > pod.priority and self._class_quotas.rations(name, pod.namespace):
                note = f"a ResourceQuota rations PriorityClass {name}, so the pods must name it too"
                priority, gang = pod.priority, replace(gang, notes=(*gang.notes, note))
            pod = changed(
                pod, priority=priority, may_preempt=pod.may_preempt and ranked.may_preempt
            )
        # A gang may have the name of one of its pods, and a job of one pod goes by that name.
        job = f"{gang.key}/" if gang.one_job else ""
        return changed(pod, queue=gang.queue or pod.queue, group=job), gang

    def leave(self, key: str) -> None:
        if source := self._sources.pop(key, None):
            drop(self._referring, source, key)
        self.sub_group.pop(key, None)
        self._replicas.pop(key, None)
        if gang := self.of.pop(key, None):
            drop(self.members, gang.key, key)
            if key in self._succeeded.get(gang.key, ()):
                drop(self._succeeded, gang.key, key)
            started = self.started.get(namespace := key.partition("/")[0], {})
            if key in started.get(gang.key, ()):
                drop(started, gang.key, key)
                if not started:
                    del self.started[namespace]

    def as_bound(self, pods: Sequence[Pod]) -> Gang | None:
        """The gang of a job's running pods, with no higher minimums than it was bound with.

        None if there is none, or if the job can only go whole.
        """
        gang, bound = self.of.get(pods[0].key), {terms_of(pod) for pod in pods}
        terms = [each for each in bound if each]
        if gang is None or len(terms) < len(bound):
            return None if is_indivisible(pods[0]) else gang
        if all(each.indivisible for each in terms):
            return None
        least = max(each.min_member for each in terms)
        tasks = dict(sorted((each.task, each.min_task_member) for each in terms))
        if not gang.problem:
            least = min(least, gang.min_member)
            tasks = {task: min(n, gang.min_task_member.get(task, 0)) for task, n in tasks.items()}
        return replace(gang, min_member=least, min_task_member=tasks)

    def succeeded(self, gang_key: str) -> Counter[str]:
        """How many members of each task have succeeded, deleted ones too."""
        present = Counter(pod.task for pod in self._succeeded.get(gang_key, {}).values())
        gang = next(iter(self.members.get(gang_key, {}).values()), None)
        if gang and gang.source[0] == "Job":
            job = self.workloads["Job"].get(gang.source[1], _NO_OWNER)
            deleted = job.succeeded - present.total() if gang.min_member > 1 else 0
            return present + Counter({"": max(deleted, 0)})
        if (group := self.pod_groups.get(gang_key)) and group.succeeded is not None:
            return present | Counter(group.succeeded)
        if gone := list(self._deleted(gang_key)):
            # A PodGroup can outlive its job, and the next job gets no credit for that one's pods.
            pods = self._referring.get(("PodGroup", gang_key), {}).values()
            owners = {pod.owner for pod in pods}
            present.update(each.task for each in gone if each.owner in owners)
        return present

    def deleted_successes(self) -> Iterator[Success]:
        """What no object shows, and a group that is under way may still need.

        Namespaces take turns, since only the first are saved.
        """
        groups = self.pod_groups.with_successes()
        keys = (key for key, group in groups if group.status.phase != "Completed")
        lines = grouped((key.partition("/")[0], key) for key in keys).values()
        return in_turns((each for key in line for each in self._deleted(key)) for line in lines)

    def _deleted(self, gang_key: str) -> Iterator[Success]:
        present = self._succeeded.get(gang_key, ())
        return (each for each in self.pod_groups.successes(gang_key) if each.pod not in present)

    def affected(self, kind: str, key: str) -> list[Pod]:
        """The pods that must join afresh now that this object has changed."""
        if kind != "PriorityClass":
            return list(map(self._as_read, self._referring.get((kind, key), ())))
        named = (pod for pod, gang in self.of.items() if gang.priority_class == key)
        return list(map(self._as_read, named))

    def put_quota(self, key: str, old: Quota | None, new: Quota | None) -> list[Pod]:
        """Returns the pods that must join afresh."""
        if not self._class_quotas.replace(key, old, new):
            return []
        named = (pod for pod, gang in self.of.items() if gang.priority_class)
        return list(map(self._as_read, named))

    def _as_read(self, key: str) -> Pod:
        pod = self._referring[self._sources[key]][key]
        return replicated(pod, [self._replicas[key]])[0] if key in self._replicas else pod

    def _gang(self, pod: Pod, source: Source) -> Gang | None:
        kind, name = source
        if kind == "PodGroup":
            gang = self.declared(name)
            # Its controller asks for the whole replica, yet makes no worker until the leader is
            # bound, since they must follow it.
            if pod.annotations.get(f"{LWS}exclusive-topology") and not _is_worker(pod):
                gang = replace(gang, min_member=1, min_task_member={}, sub_group_policies=())
        elif kind == "LeaderWorkerSet":
            gang = _replica(pod, source, self.leader_worker_sets.get(name))
        else:
            found = self.workloads[kind].get(name) if kind in WORKLOADS else None
            owner = found if found and found.uid == pod.owner else _NO_OWNER
            least, notes = owner.min_member, owner.notes
            if owner.min_member == 1 and not (notes or pod.annotations):
                return None
            if MIN_MEMBER in pod.annotations and least == 1:
                notes += (f"annotation {MIN_MEMBER} counts on the workload, not on its pods",)
            if least == 1 and not notes and not any(_asked(pod, key) for key in (_MODE, _TIER)):
                return None
            key = f"{pod.namespace}/podgroup-{legible(pod.owner or pod.uid, LONGEST_NAME)}"
            gang = Gang(key, source, least, one_job=least > 1, notes=notes)
        return gang if gang.network_topology or gang.problem else _with_annotations(gang, pod)

    def declared(self, key: str) -> Gang:
        """The gang of this PodGroup."""
        if not (found := self.pod_groups.get(key)):
            remedy = f"create it, or make the pod without the annotation {GROUP_NAME}"
            cause = Cause("PodGroupNotFound", f"there is no PodGroup {key}", remedy)
            return Gang(key, ("PodGroup", key), problem=cause)
        gang = found.spec
        if gang.priority_class and gang.priority_class not in self.priority_classes:
            message = f"PodGroup {gang.key}: there is no PriorityClass {gang.priority_class}"
            return replace(gang, problem=Cause("InvalidPodGroup", message, "create the class"))
        return gang


def source_of(pod: Pod) -> Source:
    if terms := terms_of(pod):
        kind = terms.source_kind or terms.owner_kind
        if kind in (NAMED_SOURCES if terms.source_kind else WORKLOADS):
            return kind, f"{pod.namespace}/{terms.source_name or terms.owner_name}"
        return "Pod", pod.key
    if name := pod.annotations.get(GROUP_NAME, "").strip():
        return "PodGroup", f"{pod.namespace}/{legible(name, LONGEST_NAME)}"
    if (name := pod.labels.get(f"{LWS}name", "")) and f"{LWS}group-index" in pod.labels:
        return "LeaderWorkerSet", f"{pod.namespace}/{name}"
    if pod.owner_kind in WORKLOADS:
        return pod.owner_kind, f"{pod.namespace}/{pod.owner_name}"
    return "Pod", pod.key


def is_indivisible(pod: Pod) -> bool:
    """A LeaderWorkerSet restarts the whole replica when it loses a pod."""
    return f"{LWS}name" in pod.labels


def _is_worker(pod: Pod) -> bool:
    return pod.labels.get(f"{LWS}worker-index", "0") != "0"


def _on_its_terms(pod: Pod, terms: BindTerms) -> Pod:
    return changed(
        pod,
        queue=terms.queue,
        priority=min(terms.priority, max(pod.priority, _HIGHEST_USER_PRIORITY)),
        preemptable=terms.preemptable,
        borrows=terms.borrows,
        owner=terms.owner,
        owner_kind=terms.owner_kind,
        owner_name=terms.owner_name,
        group=terms.job and f"{pod.namespace}/{terms.job}/",
        annotations=(
            pod.annotations if pod.task == terms.task else {**pod.annotations, TASK: terms.task}
        ),
    )


def _sub_group(gang: Gang, pod: Pod) -> SubGroupKey | None:
    for policy in gang.sub_group_policies:
        if matches(policy.selector, pod.labels) and all(key in pod.labels for key in policy.labels):
            return policy, tuple(pod.labels[key] for key in policy.labels)
    return None


def _replica(pod: Pod, source: Source, found: LeaderWorkerSet | None) -> Gang:
    labels = (f"{LWS}group-index", f"{LWS}template-revision-hash")
    key = "-".join(filter(None, (source[1], *map(pod.labels.get, labels))))
    if pod.group and terms_of(pod):
        key = pod.group.removesuffix("/")
    if not (size := count(text := pod.annotations.get(f"{LWS}size", "1"))):
        message = f"annotation {LWS}size: {text[:40]!r} is not a whole number from 1"
        return Gang(key, source, problem=Cause("InvalidPodGroup", message, "correct it"))
    if found is None:
        return Gang(key, source, size)
    resources = dict(found.leader)
    add(resources, found.worker, size - 1)
    # Its workers start together, or two replicas could each get some and block the other.
    least = 1 if found.leader_first and not _is_worker(pod) else size
    return Gang(key, source, least, min_resources=resources, queue=found.queue)


def _asked(pod: Pod, name: str) -> set[str]:
    """The values under both spellings."""
    keys = (f"volcano.sh/{name}", f"topology.volcano.sh/{name}")
    return {pod.annotations[key].strip().lower() for key in keys if key in pod.annotations}


def _with_annotations(gang: Gang, pod: Pod) -> Gang:
    modes, tiers = _asked(pod, _MODE), _asked(pod, _TIER)
    if not (modes or tiers):
        return gang
    if len(modes) > 1 or len(tiers) > 1:
        name = _MODE if len(modes) > 1 else _TIER
        return _refused(
            gang, f"annotations volcano.sh/{name} and topology.volcano.sh/{name} differ"
        )
    mode, notes = min(modes, default="hard"), gang.notes
    if mode == "soft":
        return replace(gang, network_topology=NetworkTopology())
    if mode != "hard":
        notes += (f"annotation {_MODE}: {mode[:40]!r} is neither hard nor soft; taken as hard",)
    if not tiers:
        notes += (f"without the annotation volcano.sh/{_TIER}, hard mode sets no limit",)
        return replace(gang, network_topology=NetworkTopology(), notes=notes)
    if (tier := count(min(tiers))) is None:
        return _refused(gang, f"annotation {_TIER}: {min(tiers)[:40]!r} is not a whole number")
    return replace(gang, network_topology=NetworkTopology(tier), notes=notes)


def _refused(gang: Gang, message: str) -> Gang:
    return replace(gang, problem=Cause("InvalidTopology", message, "correct the pod template"))
