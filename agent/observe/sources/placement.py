"""Match pods to the cgroups that the kubelet made for them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from agent.config.model import WorkloadRule
from agent.observe.sources.slim import MAX_KEYS
from cgroupfs.kubelet import PodCgroup, container_id
from kube.pods import Pod
from policies.api.classify import classify
from policies.api.policy import Problem
from policies.api.workload import Container, Probe, Workload, is_spared, parent_of

CONFIG_HASH = "kubernetes.io/config.hash"
CONFIG_MIRROR = "kubernetes.io/config.mirror"


def place(pods: Iterable[Pod], cgroups: Mapping[str, PodCgroup]) -> list[tuple[Pod, PodCgroup]]:
    """A static pod's cgroup goes by its hash, not its UID.

    Anyone can write an annotation, so a hash counts only on a mirror pod that has no cgroup of its
    own, and a cgroup that two pods lay claim to belongs to neither.
    """
    pods = list({(pod.key, pod.uid): pod for pod in pods}.values())
    uids = {pod.uid for pod in pods}
    claims = []
    for pod in pods:
        static_hash = pod.annotations.get(CONFIG_HASH, "")
        mirrored = static_hash == pod.annotations.get(CONFIG_MIRROR) and static_hash not in uids
        if pod.uid in cgroups:
            claims.append((pod, cgroups[pod.uid]))
        elif mirrored and static_hash in cgroups:
            claims.append((pod, cgroups[static_hash]))
    owners = Counter(cgroup for _, cgroup in claims)
    return [(pod, cgroup) for pod, cgroup in claims if owners[cgroup] == 1]


def to_workload(
    pod: Pod,
    cgroup: PodCgroup,
    descendants: tuple[str, ...],
    batch_resources: Collection[str],
    rules: Sequence[WorkloadRule],
) -> tuple[Workload, Problem | None]:
    verdict = classify(pod.annotations, pod.labels, pod.requests, batch_resources)
    by_id = {
        container_id(group): group for group in descendants if parent_of(group) == cgroup.group
    }
    workload = Workload(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        owner=pod.owner,
        offline=verdict.offline,
        class_reason=verdict.reason,
        cgroup=cgroup.group,
        descendants=descendants,
        qos=cgroup.qos,
        annotations=pod.annotations,
        labels=pod.labels,
        containers=tuple(
            Container(
                name=container.name,
                role=container.role,
                cgroup=by_id.get(container.id) if container.id else None,
                running=container.running,
                requests=container.requests,
                limits=container.limits,
                liveness=Probe(*container.liveness) if container.liveness else None,
                starting=container.starting,
                probed_from=container.probed_from,
            )
            for container in pod.containers
        ),
        requests=pod.requests,
        runtime_class=pod.runtime_class,
        overhead=pod.overhead,
        host_network=pod.host_network,
        addresses=pod.pod_ips,
        priority=pod.priority,
        priority_class=pod.priority_class,
        static=CONFIG_MIRROR in pod.annotations,
        terminating=pod.terminating,
        grace_s=pod.grace_s,
        started_at=pod.started_at,
    )
    workload = _by_rule(workload, rules, marked=verdict.marked)
    return workload, Problem(verdict.warning, workload, "UnclearClass") if verdict.warning else None


def _by_rule(pod: Workload, rules: Sequence[WorkloadRule], *, marked: bool) -> Workload:
    """Its own markers and annotations win. No rule makes the cluster's own pods offline."""
    for number, rule in enumerate(rules):
        # With this many labels some may have been dropped, and a selector would judge wrongly.
        unsure = rule.selector is not None and len(pod.labels) >= MAX_KEYS
        if not unsure and rule.takes(pod.namespace, pod.labels):
            pod = replace(pod, annotations={**rule.annotations, **pod.annotations})
            ruled = replace(pod, offline=rule.offline, class_reason=f"workloads[{number}]")
            return pod if marked or (rule.offline and is_spared(ruled)) else ruled
    return pod
