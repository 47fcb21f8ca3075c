"""Where the API server is and how to prove who we are: a service account or a kubeconfig.

Importing any part of the `kubernetes` package more than doubles the memory that API access needs,
so it is loaded only to run a kubeconfig's credential plugin.
"""

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from basics.textfile import InputError, read_text
from kube.fields import BadField, Fields

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_LIMIT_BYTES = 4 << 20
_PLUGIN_REUSE_S = 600.0  # Plugins are slow. A token that expires sooner is renewed on its 401.


@dataclass(frozen=True)
class Tls:
    """Certificates and key in PEM. With no `authority`, the system's are trusted."""

    authority: str = ""
    certificate: str = ""
    key: str = field(default="", repr=False)
    server_name: str = ""
    verify: bool = True


@dataclass(frozen=True)
class Credentials:
    server: str
    source: str  # Names where these came from, in errors.
    token: str = field(default="", repr=False)
    tls: Tls = Tls()
    proxy: str = field(default="", repr=False)
    reuse_s: float = 60.0  # The kubelet replaces a token minutes before it expires.


def find_credentials(kubeconfig: Path | None) -> Callable[[], Credentials]:
    """Return a function that reads the credentials afresh on each call."""
    if kubeconfig is not None:
        return _Kubeconfig([kubeconfig]).load
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    paths = listed or [Path(os.path.expanduser("~/.kube/config"))]
    present = [path for path in paths if os.path.exists(path)]
    if not present:
        raise InputError(
            f"no Kubernetes credentials: this is not a pod, and {' and '.join(map(str, paths))} "
            "cannot be found; pass --kubeconfig FILE"
        )
    return _Kubeconfig(present).load


def _in_cluster() -> Credentials:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    try:
        token = _read(SERVICE_ACCOUNT_DIR / "token")
        authority = _read(SERVICE_ACCOUNT_DIR / "ca.crt")
    except InputError as error:
        raise InputError(
            f"{error}; set automountServiceAccountToken: true on this pod, or pass --kubeconfig"
        ) from error
    return Credentials(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        source=str(SERVICE_ACCOUNT_DIR),
        token=token,
        tls=Tls(authority=authority),
    )


def _read(path: Path) -> str:
    if text := read_text(path, limit_bytes=_LIMIT_BYTES).strip():
        return text
    raise InputError(f"{path}: empty")


@dataclass(frozen=True)
class _Entry:
    """A cluster, user or context, with the file that its relative paths start from."""

    fields: Fields
    path: Path

    def content(self, key: str) -> str:
        """The PEM text in `<key>-data`, or else in the file that `<key>` names."""
        if encoded := self.fields.text(f"{key}-data"):
            try:
                return base64.b64decode("".join(encoded.split()), validate=True).decode()
            except ValueError as error:
                raise self.fields.bad(f"{key}-data", "not base64-encoded PEM") from error
        return self.file(key)

    def file(self, key: str) -> str:
        name = self.fields.text(key)
        try:
            return _read(self.path.parent / name) if name else ""
        except InputError as error:
            raise self.fields.bad(key, str(error)) from error


class _Kubeconfig:
    """Files merged as kubectl merges them: the first to define a name wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._source = os.pathsep.join(map(str, paths))
        # Kept from the first load: `kubectl config use-context` must not move a running agent.
        self._context = ""

    def load(self) -> Credentials:
        try:
            return self._credentials([_Entry(_parse(path), path) for path in self._paths])
        except BadField as error:
            raise InputError(f"{self._source}: {error}") from error

    def _credentials(self, files: list[_Entry]) -> Credentials:
        for file in files:
            self._context = self._context or file.fields.text("current-context")
        if not self._context:
            raise BadField("current-context: missing; set it with `kubectl config use-context`")
        context = _named(files, "context", self._context).fields
        cluster = _named(files, "cluster", context.required_text("cluster"))
        server = cluster.fields.required_text("server").rstrip("/")
        credentials = Credentials(
            server=server if "://" in server else f"https://{server}",
            source=self._source,
            tls=Tls(
                authority=cluster.content("certificate-authority"),
                server_name=cluster.fields.text("tls-server-name"),
                verify=not cluster.fields.flag("insecure-skip-tls-verify"),
            ),
            proxy=cluster.fields.text("proxy-url"),
        )
        if not context.text("user"):
            return credentials
        return _as_user(credentials, _named(files, "user", context.text("user")), cluster)


def _parse(path: Path) -> Fields:
    from basics.yamltext import parse_yaml  # Not needed in a pod.

    documents = parse_yaml(_read(path), source=str(path))
    if not documents or not isinstance(documents[0], dict):
        raise InputError(f"{path}: not a kubeconfig")
    return Fields(documents[0])


def _named(files: list[_Entry], kind: str, name: str) -> _Entry:
    for file in files:
        for entry in file.fields.children(f"{kind}s"):
            if entry.text("name") == name:
                return _Entry(entry.child(kind), file.path)
    raise BadField(f"{kind}s: none is named {name!r}")


def _as_user(credentials: Credentials, user: _Entry, cluster: _Entry) -> Credentials:
    # Ignoring one of these would make us act as someone other than the file intends.
    for key in ("auth-provider", "username", "as"):
        if user.fields.raw().get(key):
            raise user.fields.bad(key, "not supported; use a token, a client certificate or exec")
    token = user.file("tokenFile") or user.fields.text("token").strip()
    certificate, key = user.content("client-certificate"), user.content("client-key")
    if not token and not certificate and user.fields.child("exec").raw():
        issued = _run_plugin(user, cluster)
        token = issued.text("token")
        certificate, key = issued.text("clientCertificateData"), issued.text("clientKeyData")
        credentials = replace(credentials, reuse_s=_PLUGIN_REUSE_S)
    if bool(certificate) != bool(key):
        raise user.fields.bad("client-key" if certificate else "client-certificate", "missing")
    tls = replace(credentials.tls, certificate=certificate, key=key)
    return replace(credentials, token=token, tls=tls)


def _run_plugin(user: _Entry, cluster: _Entry) -> Fields:
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    plugin = ConfigNode("exec", user.fields.child("exec").raw())
    try:
        status: Any = ExecProvider(
            plugin, str(user.path.parent), ConfigNode("cluster", cluster.fields.raw())
        ).run()
    except Exception as error:  # The package lets through whatever running the plugin raises.
        raise user.fields.bad("exec", f"the credential plugin failed: {error}") from error
    return Fields(status, "the credential plugin's status")
