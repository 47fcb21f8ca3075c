"""Where the API server is and how to prove who we are: a service account or a kubeconfig."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from basics.textfile import InputError, read_text
from kube.namespace import SERVICE_ACCOUNT_DIR

_LIMIT_BYTES = 4 << 20
_PLUGIN_REUSE_S = 600.0  # Plugins are slow. A token that expires sooner is renewed on its 401.
_REUSE_S = 60.0  # The kubelet replaces a token minutes before it expires.
_CHILD = "import sys; sys.path[:] = {!r}; from kube.kubeconfig import main; main({})"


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
    reuse_s: float = _REUSE_S


@dataclass
class Context:
    """A kubeconfig's context, resolved. Secrets go by its keys, such as `client-key`."""

    name: str
    server: str
    server_name: str
    verify: bool
    proxy: str = field(repr=False)
    from_plugin: bool = False
    values: dict[str, str] = field(default_factory=dict, repr=False)
    files: dict[str, str] = field(default_factory=dict)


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


class _Kubeconfig:
    """Resolving takes a process, so it is repeated only after an edit, or to run a plugin."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._source = os.pathsep.join(map(str, paths))
        self._resolved: tuple[dict[str, str], Context] | None = None

    def load(self) -> Credentials:
        texts = {str(path): _read(path) for path in self._paths}
        before, context = self._resolved or (None, None)
        if context is None or context.from_plugin or texts != before:
            # The name stays: `kubectl config use-context` must not move a running agent.
            context = self._resolve(texts, context.name if context else "")
            self._resolved = texts, context
        secrets = dict(context.values)
        for key, path in context.files.items():
            try:
                secrets[key] = _read(Path(path))
            except InputError as error:
                raise InputError(f"{self._source}: {key}: {error}") from error
        certificate, key = secrets.get("client-certificate", ""), secrets.get("client-key", "")
        if bool(certificate) != bool(key):
            missing = "client-key" if certificate else "client-certificate"
            raise InputError(f"{self._source}: {missing}: missing")
        authority = secrets.get("certificate-authority", "")
        return Credentials(
            server=context.server,
            source=self._source,
            token=secrets.get("tokenFile") or secrets.get("token", ""),
            tls=Tls(authority, certificate, key, context.server_name, context.verify),
            proxy=context.proxy,
            reuse_s=_PLUGIN_REUSE_S if context.from_plugin else _REUSE_S,
        )

    def _resolve(self, texts: dict[str, str], name: str) -> Context:
        # Not through the standard streams, on which a plugin may have to ask its user to log in.
        with open(os.memfd_create("kubeconfig"), "r+", encoding="utf-8") as file:
            json.dump([texts, name], file)
            file.seek(0)
            command = [sys.executable, "-I", "-c", _CHILD.format(sys.path, file.fileno())]
            try:
                subprocess.run(command, pass_fds=[file.fileno()], check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise InputError(f"{self._source}: the process that reads it failed") from error
            file.seek(0)
            answer = json.load(file)
        if "error" in answer:
            raise InputError(answer["error"])
        return Context(**answer)
