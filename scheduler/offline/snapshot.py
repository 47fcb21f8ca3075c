"""A cluster at one moment: all that a decision depends on, and nothing else of its objects."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from basics.errors import InputError, RunError
from basics.textfile import parse_json, read_text
from kube.api import Api
from kube.client import Client
from kube.clock import ServerClock
from kube.errors import ApiError, ForbiddenError, NotFoundError
from kube.fields import object_key
from kube.namespace import own_namespace
from scheduler import config, state
from scheduler.core.cluster.cluster import Cluster
from scheduler.core.cluster.kept_terms import KeptTerms
from scheduler.core.model.objects import Broken, Pod, Replica, changed, replicated
from scheduler.core.model.storage import held_on
from scheduler.objects.kinds import KINDS, Kind
from scheduler.objects.replicas import read_pods

FORMAT = "slackwater-snapshot"
VERSION = 1
LIMIT_BYTES = 512 << 20
USUAL_NAMESPACES = ("slackwater", "kube-system")


@dataclass(frozen=True)
class Snapshot:
    time: float
    state: state.State
    objects: dict[str, list[Any]]  # By kind.
    source: str
    warnings: tuple[str, ...] = ()
    home: str = ""  # The namespace of the kubeconfig's context. It is not saved.

    def with_config(self, path: Path | None) -> "Snapshot":
        if path is None:
            return self
        loaded = config.load(path)
        changed = replace(self.state, config=loaded.data)
        return replace(self, state=changed, warnings=self.warnings + loaded.warnings)

    def cluster(self) -> tuple[Cluster, list[str]]:
        """With the warnings: the snapshot's, and one for each object that is left out."""
        cluster = Cluster(config.parse(self.state.config, f"{self.source}: config").settings)
        cluster.avoided, cluster.spared = dict(self.state.avoided), set(self.state.spared)
        cluster.gangs.pod_groups.recall(self.state.history.successes)
        warnings, terms = list(self.warnings), KeptTerms()
        terms.recall(self.state.terms)
        for kind in KINDS:
            manifests, are_pods = self.objects.get(kind.name, ()), kind.name == "Pod"
            read = read_pods(manifests) if are_pods else ((r, kind.read(r), []) for r in manifests)
            for raw, value, replicas in read:
                key = object_key(raw, default_namespace="default" if are_pods else "")
                if key is None or isinstance(value, Broken):
                    why = value.why if isinstance(value, Broken) else "it has no name"
                    warnings.append(f"{self.source}: {kind.name} {key or '?'} is left out: {why}")
                elif isinstance(value, Pod):
                    _put_pods(
                        cluster, value, replicas, terms, apart=value.namespace in self.state.terms
                    )
                else:
                    cluster.put(kind.name, key, value)
        for name, why in sorted(cluster.topology.faults.items()) if cluster.hypernodes else ():
            warnings.append(f"HyperNode {name} is left out: {why}")
        return cluster, warnings

    def dumps(self) -> str:
        head = {"format": FORMAT, "version": VERSION, "time": self.time}
        body = {"state": state.to_json(self.state), "objects": self.objects}
        return json.dumps(head | body, separators=(",", ":"))


def _put_pods(
    cluster: Cluster, pod: Pod, replicas: list[Replica], terms: KeptTerms, *, apart: bool
) -> None:
    """`apart`: the leader has saved terms for some pods of their namespace."""
    if not (apart or held_on(pod)):
        return cluster.put_replicas(pod, replicas)
    for each in (pod, *replicated(pod, replicas)):
        node = held_on(each)
        cluster.put("Pod", each.key, changed(each, node=node) if node else terms.recalled(each))
    return None


def read(path: Path) -> Snapshot:
    return loads(read_text(path, limit_bytes=LIMIT_BYTES), str(path))


def loads(text: str, source: str) -> Snapshot:
    # Large JSON of another kind, such as kubectl prints, would take gigabytes to parse.
    is_foreign = len(text) > 1 << 20 and FORMAT not in text
    data = None if is_foreign else _parse(text, source)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{source}: not a file that `slackwater snapshot` wrote")
    if (version := data.get("version")) != VERSION:
        raise InputError(f"{source}: version {version!r:.20}; this slackwater reads {VERSION}")
    time, objects = data.get("time"), data.get("objects")
    if not isinstance(time, int | float) or not 0 <= time < 1e11:
        raise InputError(f"{source}: time: expected seconds since 1970")
    if not (isinstance(objects, dict) and all(isinstance(v, list) for v in objects.values())):
        raise InputError(f"{source}: objects: expected a list of objects for each kind")
    return Snapshot(time, state.from_json(data.get("state"), f"{source}: state"), objects, source)


def _parse(text: str, source: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):  # The other takes ten times as long, and names the cause.
        return parse_json(text, source=source)


def take(client: Client, namespace: str | None, config_path: Path | None) -> Snapshot:
    """With the config and history that the scheduler in `namespace` has published."""
    loaded = config.load(config_path) if config_path else None
    try:
        api, clock = Api(client), ServerClock(client)
        clock.synchronise()
        namespace, saved, warnings = _published(api, namespace)
        if loaded:
            saved, warnings = replace(saved, config=loaded.data), loaded.warnings
        settings = config.parse(saved.config, f"the config in {state.NAME}").settings
        offers = settings.offer_namespace or namespace
        now = clock.now()  # Before the lists, so that slow ones make no Lease look expired.
        objects = {kind.name: list(_objects(api, kind, offers)) for kind in KINDS}
    except ApiError as error:
        raise RunError(str(error)) from error
    return Snapshot(now, saved, objects, client.server, warnings, client.namespace)


def _published(api: Api, given: str | None) -> tuple[str, state.State, tuple[str, ...]]:
    own = own_namespace()
    places = [given] if given else [*([] if own in USUAL_NAMESPACES else [own]), *USUAL_NAMESPACES]
    why = f"no scheduler has run in {' or '.join(places)} (see --scheduler-namespace)"
    for namespace in places:
        try:
            if saved := state.fetch(api, namespace):
                return namespace, saved, ()
        except ForbiddenError as error:
            why = str(error)
    return given or own, state.State(), (f"assuming the built-in settings: {why}",)


def _objects(api: Api, kind: Kind, namespace: str) -> Iterator[Any]:
    try:
        for item in api.list(kind.resource, kind.scope(namespace), timeout_s=60):
            if kind.name != "Lease" or kind.read(item.raw()) is not None:
                yield kind.trimmed(item.raw())
    except NotFoundError:
        if not kind.optional:
            raise
