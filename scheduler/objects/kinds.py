"""The kinds of object that the scheduler reads. To add one, add it here and to the chart's role."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kube import resources
from kube.fields import Fields, Json
from kube.resources import ObjectRef, Resource
from scheduler.core.cluster.gang_membership import WORKLOADS
from scheduler.core.model.objects import Broken
from scheduler.core.model.storage import VOLUME_BINDING
from scheduler.objects import volumes
from scheduler.objects.hypernodes import parse_hypernode
from scheduler.objects.leases import parse_offer
from scheduler.objects.namespaces import parse_budget, parse_namespace, parse_quota
from scheduler.objects.nodes import parse_node
from scheduler.objects.pod_groups import parse_pod_group
from scheduler.objects.pods import parse_pod, scheduling_annotations
from scheduler.objects.queues import parse_queue
from scheduler.objects.trimming import Keep, keys, trim
from scheduler.objects.unsupported import GROUP_FIELDS, INLINE_DISKS
from scheduler.objects.workloads import (
    parse_leader_worker_set,
    parse_priority_class,
    parse_workload,
)


@dataclass(frozen=True)
class Kind:
    resource: Resource
    parse: Callable[[Fields], object]
    keep: Keep  # All that `parse` reads, and so all that a snapshot saves, beside the metadata.
    optional: bool = False  # A custom resource, which may not be installed.

    @property
    def name(self) -> str:
        return self.resource.kind

    def scope(self, offer_namespace: str) -> str:
        """The namespace to look in: the agents' for Leases, and all for the rest."""
        return offer_namespace if self.resource == resources.LEASES else ""

    def read(self, raw: Json) -> object:
        """The core's object, a Broken, or None for one that does not concern us."""
        try:
            return self.parse(Fields(raw))
        except ValueError as error:
            return Broken(str(error))

    def trimmed(self, raw: Json) -> Any:
        return trim(raw, {"metadata": _METADATA} | self.keep)


def _condition(condition: Json) -> Any:
    """Of the messages, only those about a bind, which no snapshot could work out again."""
    message = " message" if condition.get("reason") in ("SchedulerError", VOLUME_BINDING) else ""
    since = "" if condition.get("status") == "False" else " lastTransitionTime"
    return trim(condition, keys(f"type status reason{since}{message}"))


def _pod_status(status: Json) -> Any:
    """Only the conditions that are read, since the others' times would tell replicas apart."""
    kept = trim(status, _POD_STATUS)

    def is_read(condition: object) -> bool:
        if not isinstance(condition, dict):
            return True
        if condition.get("type") == "PodScheduled":
            return not (status.get("startTime") and condition.get("status") == "True")
        return condition.get("type") == "PodResizePending"

    if isinstance(kept.get("conditions"), list):
        kept["conditions"] = list(filter(is_read, kept["conditions"]))
    return kept


def _volume(volume: Json) -> Any:
    """A name that nothing reads is left out: that of a token's volume differs in every pod."""
    kept = trim(volume, _VOLUME)
    return kept if kept.keys() - {"name"} else {}


_METADATA: Keep = keys("name namespace uid labels creationTimestamp deletionTimestamp") | {
    "deletionGracePeriodSeconds": True,
    "annotations": scheduling_annotations,
    "ownerReferences": keys("kind name uid controller"),
}
_CONTAINER: Keep = keys("name restartPolicy") | {
    "resources": keys("requests limits"),
    "ports": keys("containerPort hostPort hostIP protocol"),
}
_CONTAINER_STATUS: Keep = keys("name allocatedResources") | {"resources": keys("requests")}
_VOLUME: Keep = {"name": True, "persistentVolumeClaim": keys("claimName")}
_VOLUME |= {kind: {} for kind in ("ephemeral", *INLINE_DISKS)}
_POD_STATUS: Keep = keys("phase reason startTime nominatedNodeName resize") | {
    "conditions": _condition,
    "containerStatuses": _CONTAINER_STATUS,
    "initContainerStatuses": _CONTAINER_STATUS,
}
_POD: Keep = {
    "spec": keys(
        "schedulerName nodeName nodeSelector affinity tolerations topologySpreadConstraints "
        "priority priorityClassName preemptionPolicy activeDeadlineSeconds overhead resources "
        "terminationGracePeriodSeconds serviceAccountName hostNetwork schedulingGates "
        + " ".join(GROUP_FIELDS)
    )
    | {
        "containers": _CONTAINER,
        "initContainers": _CONTAINER,
        "resourceClaims": keys("name"),
        "volumes": _volume,
    },
    "status": _pod_status,
}
_JOB: Keep = {
    "spec": keys("backoffLimit backoffLimitPerIndex podFailurePolicy"),
    "status": keys("succeeded failed"),
}
_TEMPLATE: Keep = {"spec": _POD["spec"]}
_STORAGE: Keep = {
    "metadata": _METADATA | {"annotations": keys(f"{volumes.SELECTED_NODE} {volumes.BETA_CLASS}")},
    "status": keys("phase"),
}
_TRAITS = keys("storageClassName accessModes volumeMode volumeAttributesClassName")
_VOLUME_SPEC: Keep = keys("capacity nodeAffinity") | {
    "csi": keys("driver"),
    "claimRef": keys("namespace name uid"),
}

