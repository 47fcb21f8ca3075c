"""Which targets are one machine."""

from collections import Counter

import numpy as np
import pytest

from slackwater.backtest.nodes import group_targets
from slackwater.backtest.targets import Target


def target(**labels):
    times_s = 3600.0 * np.arange(10)
    idle, intervals_s = np.c_[times_s, 0.7 * times_s], Counter({30: 5})
    return Target(labels, 0, times_s[-1], idle=idle, hostname="box", intervals_s=intervals_s)


@pytest.mark.parametrize(("job", "sizes"), [("again", [2]), ("node", [1, 1])])
def test_a_host_name_joins_the_targets_of_two_jobs_but_not_clones_in_one(job, sizes):
    first = target(job="node", instance="box.internal")
    second = target(job=job, instance="10.0.1.2:9100", node="box.internal")
    assert [len(node.targets) for node in group_targets([first, second])] == sizes
