"""Everything that a decision depends on, indexed, and kept up to date one change at a time."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from scheduler.core.cluster.changes import LAYOUT, SETTINGS, STORAGE, Changes
from scheduler.core.cluster.gang_membership import Membership
from scheduler.core.cluster.node_table import NodeTable
from scheduler.core.cluster.occupants import Occupants, file_pod
from scheduler.core.cluster.offer_index import OfferIndex
from scheduler.core.cluster.peers import PeerIndex
from scheduler.core.cluster.qos_and_requests import apply_settings
from scheduler.core.cluster.storage import Storage, claim_keys
from scheduler.core.cluster.store import Store
from scheduler.core.cluster.topology import Topology
from scheduler.core.model import objects
from scheduler.core.model.amounts import Amounts, tally
from scheduler.core.model.columns import Column
from scheduler.core.model.gangs import HyperNode, PodGroup
from scheduler.core.model.grouping import drop
from scheduler.core.model.objects import Node, Peers, Pod, Quota, Replica, replicated
from scheduler.core.model.offers import Offer
from scheduler.core.settings.queue_tree import QueueObject, QueueTree
from scheduler.core.settings.schema import Settings

T = TypeVar("T", Quota, objects.Budget)

_NOTHING: Amounts = {}


class Cluster:
    """Its state depends on the objects that it holds, never on the order in which they came."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.pods: dict[str, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.waiting: dict[str, Pod] = {}
        self.waiting_by_owner: dict[str, dict[str, Pod]] = {}
        self.waiting_by_claim: dict[str, dict[str, Pod]] = {}
        self.gangs = gangs = Membership()
        self.namespaces = Store(objects.Namespace)
        self.quotas = Store(Quota)
        self.storage = Storage()
        self.budgets = Store(objects.Budget)
        self.offers = Store(Offer)
        self.queues = Store(QueueObject)
        self.hypernodes = Store(HyperNode)
        self._stores: dict[str, Store[Any]] = {
            "Namespace": self.namespaces,
            "ResourceQuota": self.quotas,
            **self.storage.stores,
            "PodDisruptionBudget": self.budgets,
            "Lease": self.offers,
            "Queue": self.queues,
            "HyperNode": self.hypernodes,
            "PodGroup": gangs.pod_groups,
            "LeaderWorkerSet": gangs.leader_worker_sets,
            "PriorityClass": gangs.priority_classes,
            **gangs.workloads,
        }
        self.avoided: dict[str, str] = {}  # Why, by NODE or NODE/NAMESPACE: a kubelet's refusal.
        self.spared: set[str] = set()  # Pods whose eviction has just been refused.

        # Pods that hold room. A trial changes these, and not the pods themselves.
        self.placed: dict[str, str] = {}  # The node, by pod.
        self.on_node: dict[str, dict[str, Pod]] = {}
        self.used: dict[str, dict[str, int]] = {}  # By node.
        self.terminating: dict[str, Pod] = {}
        self.peers = PeerIndex(self.pods, self.placed, self.namespaces)
        self.ports: dict[tuple[int, str], dict[tuple[str, str], int]] = {}  # By node and address.
        self.claimed: dict[str, dict[str, int]] = {}  # By claim and node.
        self.by_namespace: dict[str, dict[str, int]] = {}
        # Of those, ours.
        self.running: dict[str, dict[str, Pod]] = {}  # By job.
        self.borrowers: dict[str, dict[str, Pod]] = {}  # In reserved room, by lender.
        self.lent: dict[tuple[str, str], dict[str, int]] = {}  # To them, by lender and queue.
        self.jobs: dict[tuple[str, str], dict[str, int]] = {}  # Pods, by user and QOS, and job.
        self.by_queue: dict[str, dict[str, int]] = {}
        self.by_user: dict[tuple[str, str], dict[str, int]] = {}  # By queue and user.
        self.by_drivers: dict[str, dict[str, int]] = {}  # By queue.

        self.quotas_in: dict[str, dict[str, Quota]] = {}  # By namespace and key.
        self.budgets_in: dict[str, dict[str, objects.Budget]] = {}  # Likewise.
        self.occupants = Occupants()
        self.offered = OfferIndex()
        self._foreign: dict[str, dict[str, int]] = {}
        self._table: NodeTable | None = None
        self._relabelled: set[str] = set()  # The nodes for whose sake the table must be made anew.
        self._tree: QueueTree | None = None
        self._topology: Topology | None = None
        self._pool: dict[str, int] | None = None
        self._followers: list[Changes] = []

    def follow(self) -> Changes:
        """From now on it collects the changes. Its owner clears it."""
        self._followers.append(changes := Changes())
        return changes

    def get(self, kind: str, key: str) -> object:
        """Any object but a pod or a node."""
        return self._stores[kind].get(key) if kind in self._stores else None

    def put(self, kind: str, key: str, value: object) -> None:
        """Add or replace an object; None removes it. Not during a trial."""
        if kind == "Pod":
            return self._put_pod(key, value if isinstance(value, Pod) else None)
        if kind == "Node":
            return self._put_node(key, value if isinstance(value, Node) else None)
        store = self._stores[kind]
        old = store.get(key)
        store.put(key, value)
        if kind in self.storage.stores:
            self._announce((STORAGE,))
        elif kind == "Lease":
            self._put_offer(key, old, self.offers.get(key))
        elif kind == "PodDisruptionBudget":
            _refile(self.budgets_in, key, old, self.budgets.get(key))
        elif kind == "ResourceQuota":
            _refile(self.quotas_in, key, old, self.quotas.get(key))
            for pod in self.gangs.put_quota(key, old, self.quotas.get(key)):
                self._put_pod(pod.key, pod)
        elif kind not in ("Queue", "Namespace", "HyperNode"):
            self._put_gang_source(kind, key, respecified=_spec(old) != _spec(value))
        elif _spec(old) != _spec(value):
            self._respecified(kind)
        return None

    def put_replicas(self, pod: Pod, replicas: Sequence[Replica]) -> None:
        """As `put` for the pod and for each of these, with the work that they share done once."""
        self._put_pod(pod.key, pod)
        if not replicas:
            return
        model = self.pods[pod.key]
        copies = {each.key: each for each in replicated(model, replicas)}
        are_new = len(copies) == len(replicas) and self.pods.keys().isdisjoint(copies)
        if self._followers or pod.key in self.gangs.of or not are_new:
            for each in replicated(pod, replicas):
                self._put_pod(each.key, each)
            return
        self.pods.update(copies)
        if model.ours:
            self.gangs.join_replicas(pod, dict(zip(copies, replicas, strict=True)))
        if not model.finished:
            self.peers.add_alike(model, copies)
        if pod.key in self.placed:
            self._total(model, len(copies))
            homes = [(each, each.node or self.placed[pod.key]) for each in copies.values()]
            for each, node in homes:
                self._place(each, node, 1)
            self.occupants.account(homes, 1)
        elif pod.key in self.waiting:
            for each in copies.values():
                self._line_up(each, 1)
                self.peers.replace_waiting(None, each)

    def _respecified(self, kind: str) -> None:
        if kind == "Queue":
            self._tree = None
        elif kind == "Namespace":
            self.peers.recount()
        else:
            self._topology = None
        self._announce((LAYOUT if kind == "HyperNode" else kind,))

    def reconfigure(self, settings: Settings) -> None:
        """Each pod must then be put again, as it was read. Not during a trial."""
        self.settings = settings
        self._table = self._tree = self._topology = self._pool = None
        self._announce((SETTINGS,))

    @property
    def topology(self) -> Topology:
        if self._topology is None or self._topology.table is not self.table:
            sources = self.settings.network_topology_discovery
            self._topology = Topology(self.table, self.hypernodes, sources)
        return self._topology

    @property
    def table(self) -> NodeTable:
        if self._table is None or self._relabelled:
            old = self._table
            self._table = NodeTable(self.nodes.values(), self.settings.spare_pod_slots_percent)
            names = {*self._relabelled, *(self._table.take_over(old) if old else self.nodes)}
            self._relabelled, self._pool = set(), None
            for name in names:
                self._fill_row(name)
        return self._table

    @property
    def tree(self) -> QueueTree:
        if self._tree is None:
            self._tree = QueueTree(self.settings, self.queues)
        return self._tree

    @property
    def pool(self) -> Amounts:
        """What the queues divide: all that other schedulers' pods leave."""
        table = self.table
        if self._pool is None:
            self._pool = {r: int(table.pooled[r].sum(dtype=float)) for r in table.resources}
        return self._pool

    def count(self, peers: Peers) -> Column:
        """How many of these pods each node holds."""
        return self.table.counted(self.peers.counts(peers))

    def _put_pod(self, key: str, pod: Pod | None) -> None:
        old, waited, gang = self.pods.pop(key, None), self.waiting.get(key), self.gangs.of.get(key)
        if old and (node := self.placed.get(key)):
            self.account(old, node, -1)
            self.occupants.account([(old, node)], -1)
        if waited:
            self._line_up(waited, -1)
        self.gangs.leave(key)
        if pod:
            if pod.scheduler in self.settings.scheduler_names:
                pod = self.gangs.join(pod)
            pod = self.pods[key] = apply_settings(pod, self.settings)
        if pod and (node := _home(pod)):
            self.account(pod, node, 1)
            self.occupants.account([(pod, node)], 1)
        elif pod and pod.ours and pod.gone_by is None and not pod.finished:
            self._line_up(pod, 1)
        self.peers.replace(*(each if each and not each.finished else None for each in (old, pod)))
        waits = self.waiting.get(key)
        if (waited or waits) and self.peers.replace_waiting(waited, waits):
            self._announce((selectors_in(key.partition("/")[0]),))
        for changes in self._followers:
            changes.gangs.update(each.key for each in (gang, self.gangs.of.get(key)) if each)
            if waited or waits:
                changes.pods.add(key)

    def _line_up(self, pod: Pod, sign: int) -> None:
        if sign > 0:
            self.waiting[pod.key] = pod
        else:
            del self.waiting[pod.key]
        if pod.owner:
            file_pod(self.waiting_by_owner, pod.owner, pod, sign)
        for claim in set(claim_keys(pod)) if pod.claims else ():
            file_pod(self.waiting_by_claim, claim, pod, sign)

    def _put_node(self, name: str, node: Node | None) -> None:
        old = self.nodes.pop(name, None)
        if node:
            self.nodes[name] = node
        same = old and node and (old.labels, old.taints) == (node.labels, node.taints)
        if same and node and self._table and node.allocatable.keys() <= {*self._table.resources}:
            self._fill_row(name)
        elif old or node:
            self._relabelled.add(name)
            self._announce((LAYOUT,))
            self._reopen(name)

    def _put_offer(self, key: str, old: Offer | None, new: Offer | None) -> None:
        self.offered.replace(key, old, new)
        if old:
            same = new and old.terms == replace(new, amounts=old.amounts).terms
            self._reopen(old.node, old.expires if same else -math.inf)
        if not (old and new and old.terms == new.terms):
            for offer in filter(None, (old, new)):
                self._fill_row(offer.node)

    def _put_gang_source(self, kind: str, key: str, *, respecified: bool) -> None:
        """Even its status counts for its gang, since that may tell of pods that have succeeded."""
        affected = self.gangs.affected(kind, key)
        for pod in affected if respecified else ():
            self._put_pod(pod.key, pod)
        gang = self.gangs.of.get(affected[0].key) if affected else None
        for changes in self._followers:
            changes.gangs.update([key] if kind == "PodGroup" else [gang.key] if gang else ())
        if respecified:
            self._announce((kind,))

    def _announce(self, topics: Iterable[Hashable]) -> None:
        for changes in self._followers:
            changes.topics.update(topics)

    def _reopen(self, node: str, since: float = -math.inf) -> None:
        for changes in self._followers:
            changes.nodes[node] = min(since, changes.nodes.get(node, since))

    def _fill_row(self, name: str) -> None:
        if self._table and name in self.nodes and name not in self._relabelled:
            used, foreign = self.used.get(name, _NOTHING), self._foreign.get(name, _NOTHING)
            self._table.set_node(self.nodes[name], used, foreign, self.offered.amounts(name))
            self._pool = None

    def topics(self, pod: Pod) -> list[Hashable]:
        """What the pod's coming or going changes, beside the amounts on its node."""
        return [*self.peers.topics(pod), *(port[:2] for port in pod.peer_rules.ports)]

    def account(self, pod: Pod, node: str, sign: int) -> None:
        """Count the pod on the node, or with -1 take it off. From outside, use a `Trial`."""
        self._total(pod, sign)
        self._place(pod, node, sign)

    def _total(self, pod: Pod, times: int) -> None:
        """The sums in which it does not matter which pod it is, or where."""
        tally(self.by_namespace, pod.namespace, pod.declared, times)
        if pod.ours:
            tally(self.by_queue, pod.queue, pod.requests, times)
            tally(self.by_user, (pod.queue, pod.user), pod.requests, times)
            if pod.borrows:
                tally(self.lent, (pod.borrows, pod.queue), pod.requests, times)
            if pod.driver:
                tally(self.by_drivers, pod.queue, pod.requests, times)

    def _place(self, pod: Pod, node: str, sign: int) -> None:
        file_pod(self.on_node, node, pod, sign)
        if sign > 0:
            self.placed[pod.key] = node
            if pod.gone_by is not None:
                self.terminating[pod.key] = pod
        else:
            del self.placed[pod.key]
            self.terminating.pop(pod.key, None)
        tally(self.used, node, pod.requests, sign)
        topics = self.peers.account(pod, node, sign)
        for port in pod.peer_rules.ports:
            tally(self.ports, (port.number, port.protocol), {(node, port.address): 1}, sign)
            topics.append(port[:2])
        if topics:
            self._announce(topics)
        for claim in pod.claims:
            tally(self.claimed, f"{pod.namespace}/{claim}", {node: 1}, sign)
        if pod.claims:
            self.storage.account(pod, node, sign)
        if pod.ours:
            self._charge(pod, sign)
        else:
            tally(self._foreign, node, pod.requests, sign)
            self._fill_row(node)
        if self._table and (row := self._table.row.get(node)) is not None:
            self._table.set_used(row, pod.requests, self.used.get(node, _NOTHING))

    def _charge(self, pod: Pod, sign: int) -> None:
        file_pod(self.running, pod.job, pod, sign)
        tally(self.jobs, (pod.user, pod.qos), {pod.job: 1}, sign)
        if pod.borrows:
            file_pod(self.borrowers, pod.borrows, pod, sign)


def selectors_in(namespace: str) -> Hashable:
    """A topic: the namespace's waiting pods, which were over their limits, refer to other sets."""
    return "selectors", namespace


def _home(pod: Pod) -> str:
    """The node on which it holds room."""
    if pod.finished:
        return ""
    # Its scheduler has evicted for it, and would evict again if we took the room.
    return pod.node or ("" if pod.ours or pod.gone_by is not None else pod.nominated)


def _spec(found: object) -> object:
    """What decisions take from an object. Our own writes of its status change nothing of that."""
    if isinstance(found, HyperNode):
        return None if found.discovered else (found.spec, found.problem)
    if isinstance(found, QueueObject):
        return found.spec, found.created
    return found.spec if isinstance(found, PodGroup) else found


def _refile(index: dict[str, dict[str, T]], key: str, old: T | None, new: T | None) -> None:
    if old:
        drop(index, old.namespace, key)
    if new:
        index.setdefault(new.namespace, {})[key] = new