KINDS = (
    Kind(
        resources.NODES,
        parse_node,
        {"spec": keys("taints unschedulable"), "status": keys("allocatable")},
    ),
    Kind(resources.NAMESPACES, parse_namespace, {}),
    Kind(resources.RESOURCE_QUOTAS, parse_quota, {"spec": keys("hard scopes scopeSelector")}),
    Kind(
        resources.CLAIMS,
        volumes.parse_claim,
        _STORAGE | {"spec": _TRAITS | keys("volumeName resources selector")},
    ),
    Kind(resources.VOLUMES, volumes.parse_volume, _STORAGE | {"spec": _TRAITS | _VOLUME_SPEC}),
    Kind(
        resources.STORAGE_CLASSES,
        volumes.parse_storage_class,
        keys("provisioner volumeBindingMode allowedTopologies"),
    ),
    Kind(resources.CSI_DRIVERS, volumes.parse_driver, {"spec": keys("storageCapacity")}),
    Kind(
        resources.STORAGE_CAPACITIES,
        volumes.parse_capacity,
        keys("storageClassName nodeTopology capacity maximumVolumeSize"),
    ),
    Kind(
        resources.CSI_NODES,
        volumes.parse_node_drivers,
        {"spec": {"drivers": keys("name allocatable topologyKeys")}},
    ),
    Kind(
        resources.DISRUPTION_BUDGETS,
        parse_budget,
        {"spec": keys("selector"), "status": keys("disruptionsAllowed")},
    ),
    Kind(
        resources.LEASES,
        parse_offer,
        {
            "metadata": _METADATA
            | {"managedFields": {"time": True, "fieldsV1": {"f:spec": keys("f:renewTime")}}},
            "spec": keys("holderIdentity leaseDurationSeconds renewTime"),
        },
    ),
    Kind(resources.QUEUES, parse_queue, {"spec": True, "status": keys("state")}, optional=True),
    Kind(resources.PRIORITY_CLASSES, parse_priority_class, keys("value preemptionPolicy")),
    *(
        Kind(
            Resource(name, "batch/v1" if name == "Job" else "apps/v1", f"{name.lower()}s"),
            parse_workload,
            _JOB if name == "Job" else {},
        )
        for name in WORKLOADS
    ),
    Kind(
        resources.LEADER_WORKER_SETS,
        parse_leader_worker_set,
        {
            "spec": {
                "startupPolicy": True,
                "leaderWorkerTemplate": {"leaderTemplate": _TEMPLATE, "workerTemplate": _TEMPLATE},
            }
        },
        optional=True,
    ),
    Kind(
        resources.POD_GROUPS,
        parse_pod_group,
        {
            "metadata": _METADATA
            | {"ownerReferences": keys("apiVersion kind name uid controller")},
            "spec": True,
            "status": {"phase": True, "conditions": keys("type reason transitionID")},
        },
        optional=True,
    ),
    Kind(resources.HYPERNODES, parse_hypernode, keys("spec"), optional=True),
    Kind(resources.PODS, parse_pod, _POD),
)
BY_NAME = {kind.name: kind for kind in KINDS}


def object_ref(kind: str, key: str) -> ObjectRef:
    namespace, _, name = key.rpartition("/")
    return ObjectRef(BY_NAME[kind].resource, namespace, name)
