"""What this node can do and why not. It only reads."""

import platform
import time
from dataclasses import asdict
from functools import partial
from typing import Any

from agent.config.features import FEATURES
from agent.config.load import Loaded
from agent.kernel.node import Node
from agent.observe.checks import check
from agent.observe.inventory import Inventory
from agent.observe.readings import PassReadings
from agent.report.status import describe_support
from cgroupfs import kubelet
from cgroupfs.watch import Watcher
from kube.pods import PodSet
from policies.api.view import NodeView


def examine(loaded: Loaded, pods: PodSet, node_name: str) -> dict[str, Any]:
    node, watcher = Node(loaded.config.agent), Watcher(live=False)
    layout, inventory = node.tree.layout, Inventory(node, watcher)
    inventory.refresh(loaded.config, pods, (), time.monotonic())
    enabled = {feature.name: loaded.config.section(feature.section) for feature in loaded.features}
    view = NodeView(
        now_s=time.monotonic(),
        workloads=inventory.workloads,
        readings=PassReadings(node, {}),
        node_name=node_name,
        features=enabled,
        cgroup_versions=node.cgroup_versions,
    )
    features = []
    for feature in FEATURES:
        support = feature.policy(loaded.config.section(feature.section)).probe(view)
        features.append(
            describe_support(feature.name, support) | {"enabled": feature.name in enabled}
        )
    return {
        "kernel": platform.release(),
        "cgroups": {
            "root": str(layout.root),
            "mode": layout.mode,
            "v1Controllers": sorted(layout.v1),
            "v2Controllers": layout.v2_controllers(),
            **_kubelet(partial(watcher.children, layout.primary), inventory.kubelet_roots, pods),
        },
        "features": features,
        "findings": [asdict(finding) for finding in check(node)],
        "warnings": [*loaded.warnings, *(problem.message for problem in inventory.problems)],
    }


def _kubelet(children: kubelet.Children, roots: list[str], pods: PodSet) -> dict[str, Any]:
    groups = [pod.group for root in roots for pod in kubelet.pod_cgroups(children, root)]
    runtimes = {kubelet.runtime_of(child) for group in groups for child in children(group)}
    runtimes |= {container.runtime for pod in pods.pods for container in pod.containers}
    return {
        "driver": kubelet.driver_of(roots[0]) if roots else None,
        "kubeletRoots": roots,
        "pods": len(groups),
        "runtimes": sorted(filter(None, runtimes)),
    }
