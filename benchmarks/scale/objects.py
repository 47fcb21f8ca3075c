"""Manifests as large as a production cluster's: pods of 8 KB, and nodes that list their images."""

import hashlib
import json
import time
from typing import Any

from kube import offer_lease
from kube.fields import Json, micro_time
from scheduler.core.model.amounts import BATCH_CPU, BATCH_MEMORY
from scheduler.core.model.times import moment

NAMESPACE = "slackwater"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
LENT_MEMORY = 64 << 30
LEASE_S = 3600  # So that none expires while nothing is meant to change.
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


_IMAGES = [
    {
        "names": [
            f"example.invalid/app-{n}@sha256:{_digest(str(n))}",
            f"example.invalid/app-{n}:1",
        ],
        "sizeBytes": 10**8 + n,
    }
    for n in range(50)  # As many as a kubelet reports.
]


def lent(millicores: int) -> Json:
    """A patch of a node's status."""
    amounts = {BATCH_CPU: str(millicores), BATCH_MEMORY: str(LENT_MEMORY)}
    return {"capacity": amounts, "allocatable": amounts}


def node(index: int, millicores: int) -> Json:
    name, own = f"node-{index:05}", {"cpu": "32", "memory": "128Gi", "pods": "110"}
    labels = {HOST: name, ZONE: f"zone-{index % 3}", "rack": f"rack-{index // 40}"}
    labels |= {"kubernetes.io/os": "linux", "node.kubernetes.io/instance-type": "large"}
    status: Json = {key: own | amounts for key, amounts in lent(millicores).items()}
    status |= {"images": _IMAGES, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {}, "status": status}


def lease(name: str, millicores: int, heat: int) -> Json:
    now = micro_time()
    outlook = {BATCH_CPU: {"3600": str(millicores), "14400": str(millicores - 1000)}}
    quality = {"heat": {BATCH_CPU: heat}, "outlook": outlook, "evictions": 0, "renewTime": now}
    used = {"cpu": millicores * heat // 100, "memory": LENT_MEMORY * heat // 100}
    health: Json = {"renewTime": now, "state": "offering", "reason": "forecast", "used": used}
    health |= {"wait": {"cpu": 1.5, "memory": 0, "io": 0.2}, "paused": 0, "weak": [], "failed": []}
    annotations = {
        offer_lease.RESOURCES: f"{BATCH_CPU},{BATCH_MEMORY}",
        offer_lease.AMOUNTS: f"{BATCH_CPU}={millicores},{BATCH_MEMORY}={LENT_MEMORY}",
        offer_lease.QUALITY: json.dumps(quality),
        offer_lease.HEALTH: json.dumps(health),
    }
    metadata: Json = {"name": offer_lease.PREFIX + name, "namespace": NAMESPACE}
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": metadata | {"labels": {offer_lease.LABEL: "true"}, "annotations": annotations},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": LEASE_S, "renewTime": now},
    }


def _spec(resources: Json) -> Json:
    secret = {"secretKeyRef": {"name": "credentials", "key": "token"}}
    container = {
        "name": "main",
        "image": "example.invalid/app-1:1",
        "command": ["/bin/run", *(f"--option-{n}={_digest(str(n))[:16]}" for n in range(8))],
        "env": [{"name": f"SETTING_{n}", "value": _digest(str(n))[:40]} for n in range(32)],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("work", "config")],
    }
    container["env"] = [*container["env"], {"name": "TOKEN", "valueFrom": secret}]
    tolerations = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
        | {"tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    volumes = [{"name": "work", "emptyDir": {}}, {"name": "config", "configMap": {"name": "app"}}]
    return {"containers": [container], "tolerations": tolerations, "volumes": volumes}


def job(namespace: str, name: str) -> Json:
    spec = {
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "example.invalid/a"}],
    }
    metadata = {"name": name, "namespace": namespace}
    body = {"template": {"spec": spec}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": body}


def batch_pod(owner: Json, queue: str, millicores: int, rule: str = "", **spec: Any) -> Json:
    """A template for the pods of this Job, as it was stored. `rule` is "apart" or "spread"."""
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    labels = {"batch.kubernetes.io/job-name": name, "batch.kubernetes.io/controller-uid": uid}
    labels |= {"job-name": name, "controller-uid": uid, "team": owner["metadata"]["namespace"]}
    spec |= _spec({BATCH_CPU: str(millicores), BATCH_MEMORY: str(millicores << 21)})
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    metadata = {
        "namespace": owner["metadata"]["namespace"],
        "labels": labels,
        "annotations": {"scheduling.volcano.sh/queue-name": queue},
        "ownerReferences": [reference | {"controller": True}],
    }
    return _pod(metadata, spec | {"restartPolicy": "Never"} | _rule(rule, {"job-name": name}))


def service_pod(namespace: str, name: str, rule: str) -> Json:
    """A template for pods of the default scheduler."""
    labels = {"app": name, "tier": "online", "pod-template-hash": _digest(name)[:10]}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": _digest(name)[:36]}
    metadata = {"namespace": namespace, "labels": labels}
    spec = _spec({"cpu": "1", "memory": "2Gi"}) | {"schedulerName": "default-scheduler"}
    references = {"ownerReferences": [owner | {"controller": True}]}
    return _pod(metadata | references, spec | _rule(rule, {"app": name}))


def _rule(rule: str, labels: Json) -> Json:
    peers = {"labelSelector": {"matchLabels": labels}}
    if rule == "apart":
        return {"affinity": {"podAntiAffinity": {_REQUIRED: [peers | {"topologyKey": HOST}]}}}
    spread = peers | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [spread]} if rule == "spread" else {}


def _pod(metadata: Json, spec: Json) -> Json:
    """With the managedFields that a real server would add in place of these."""
    pod = {"metadata": metadata, "spec": spec}
    entry = {"manager": "controller", "operation": "Update", "apiVersion": "v1"}
    fields = [entry | {"fieldsType": "FieldsV1", "fieldsV1": _fields(pod)}]
    return {"apiVersion": "v1", "kind": "Pod", "spec": spec} | {
        "metadata": metadata | {"managedFields": fields}
    }


def _fields(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(inner) for key, inner in value.items()}
    named = (each for each in value if "name" in each) if _holds_objects(value) else ()
    return {f'k:{{"name":"{each["name"]}"}}': {".": {}} | _fields(each) for each in named}


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def copy_of(template: Json, name: str, node_name: str = "", index: int | None = None) -> Json:
    """With an `index`, its labels are its own, as in an indexed Job or a Spark application."""
    metadata = template["metadata"] | {"name": name}
    if index is not None:
        metadata["labels"] = metadata["labels"] | {"completion-index": str(index)}
    if not node_name:
        return template | {"metadata": metadata, "status": {"phase": "Pending"}}
    spec, started = template["spec"] | {"nodeName": node_name}, time.time()
    status = _RUNNING | {"startTime": moment(started - int(_digest(name)[:3], 16))}
    return template | {"metadata": metadata, "spec": spec, "status": status}


_RUNNING: Json = {
    "phase": "Running",
    "podIP": "192.0.2.1",
    "qosClass": "BestEffort",
    "conditions": [
        {"type": name, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        for name in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    ],
    "containerStatuses": [
        {
            "name": "main",
            "ready": True,
            "restartCount": 0,
            "imageID": f"example.invalid/app-1@sha256:{_digest('1')}",
            "containerID": f"containerd://{_digest('main')}",
            "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}},
        }
    ],
}
