"""How busy the node is, and how much that has swung in the last minute."""

from typing import NamedTuple

from policies.cpu.turbo_rules import PERCENT
from policies.readings.usage import NodeCpu

SWING_WINDOW_S = 60
# The swing is taken between means over this long. One 100 ms sample is a handful of ticks, and its
# noise would hold every rise back for a minute.
SMOOTHING_S = 5


def _use(later: NodeCpu, earlier: NodeCpu) -> int | None:
    millicores = later.busy_millicores_since(earlier)
    return None if millicores is None else millicores * PERCENT // (10 * later.cpus)


class NodeLoad(NamedTuple):
    last: tuple[float, NodeCpu]
    block_start: tuple[float, NodeCpu]
    use: int | None = None
    """In hundredths of a percent, since the sample before. None: not measured."""
    since_s: float = 0.0
    """When that sample was taken."""
    means: tuple[tuple[float, int], ...] = ()

    @property
    def swing(self) -> int:
        uses = [use for _, use in self.means]
        return max(uses) - min(uses) if uses else 0


def observe(load: NodeLoad | None, now_s: float, cpu: NodeCpu) -> NodeLoad:
    sample = (now_s, cpu)
    if load is None:
        return NodeLoad(sample, sample)
    load = NodeLoad(sample, load.block_start, _use(cpu, load.last[1]), load.last[0], load.means)
    if now_s - load.block_start[0] < SMOOTHING_S:
        return load
    means = [item for item in load.means if now_s - item[0] < SWING_WINDOW_S]
    if (mean := _use(cpu, load.block_start[1])) is not None:
        means.append((now_s, mean))
    return load._replace(block_start=sample, means=tuple(means))
