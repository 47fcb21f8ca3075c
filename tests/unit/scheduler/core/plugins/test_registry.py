"""What every plugin must keep to."""

import itertools
import sys

import numpy as np
import pytest

from scheduler.core.plugins.api import Filter, Scorer
from scheduler.core.plugins.registry import PLUGINS
from tests.support.scheduling import (
    BATCH_CPU,
    NOW,
    PREFERRED,
    REQUIRED,
    World,
    node,
    offer_lease,
    pod,
    queue,
    thing,
)

HOST = "kubernetes.io/hostname"
WEB = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOST}
ON_A = {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["a"]}]}
TRAITS = [
    {"cpu": 7},
    {"more": {BATCH_CPU: 1}},
    {"user": "other"},
    {"queue": "fenced"},
    {"limit": 60},
    {"labels": {"app": "web"}},
    {"ports": [{"hostPort": 80}]},
    {"nodeSelector": {HOST: "a"}},
    {"tolerations": [{"operator": "Exists"}]},
    {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [ON_A]}}}},
    {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": ON_A}]}}},
    {"affinity": {"podAffinity": {REQUIRED: [WEB]}}},
    {"affinity": {"podAntiAffinity": {REQUIRED: [WEB]}}},
    {"topologySpreadConstraints": [WEB | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
    {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]},
    {"annotations": {"volcano.sh/resource-strategy-scoring-type": "MostAllocated"}},
]


@pytest.fixture(scope="module")
def cluster():
    """A waiting pod for each pair of traits, among nodes on which each trait matters."""
    pairs = itertools.combinations([{}, *TRAITS], 2)
    claim = {"volumeName": "disk", "accessModes": ["ReadWriteOncePod"]}
    reach = {"nodeAffinity": {"required": {"nodeSelectorTerms": [ON_A]}}}
    world = World(
        node("a", more={BATCH_CPU: 9}, labels={"volcano.sh/nodegroup-name": "x"}),
        node("b", taints=[{"key": "hard", "effect": "NoSchedule"}]),
        node("c", taints=[{"key": "soft", "effect": "PreferNoSchedule"}]),
        offer_lease("a", renewed=NOW - 900),
        queue("fenced", affinity={"nodeGroupAffinity": {REQUIRED: ["x"]}}),
        thing("PersistentVolumeClaim", "default/data", spec=claim, status={"phase": "Bound"}),
        thing("PersistentVolume", "disk", spec=reach),
        pod("there", 2, on="a", **TRAITS[5], **TRAITS[6], **TRAITS[12], **TRAITS[14]),
        [pod(f"p{n}", **one | other) for n, (one, other) in enumerate(pairs)],
    )
    world.cluster.avoided["c"] = "OutOfcpu"
    return world.cluster


def answer(plugin, each):
    rejections = plugin.filter(each) if isinstance(plugin, Filter) else ()
    scores = plugin.score(each) if isinstance(plugin, Scorer) else 0
    rejected = [(r.why, r.nodes.tolist()) for r in rejections if r.nodes.any()]
    return rejected, (np.zeros(3) + scores).tolist()


@pytest.mark.parametrize("kind", [each for each in PLUGINS if issubclass(each, Filter | Scorer)])
def test_a_plugin_depends_on_no_more_of_a_pod_than_it_says(cluster, kind):
    plugin, answers = kind(cluster, NOW), {}
    for each in cluster.waiting.values():
        if (read := plugin.reads(each)) is not None:
            assert answers.setdefault(read, answer(plugin, each)) == answer(plugin, each)


def test_a_plugins_name_in_the_config_leads_to_its_module():
    for plugin in PLUGINS:
        if plugin.configured_as:
            name, arguments = plugin.configured_as
            module = sys.modules[f"scheduler.core.plugins.{name.replace('-', '_')}"]
            assert plugin.__module__ == arguments.__module__ == module.__name__
