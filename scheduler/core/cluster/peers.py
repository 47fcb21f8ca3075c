"""Where the pods are that affinity, anti-affinity and spread refer to."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

from kube.selectors import matches
from scheduler.core.cluster.label_index import PodsByLabel, SelectorIndex, is_broad
from scheduler.core.model.amounts import add, tally
from scheduler.core.model.objects import Namespace, PeerRules, Peers, Pod, PodTerm

# For the waiting pods of one namespace. Each selector is kept up to date as pods come and go.
MOST_SELECTORS = 2048
MOST_FOREIGN_SELECTORS = 16  # Those that reach other namespaces cost as much as these have pods.


class PeerIndex:
    """A set is counted when first asked for, and followed while a waiting pod refers to it."""

    def __init__(
        self,
        pods: Mapping[str, Pod],
        placed: Mapping[str, str],
        namespaces: Mapping[str, Namespace],
    ) -> None:
        self._pods, self._placed, self._namespaces = pods, placed, namespaces
        self._by_label = PodsByLabel()
        self.repelling: dict[PodTerm, dict[str, int]] = {}  # Anti-affinity in force, by node.
        self._repellents = SelectorIndex[PodTerm]()
        self._repelled: tuple[object, list[PodTerm]] | None = None  # The last that was asked.
        self._counts: dict[Peers, dict[str, int]] = {}  # By node.
        self._counted = SelectorIndex[Peers]()
        self._wanted: dict[Peers, int] = {}  # By how many waiting pods.
        self._askers: dict[str, dict[str, Pod]] = {}  # Those pods, by namespace.
        self._asked: dict[str, dict[Peers, int]] = {}  # And what they refer to.
        self._granted: dict[str, set[Peers] | None] = {}  # By namespace. None: all of that.

    def is_among(self, pod: Pod, peers: Peers) -> bool:
        return self._counts_as(pod, peers) and self._selects(peers, pod)

    def among(self, peers: Peers, within: Mapping[str, object]) -> Iterator[Pod]:
        """Its unfinished pods, of those with these keys."""
        keys = self._by_label.candidates(peers)
        selected: dict[tuple[str, int], bool] = {}  # Like pods share one map of labels.
        for key in within if keys is None else within.keys() & keys:
            pod = self._pods[key]
            if (alike := (pod.namespace, id(pod.labels))) not in selected:
                selected[alike] = self._selects(peers, pod)
            if selected[alike] and self._counts_as(pod, peers):
                yield pod

    def counts(self, peers: Peers) -> Mapping[str, int]:
        """By node."""
        if (counts := self._counts.get(peers)) is None:
            placed = self._placed
            counts = dict(Counter(placed[pod.key] for pod in self.among(peers, placed)))
            if peers in self._wanted:
                self._counts[peers] = counts
                self._counted.add(peers, peers)
        return counts

    def repelled_by(self, pod: Pod) -> list[PodTerm]:
        """For a pod that waits. In no order."""
        if not self.repelling:
            return []
        if self._repelled is None or self._repelled[0] != pod.identity:
            terms = self._repellents.candidates(pod)
            self._repelled = pod.identity, [t for t in terms if self.is_among(pod, t.peers)]
        return self._repelled[1]

    def topics(self, pod: Pod) -> list[Hashable]:
        """What its coming or going changes."""
        return [*self._counting(pod), *pod.peer_rules.anti_affinity]

    def account(self, pod: Pod, node: str, sign: int) -> list[Hashable]:
        """Returns the pod's topics."""
        for term in pod.peer_rules.anti_affinity:
            if term not in self.repelling:
                self._repellents.add(term, term.peers)
                self._repelled = None
            tally(self.repelling, term, {node: 1}, sign)
            if term not in self.repelling:
                self._repellents.remove(term)
                self._repelled = None
        counting = self._counting(pod) if self._counts else []
        for peers in counting:
            add(self._counts[peers], {node: 1}, sign)
        return [*counting, *pod.peer_rules.anti_affinity]

    def replace(self, old: Pod | None, new: Pod | None) -> None:
        """Any pod's labels."""
        if not (old and new and old.labels == new.labels):
            if old:
                self._by_label.remove(old)
            if new:
                self._by_label.add(new)

    def add_alike(self, pod: Pod, keys: Collection[str]) -> None:
        """New pods with the labels of this one, which is here already."""
        self._by_label.add_alike(pod, keys)

    def replace_waiting(self, old: Pod | None, new: Pod | None) -> bool:
        """Returns whether that may bring another pod of the namespace within its limits."""
        old, new = (pod if pod and _has_terms(pod) else None for pod in (old, new))
        if not (pod := new or old):
            return False
        askers = self._askers.setdefault(pod.namespace, {})
        askers[pod.key] = pod
        if old and new and (old.peer_rules, old.created) == (new.peer_rules, new.created):
            return False
        for each, sign in ((new, 1), (old, -1)):
            if each:
                sets = dict.fromkeys(peer_sets(each.peer_rules), 1)
                add(self._wanted, sets, sign)
                tally(self._asked, pod.namespace, sets, sign)
        for peers in peer_sets(old.peer_rules) if old else ():
            if peers not in self._wanted and self._counts.pop(peers, None) is not None:
                self._counted.remove(peers)
        if not new:
            del askers[pod.key]
            if not askers:
                del self._askers[pod.namespace]
        return self._granted.pop(pod.namespace, None) is not None

    def recount(self) -> None:
        """After a namespace's labels have changed."""
        self._repelled = None
        for peers in [each for each in self._counts if _selects_namespaces(each)]:
            del self._counts[peers]
            self._counted.remove(peers)

    def is_within_limits(self, pod: Pod) -> bool:
        """Whether the older waiting pods of its namespace leave room for its selectors."""
        if not _has_terms(pod):
            return True
        if (name := pod.namespace) not in self._granted:
            self._granted[name] = None if _are_few(name, self._asked[name]) else self._grant(name)
        granted = self._granted[name]
        return granted is None or granted.issuperset(peer_sets(pod.peer_rules))

    def _grant(self, namespace: str) -> set[Peers]:
        granted: set[Peers] = set()
        foreign = 0
        for pod in sorted(self._askers[namespace].values(), key=lambda p: (p.created, p.key)):
            more = set(peer_sets(pod.peer_rules)) - granted
            further = foreign + sum(_is_foreign(namespace, each) for each in more)
            if len(granted) + len(more) <= MOST_SELECTORS and further <= MOST_FOREIGN_SELECTORS:
                granted |= more
                foreign = further
        return granted

    def _counting(self, pod: Pod) -> list[Peers]:
        return [each for each in self._counted.candidates(pod) if self.is_among(pod, each)]

    def _counts_as(self, pod: Pod, peers: Peers) -> bool:
        if not (peers.with_nominated or pod.ours or pod.node):
            return False
        if peers.also and not all(self._counts_as(pod, each) for each in peers.also):
            return False
        return peers.with_terminating or pod.gone_by is None

    def _selects(self, peers: Peers, pod: Pod) -> bool:
        if pod.namespace not in peers.namespaces:
            namespace = self._namespaces.get(pod.namespace)
            if not matches(peers.namespace_selector, namespace.labels if namespace else {}):
                return False
        if peers.also and not all(self._selects(each, pod) for each in peers.also):
            return False
        return matches(peers.selector, pod.labels)


def attracting(terms: tuple[PodTerm, ...]) -> Peers:
    """As in kube-scheduler, a pod counts for affinity only if it matches every term."""
    others = tuple(term.peers for term in terms[1:])
    return terms[0].peers._replace(with_nominated=False, also=others)


def peer_sets(rules: PeerRules) -> list[Peers]:
    sets = [term.peers for term in rules.anti_affinity] + [each.peers for each in rules.spread]
    return [*sets, attracting(rules.affinity)] if rules.affinity else sets


def _has_terms(pod: Pod) -> bool:
    rules = pod.peer_rules
    return bool(rules.affinity or rules.anti_affinity or rules.spread)


def _selects_namespaces(peers: Peers) -> bool:
    return any(each.namespace_selector for each in (peers, *peers.also))


def _is_foreign(namespace: str, peers: Peers) -> bool:
    return is_broad(peers) or namespace not in peers.namespaces


def _are_few(namespace: str, sets: Iterable[Peers]) -> bool:
    foreign = [_is_foreign(namespace, each) for each in sets]
    return len(foreign) <= MOST_SELECTORS and sum(foreign) <= MOST_FOREIGN_SELECTORS
