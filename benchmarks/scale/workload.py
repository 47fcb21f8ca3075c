"""A full cluster with a backlog, and the things that happen to it. It works on either server.

Batch pods fill what each node lends but for a gap too small for any pod of the backlog. Of the
jobs a fifth have anti-affinity, a fifth spread, and a third a time limit.
"""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from benchmarks.scale import objects
from benchmarks.scale.stand_in import RefusedError
from kube import offer_lease
from kube.api import MERGE
from kube.fields import Json
from scheduler.core.model.bind_terms import TERMS, BindTerms, encode

QUEUES = ("etl", "training", "builds", "reports")
PROBES = "probes"
JOB_SIZE, NODES_PER_TENANT = 25, 25
BATCH_PER_NODE, BATCH_MILLICORES = 8, 1900
WAITING_PER_NODE, WAITING_MILLICORES = 5, (2000, 2000, 2500, 4000, 8000)
OFFERS = (15_400, 16_800)  # Millicores.
_RULES = ("", "apart", "", "spread", "")
_LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{objects.NAMESPACE}/leases"


class Server(Protocol):
    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any: ...


@dataclass(frozen=True)
class Size:
    nodes: int
    services_per_node: int  # Other schedulers' pods.
    indexed: bool = False  # No two batch pods have the same labels.

    @property
    def pods(self) -> int:
        return self.nodes * (self.services_per_node + BATCH_PER_NODE + WAITING_PER_NODE)


class Workload:
    def __init__(self, server: Server, size: Size, *, writers: int) -> None:
        self._server, self._size, self._writers = server, size, writers
        self._draw = random.Random(0)
        self._names = [f"node-{index:05}" for index in range(size.nodes)]
        self._offers = {name: self._draw.randint(*OFFERS) for name in self._names}
        teams = len(QUEUES) * max(size.nodes // (NODES_PER_TENANT * len(QUEUES)), 1)
        self._tenants = [f"team-{number}" for number in range(teams)]
        self._numbers = itertools.count()
        self._batch: list[Json] = []
        self._services: list[Json] = []
        self._probe: dict[str, Json] = {}  # By scheduler.

    def populate(self) -> None:
        """Everything but the backlog."""
        self.add_nodes()
        self.add_running_pods()

    def add_nodes(self) -> None:
        names = (objects.NAMESPACE, PROBES, "services", *self._tenants)
        self._create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in names
        )
        self._create(objects.node(n, self._offers[name]) for n, name in enumerate(self._names))
        self._create(objects.lease(name, amount, 50) for name, amount in self._offers.items())

    def add_running_pods(self) -> None:
        for index, home in enumerate(self._homes(self._size.services_per_node)):
            if index % JOB_SIZE == 0:
                name = f"service-{index // JOB_SIZE}"
                template = objects.service_pod("services", name, _RULES[index // JOB_SIZE % 5])
            self._services.append(objects.copy_of(template, f"{name}-{index}", home))
        self._batch = list(self._jobs("slackwater", self._homes(BATCH_PER_NODE)))
        self._create(iter(self._services + self._batch))

    def submit_backlog(self, scheduler: str) -> None:
        self._create(self._jobs(scheduler, [""] * (WAITING_PER_NODE * self._size.nodes)))
        owner = self._post(objects.job(PROBES, scheduler))
        self._probe[scheduler] = objects.batch_pod(owner, QUEUES[0], 100, schedulerName=scheduler)

    def submit_probe(self, scheduler: str) -> str:
        """A new pod that is small enough for the gaps. Returns its name."""
        name = f"probe-{next(self._numbers)}"
        self._post(objects.copy_of(self._probe[scheduler], name))
        return name

    def renew_lease(self) -> None:
        self._renew(self._draw.choice(self._names))

    def move_offer(self) -> None:
        name = self._draw.choice(self._names)
        self._offers[name] = self._draw.randint(*OFFERS)
        self._patch(f"/api/v1/nodes/{name}/status", {"status": objects.lent(self._offers[name])})
        self._renew(name)

    def replace_service_pod(self) -> None:
        old = self._end(self._services)
        self._post(objects.copy_of(old, f"service-{next(self._numbers)}", old["spec"]["nodeName"]))

    def end_batch_pod(self) -> None:
        """Which makes room for one of the backlog."""
        self._end(self._batch)

    def relabel_node(self) -> None:
        labels = {"revision": str(next(self._numbers))}
        self._patch(
            f"/api/v1/nodes/{self._draw.choice(self._names)}", {"metadata": {"labels": labels}}
        )

    def _homes(self, per_node: int) -> list[str]:
        """A job's pods go to different nodes."""
        return [name for _ in range(per_node) for name in self._names]

    def _jobs(self, scheduler: str, homes: list[str]) -> Iterator[Json]:
        for start in range(0, len(homes), JOB_SIZE):
            number, draw = next(self._numbers), random.Random(start)
            tenant = number % len(self._tenants)
            owner = self._post(objects.job(self._tenants[tenant], name := f"job-{number}"))
            limit = {"activeDeadlineSeconds": draw.randint(8000, 40_000)} if number % 3 == 0 else {}
            millicores = BATCH_MILLICORES if homes[start] else draw.choice(WAITING_MILLICORES)
            queue, rule = QUEUES[tenant % len(QUEUES)], _RULES[number % len(_RULES)]
            template = objects.batch_pod(owner, queue, millicores, rule, **limit)
            template["spec"]["schedulerName"] = scheduler
            if homes[start]:  # As its bind would have left it.
                terms = BindTerms(
                    queue, owner=owner["metadata"]["uid"], owner_kind="Job", owner_name=name
                )
                template["metadata"]["annotations"][TERMS] = encode(terms)
            for index, home in enumerate(homes[start : start + JOB_SIZE]):
                own = index if self._size.indexed else None
                yield objects.copy_of(template, f"{name}-{index}", home, own)

    def _end(self, pods: list[Json]) -> Json:
        pod = pods.pop(self._draw.randrange(len(pods)))
        path = f"{_collection(pod)}/{pod['metadata']['name']}"
        with contextlib.suppress(RefusedError):  # Another queue has reclaimed its room.
            self._server.request("DELETE", path, {"gracePeriodSeconds": 0})
        return pod

    def _renew(self, name: str) -> None:
        body = objects.lease(name, self._offers[name], self._draw.randint(30, 90))
        self._patch(f"{_LEASES}/{offer_lease.PREFIX}{name}", body)

    def _patch(self, path: str, body: Json) -> None:
        self._server.request("PATCH", path, body, content_type=MERGE)

    def _post(self, manifest: Json) -> Json:
        stored: Json = self._server.request("POST", _collection(manifest), manifest)
        return stored

    def _create(self, manifests: Iterator[Json]) -> None:
        def create(manifest: Json) -> None:
            self._post(manifest)

        with ThreadPoolExecutor(self._writers) as pool:
            apply: Callable[..., Iterator[None]] = pool.map if self._writers > 1 else map
            list(apply(create, manifests))


def _collection(manifest: Json) -> str:
    version, metadata = manifest["apiVersion"], manifest["metadata"]
    inside = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{inside}/{manifest['kind'].lower()}s"
