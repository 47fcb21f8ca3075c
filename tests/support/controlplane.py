"""A real etcd and kube-apiserver on loopback, with RBAC on.

There is no kubelet and no controller manager, so the methods here do their part.
"""

import contextlib
import copy
import secrets
import socket
import subprocess
import time
from pathlib import Path

import yaml

from kube.client import connect
from kube.errors import ApiError
from tests.support.certificates import Authority, new_key, pem
from tests.support.tools import conda_tool

AGENT_ACCOUNT = "slackwater-agent"
MANIFEST = Path(__file__).parents[2] / "packaging" / "slackwater.yaml"
MERGE_PATCH = "application/merge-patch+json"

_RBAC = "rbac.authorization.k8s.io"


def wait_until(condition, what, timeout_s=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.01)
    return result


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def write_kubeconfig(path, cluster, user):
    """Write a kubeconfig with one cluster and one user, given as their maps of settings."""
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


class ControlPlane:
    """Use as a context manager. State and logs go into `directory`.

    On a slow machine raise `timeout_s`. `find_tool` maps a program's name to its path.
    """

    def __init__(
        self, directory, *, timeout_s=120, apiserver_flags=(), etcd_flags=(), find_tool=conda_tool
    ):
        self.directory = Path(directory)
        self.timeout_s = timeout_s
        self.apiserver_flags = list(apiserver_flags)
        self._etcd_flags = list(etcd_flags)
        self._find_tool = find_tool
        self._processes = {}
        self._agent_namespace = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        # Install first: the ports could be taken while that runs.
        self._programs = {name: self._find_tool(name) for name in ("etcd", "kube-apiserver")}
        self.port, etcd_port, peer_port = free_ports(3)
        self.server = f"https://127.0.0.1:{self.port}"
        self.etcd_url = f"http://127.0.0.1:{etcd_port}"
        self._write_secrets()
        peer_url = f"http://127.0.0.1:{peer_port}"
        self._spawn(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            *self._etcd_flags,
        )
        self.start_apiserver()

    def stop(self):
        for name in reversed(list(self._processes)):
            self._kill(name)

    def start_apiserver(self):
        """Start it, on the same port and data as before, and wait until it is ready."""
        directory = self.directory
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # It would refuse a loopback address.
            f"--secure-port={self.port}",
            "--permit-address-sharing",  # Rebind the port at once after a restart.
            f"--tls-cert-file={directory / 'server.pem'}",
            f"--tls-private-key-file={directory / 'server.pem'}",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={directory / 'tokens.csv'}",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={directory / 'accounts.key'}",
            f"--service-account-signing-key-file={directory / 'accounts.key'}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--allow-privileged",
            # Both wait for the controller manager: for default accounts, and to lift a taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self.apiserver_flags,
        )
        wait_until(self._is_ready, f"the API server; see {directory}", self.timeout_s)

    @property
    def apiserver_pid(self):
        return self._processes["kube-apiserver"].pid

    def stop_apiserver(self):
        """Kill it, as a crash would."""
        self._kill("kube-apiserver")

    def request(self, method, path, body=None, **options):
        """A request as the administrator."""
        return self.admin.request(method, path, body=body, timeout_s=self.timeout_s, **options)

    def create(self, manifest, namespace="default"):
        """Create any object whose plural is its kind plus "s"; one that exists is left alone."""
        version, kind = manifest["apiVersion"], manifest["kind"]
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if kind not in ("Namespace", "Node") and not kind.startswith("Cluster"):
            namespace = manifest["metadata"].get("namespace", namespace)
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            path += f"/namespaces/{namespace}"
        path += f"/{kind.lower()}s"
        try:
            return self.request("POST", path, manifest)
        except ApiError as error:
            if error.status != 409 or kind == "Pod":
                raise
        return self.request("GET", f"{path}/{manifest['metadata']['name']}")

    def create_node(self, name="node-1", *, cpu="8", memory="32Gi", labels=None, annotations=None):
        resources = {"cpu": cpu, "memory": memory, "pods": "110"}
        return self.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": labels, "annotations": annotations},
                "status": {
                    "capacity": resources,
                    "allocatable": resources,
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            }
        )

    def create_pod(self, manifest):
        """Create a pod, report its status, and return it as stored.

        The server chooses the UID and works out the QoS class, whatever the manifest says.
        """
        manifest = copy.deepcopy(manifest)
        manifest["metadata"].pop("uid", None)
        status = manifest.pop("status", {})
        status.pop("qosClass", None)
        metadata = self.create(manifest)["metadata"]
        return self.patch_pod(
            metadata["name"], {"status": status}, metadata["namespace"], subresource="/status"
        )

    def patch_pod(self, name, patch, namespace="default", *, subresource=""):
        path = f"/api/v1/namespaces/{namespace}/pods/{name}{subresource}"
        return self.request("PATCH", path, patch, content_type=MERGE_PATCH)

    def delete_pod(self, name, namespace="default", *, grace_s=0):
        """With a grace period the pod stays terminating, since no kubelet ends it."""
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        self.request("DELETE", path, query={"gracePeriodSeconds": grace_s})

    def events_for(self, name, namespace="default"):
        query = {"fieldSelector": f"involvedObject.name={name}"}
        return self.request("GET", f"/api/v1/namespaces/{namespace}/events", query=query)["items"]

    def kubeconfig(self, name, user):
        cluster = {"server": self.server, "certificate-authority": str(self.ca_file)}
        return write_kubeconfig(self.directory / f"{name}.kubeconfig", cluster, user)

    def token(self, account, namespace="default"):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": {"expirationSeconds": 7200}})["status"]["token"]

    def create_account(self, name, rules):
        """Create a service account in `default` that holds just these cluster-wide rules."""
        metadata = {"name": name}
        self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        common = {"apiVersion": f"{_RBAC}/v1", "metadata": metadata}
        self.create({**common, "kind": "ClusterRole", "rules": rules})
        self.create(
            {
                **common,
                "kind": "ClusterRoleBinding",
                "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
            }
        )
        self._wait_for_grant(name, "default", rules[0]["verbs"][0], rules[0]["resources"][0])

    @property
    def agent_kubeconfig(self):
        """The path of a kubeconfig that may do only what the shipped manifest lets the agent do."""
        if self._agent_namespace is None:
            self._agent_namespace = self._install_agent_role()
            token = self.token(AGENT_ACCOUNT, self._agent_namespace)
            self._agent_kubeconfig = self.kubeconfig("agent", {"token": token})
        return self._agent_kubeconfig

    def _install_agent_role(self):
        namespaces = {}
        for manifest in filter(None, yaml.safe_load_all(MANIFEST.read_text())):
            if manifest["kind"] == "ServiceAccount":
                metadata = self.create(manifest)["metadata"]
                namespaces[metadata["name"]] = metadata["namespace"]
            elif manifest["apiVersion"].startswith(_RBAC):
                self.create(manifest)
        self._wait_for_grant(AGENT_ACCOUNT, namespaces[AGENT_ACCOUNT], "list", "pods")
        return namespaces[AGENT_ACCOUNT]

    def _wait_for_grant(self, account, namespace, verb, resource):
        """The authorizer learns of new roles through a watch, a moment after they are stored."""
        spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "resourceAttributes": {"verb": verb, "resource": resource},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(
            lambda: self.request("POST", path, {"spec": spec})["status"]["allowed"],
            f"{account} to be allowed to {verb} {resource}",
            self.timeout_s,
        )

    def _write_secrets(self):
        directory = self.directory
        directory.mkdir(parents=True, exist_ok=True)
        self.authority = Authority()
        self.ca_file = directory / "ca.crt"
        self.ca_file.write_text(self.authority.pem)
        (directory / "server.pem").write_text("".join(self.authority.issue("127.0.0.1")))
        (directory / "accounts.key").write_text(pem(new_key()))
        token = secrets.token_hex(16)
        (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.admin_kubeconfig = self.kubeconfig("admin", {"token": token})
        self.admin = connect(self.admin_kubeconfig)

    def _is_ready(self):
        for name, process in self._processes.items():
            if process.poll() is not None:
                log = (self.directory / f"{name}.log").read_text(errors="replace")
                raise RuntimeError(f"{name} exited with {process.returncode}:\n{log[-3000:]}")
        try:
            self.admin.stream("/readyz", query={}, timeout_s=self.timeout_s).close()  # Not JSON.
            self.request("GET", "/api/v1/namespaces/default")
        except ApiError:
            time.sleep(0.2)
            return False
        return True

    def _spawn(self, name, *flags):
        with open(self.directory / f"{name}.log", "ab") as log:
            self._processes[name] = subprocess.Popen(
                [self._programs[name], *flags], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()
