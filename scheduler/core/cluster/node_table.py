"""The nodes as columns, in the order of their names, so that one step judges them all."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from scheduler.core.model.amounts import LARGEST, PODS, Amounts
from scheduler.core.model.objects import Node

Mask = NDArray[np.bool_]
Column = NDArray[np.int64]
Scores = NDArray[np.float64]
T = TypeVar("T")

_MEMO_ENTRIES = 2048


class NodeTable:
    """Lasts until a node comes, goes or changes its labels or taints."""

    def __init__(self, nodes: Iterable[Node], spare_slots_percent: float) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.name)
        self.names = [node.name for node in self.nodes]
        self.row = {name: row for row, name in enumerate(self.names)}
        self.everywhere: Mask = np.ones(len(self.nodes), np.bool_)
        self._spare_slots_percent = spare_slots_percent
        self._zeros = self.column()
        self.resources = sorted({name for node in self.nodes for name in node.allocatable})
        self._allocatable = {name: self.column() for name in self.resources}
        self._free = {name: self.column() for name in self.resources}
        self._usable = {name: self.column() for name in self.resources}
        self._pooled = {name: self.column() for name in self.resources}
        self._memo: dict[Hashable, Any] = {}

    def column(self) -> Column:
        return np.zeros(len(self.nodes), np.int64)

    def allocatable(self, resource: str) -> Column:
        return self._allocatable.get(resource, self._zeros)

    def free(self, resource: str) -> Column:
        """Negative where an offer has fallen below what is bound."""
        return self._free.get(resource, self._zeros)

    def usable(self, resource: str) -> Column:
        """What would be free with all of our pods gone."""
        return self._usable.get(resource, self._zeros)

    def pooled(self, resource: str) -> Column:
        """As `usable`, but by the Node's own figure, which covers the pods that run there."""
        return self._pooled.get(resource, self._zeros)

    def set_node(self, node: Node, used: Amounts, foreign: Amounts, offered: Amounts) -> None:
        """`offered`: the most that may be spent of a resource, where its lender says so."""
        row = self.row[node.name]
        self.nodes[row] = node
        for resource, column in self._allocatable.items():
            amount = min(node.allocatable.get(resource, 0), LARGEST // 2)
            if resource == PODS:
                amount -= int(amount * self._spare_slots_percent / 100)
            self._pooled[resource][row] = max(amount - foreign.get(resource, 0), 0)
            column[row] = amount = min(amount, offered.get(resource, amount))
            self._free[resource][row] = amount - min(used.get(resource, 0), LARGEST)
            self._usable[resource][row] = max(amount - foreign.get(resource, 0), 0)

    def set_used(self, row: int, resources: Iterable[str], used: Amounts) -> None:
        for resource in resources:
            if (column := self._free.get(resource)) is not None:
                taken = min(used.get(resource, 0), LARGEST)
                column[row] = self._allocatable[resource][row] - taken

    def memo(self, key: Hashable, work: Callable[[], T]) -> T:
        """For what depends only on names, labels and taints. Never change what it returns."""
        if key not in self._memo:
            if len(self._memo) >= _MEMO_ENTRIES:
                self._memo.clear()
            self._memo[key] = work()
        found: T = self._memo[key]
        return found

    def where(self, test: Callable[[Node], bool]) -> Mask:
        return np.fromiter(map(test, self.nodes), np.bool_, len(self.nodes))

    def only(self, names: Iterable[str]) -> Mask:
        mask = ~self.everywhere
        mask[[self.row[name] for name in names if name in self.row]] = True
        return mask

    def domains(self, label: str) -> Column:
        """Each node's value of the label as a number from 1, or 0 where it has none."""

        def number() -> Column:
            numbers: dict[str | None, int] = {None: 0}
            found = [numbers.setdefault(n.labels.get(label), len(numbers)) for n in self.nodes]
            return np.array(found, np.int64)

        return self.memo(("domains", label), number)
