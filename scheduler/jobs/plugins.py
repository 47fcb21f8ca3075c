"""Job plugins, which prepare pods for a framework."""

import re
import shlex
from collections.abc import Mapping, Sequence

from kube.fields import Fields, Json
from kube.resources import CONFIG_MAPS, NETWORK_POLICIES, SERVICES
from scheduler.jobs.manifests import Plugin, all_containers, append, owned, selector
from scheduler.jobs.metadata import TASK_NAME
from scheduler.jobs.spec import Job, Task
from scheduler.jobs.validation import choice

_SERVICE_NAME = re.compile(r"[a-z][-a-z0-9]{0,62}")
_SWITCH = {"true": True, "1": True, "t": True, "false": False, "0": False, "f": False}


class Env(Plugin):
    """Tells each container its pod's index within the task."""

    def __init__(self, job: Job, arguments: Sequence[str]) -> None:
        super().__init__(job, arguments)
        _flags(arguments, {})

    def edit(self, pod: Json, task: Task, index: int) -> None:
        names = ("VK_TASK_INDEX", "VC_TASK_INDEX")
        _add_variables(pod, [{"name": name, "value": str(index)} for name in names])


class Svc(Plugin):
    """Gives each pod a DNS name, and the names of all the others."""

    def __init__(self, job: Job, arguments: Sequence[str]) -> None:
        super().__init__(job, arguments)
        flags = _flags(arguments, {"publish-not-ready-addresses": "", "disable-network-policy": ""})
        self._publish, self._open = (_switch(flags, name) for name in flags)
        self._map_name = f"{job.name}-svc"
        _check_name(job.name, "a Service")
        for task in job.tasks.values():
            _check_name(job.pod_name(task.name, max(task.replicas - 1, 0)), "a host")

    def objects(self) -> list[Json]:
        job, pods = self.job, selector(self.job)
        data = {}
        for task in job.tasks.values():
            hosts = list(dict.fromkeys(_host(job, task, i) for i in range(task.replicas)))
            data[f"{task.name.replace('-', '_')}.host"] = "\n".join(hosts)
            data |= zip(_host_variables(task), (",".join(hosts), str(len(hosts))), strict=True)
        service: Json = {"clusterIP": "None", "selector": pods}
        service["publishNotReadyAddresses"] = self._publish or None
        made = [
            owned(job, CONFIG_MAPS, self._map_name, data=data),
            owned(job, SERVICES, job.name, spec=service),
        ]
        if not self._open:
            peers = {"podSelector": {"matchLabels": pods}}
            rules = {**peers, "policyTypes": ["Ingress"], "ingress": [{"from": [peers]}]}
            made.append(owned(job, NETWORK_POLICIES, job.name, spec=rules))
        return made

    def edit(self, pod: Json, task: Task, index: int) -> None:
        spec, name = pod["spec"], self._map_name
        spec["hostname"], spec["subdomain"] = _host(self.job, task, index).split(".")
        append(spec, "volumes", {"name": name, "configMap": {"name": name}})
        for container in all_containers(pod):
            append(container, "volumeMounts", {"name": name, "mountPath": "/etc/volcano"})
        variables = [
            {"name": key, "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}}
            for each in self.job.tasks.values()
            for key in _host_variables(each)
        ]
        _add_variables(pod, variables)


class Ray(Plugin):
    """Starts a Ray head, and workers that join it."""

    def __init__(self, job: Job, arguments: Sequence[str]) -> None:
        super().__init__(job, arguments)
        roles = {"head": "head", "worker": "worker"}
        containers = {"headContainer": "head", "workerContainer": "worker"}
        ports = {"port": "6379", "dashboardPort": "8265", "clientPort": "10001"}
        flags = _flags(arguments, roles | containers | ports)
        gcs, dashboard, client = (_port(flags, name) for name in ports)
        self._ports = {"gcs": gcs, "dashboard": dashboard, "client-server": client}
        if len({gcs, dashboard, client}) < 3:
            raise ValueError("--port, --dashboardPort and --clientPort must all differ")
        self._head = flags["head"]
        if self._head not in job.tasks:
            raise ValueError(f"the job has no task {self._head[:80]!r}; name the head with --head")
        if self._head == flags["worker"]:
            raise ValueError("--head and --worker name the same task")
        _check_name(f"{job.name}-head-svc", "a Service")
        address = f"{_host(job, job.tasks[self._head], 0)}:{gcs}"
        head = ["--head", "--block", "--dashboard-host=0.0.0.0", f"--port={gcs}"]
        head += [f"--dashboard-port={dashboard}", f"--ray-client-server-port={client}"]
        self._options = {
            (self._head, flags["headContainer"]): head,
            (flags["worker"], flags["workerContainer"]): ["--block", f"--address={address}"],
        }
        for role, (task, container) in zip(roles, self._options, strict=True):
            if task not in job.tasks:
                if len(job.tasks) > 1:
                    self.warnings.append(f"no task is named {task[:80]!r}; see --worker")
            elif container not in _names(job.tasks[task].template.spec["containers"]):
                self.warnings.append(
                    f"task {task} has no container {container[:80]!r}, so its command stays as it "
                    f"is; see --{role}Container"
                )

    def objects(self) -> list[Json]:
        ports = [
            {"name": name, "port": port, "targetPort": port, "protocol": "TCP"}
            for name, port in self._ports.items()
        ]
        spec: Json = {"selector": selector(self.job) | {TASK_NAME: self._head}, "ports": ports}
        return [owned(self.job, SERVICES, f"{self.job.name}-head-svc", spec=spec)]

    def edit(self, pod: Json, task: Task, index: int) -> None:
        for container in pod["spec"]["containers"]:
            options = self._options.get((task.name, container["name"]))
            if options is None:
                continue
            # With exec, Ray and not the shell receives the signal to stop.
            container["command"] = ["sh", "-c", shlex.join(["exec", "ray", "start", *options])]
            if task.name == self._head:
                self._declare_ports(container)

    def _declare_ports(self, container: Json) -> None:
        declared = container.get("ports") or []
        for name, port in self._ports.items():
            if all(each.get("containerPort") != port for each in declared):
                label = {} if name in _names(declared) else {"name": name}
                append(container, "ports", {**label, "containerPort": port})


class HcclRank(Plugin):
    """Numbers the masters and then the workers, for Ascend's collective library."""

    def __init__(self, job: Job, arguments: Sequence[str]) -> None:
        super().__init__(job, arguments)
        master, worker = _flags(arguments, {"master": "master", "worker": "worker"}).values()
        masters = job.tasks[master].replicas if master in job.tasks else 0
        self._first = {worker: masters, master: 0}
        if not self._first.keys() & job.tasks.keys():
            self.warnings.append(f"no task is named {master[:80]!r} or {worker[:80]!r}")

    def edit(self, pod: Json, task: Task, index: int) -> None:
        ranks = [
            str(variable["value"])
            for container in pod["spec"]["containers"]
            for variable in container.get("env") or ()
            if variable.get("name") == "RANK" and re.fullmatch("[0-9]+", str(variable.get("value")))
        ]
        if task.name in self._first:
            ranks.append(str(self._first[task.name] + index))
        if ranks:
            pod["metadata"]["annotations"].setdefault("hccl/rankIndex", ranks[0])


PLUGINS: dict[str, type[Plugin]] = {"env": Env, "svc": Svc, "ray": Ray, "hcclrank": HcclRank}


def parse_plugins(job: Job, spec: Fields) -> dict[str, Plugin]:
    """Raises BadField."""
    try:
        asked = {choice(name, PLUGINS): given for name, given in job.spec.plugins.items()}
    except ValueError as error:
        raise spec.bad("plugins", str(error)) from None
    if "ray" in asked:
        asked.setdefault("svc", ())
    plugins = {}
    for name in sorted(asked):
        try:
            plugins[name] = PLUGINS[name](job, asked[name])
        except ValueError as error:
            raise spec.bad(f"plugins.{name}", str(error)) from None
    return plugins


def _flags(arguments: Sequence[str], defaults: Mapping[str, str]) -> dict[str, str]:
    """Go's flags: one dash or two, and the value after = or next. A switch has no default."""
    values = dict(defaults)
    rest = iter(filter(None, map(str.strip, arguments)))
    for argument in rest:
        name, equals, value = argument.lstrip("-").partition("=")
        if not argument.startswith("-") or name not in defaults:
            known = ", ".join(f"--{each}" for each in defaults) or "none"
            raise ValueError(f"unknown argument {argument[:80]!r}; it takes {known}")
        if not equals:
            value = next(rest, "") if defaults[name] else "true"
        if not value:
            raise ValueError(f"--{name} needs a value")
        values[name] = value
    return values


def _switch(flags: Mapping[str, str], name: str) -> bool:
    text = flags[name].lower() or "false"
    if text not in _SWITCH:
        raise ValueError(f"--{name}: {text[:80]!r} is neither true nor false")
    return _SWITCH[text]


def _port(flags: Mapping[str, str], name: str) -> int:
    text = flags[name]
    if not (re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise ValueError(f"--{name}: {text[:80]!r} is not a port from 1 to 65535")
    return int(text)


def _check_name(name: str, what: str) -> None:
    if not _SERVICE_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name {what}, which takes a letter and then at most 62 letters, "
            "digits and dashes; rename the job"
        )


def _host(job: Job, task: Task, index: int) -> str:
    spec = task.template.spec
    hostname = spec.get("hostname") or job.pod_name(task.name, index)
    return f"{hostname}.{spec.get('subdomain') or job.name}"


def _host_variables(task: Task) -> tuple[str, str]:
    name = task.name.replace("-", "_").upper()
    return f"VC_{name}_HOSTS", f"VC_{name}_NUM"


def _names(items: Sequence[Json]) -> list[str | None]:
    return [item.get("name") for item in items]


def _add_variables(pod: Json, variables: Sequence[Json]) -> None:
    """Ours go first, so that the template's can refer to them as $(NAME), or replace them."""
    for container in all_containers(pod):
        own = container.get("env") or []
        container["env"] = [each for each in variables if each["name"] not in _names(own)] + own
