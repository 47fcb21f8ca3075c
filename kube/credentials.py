"""Where the API server is and how to prove who we are: a service account or a kubeconfig."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from basics.errors import InputError
from basics.textfile import read_text
from kube.fields import Json
from kube.namespace import SERVICE_ACCOUNT_DIR

PLUGIN_TIMEOUT_S = 60
_LIMIT_BYTES = 4 << 20
_CHILD = "import sys; sys.path[:] = {!r}; from kube.kubeconfig import main; main({})"


@dataclass(frozen=True)
class Credentials:
    """Certificates and key are in PEM. With no `authority`, the system's are trusted."""

    server: str
    source: str  # Names where these came from, in errors.
    token: str = field(default="", repr=False)
    authority: str = ""
    certificate: str = ""
    key: str = field(default="", repr=False)
    server_name: str = ""
    verify: bool = True
    proxy: str = field(default="", repr=False)
    from_plugin: bool = False
    namespace: str = ""  # That of the kubeconfig's context, if it has one.


class Resolved(NamedTuple):
    """What a kubeconfig's context gives for each field of Credentials: a value, or a file."""

    context: str
    values: Json
    files: dict[str, str]


def find_credentials(
    kubeconfig: Path | None, context: str | None = None
) -> Callable[[], Credentials]:
    """Return a function that reads the credentials afresh on each call.

    With a `context`, a kubeconfig goes before the pod's own account. "" is the current one.
    """
    if kubeconfig is not None:
        return _Kubeconfig([kubeconfig], context or "").load
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    paths = listed or [Path(os.path.expanduser("~/.kube/config"))]
    present = [path for path in paths if os.path.exists(path)]
    in_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    if in_pod and (context is None or not (context or present)):
        return _in_cluster
    if not present:
        why = f"the context {context!r} needs a kubeconfig" if context else "this is not a pod"
        raise InputError(
            f"no Kubernetes credentials: {why}, and {' and '.join(map(str, paths))} "
            "cannot be found; pass --kubeconfig FILE"
        )
    return _Kubeconfig(present, context or "").load


def _in_cluster() -> Credentials:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    try:
        token = read_secret(SERVICE_ACCOUNT_DIR / "token")
        authority = read_secret(SERVICE_ACCOUNT_DIR / "ca.crt")
    except InputError as error:
        raise InputError(
            f"{error}; set automountServiceAccountToken: true on this pod, or pass --kubeconfig"
        ) from error
    return Credentials(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        source=str(SERVICE_ACCOUNT_DIR),
        token=token,
        authority=authority,
    )


def read_secret(path: Path) -> str:
    if text := read_text(path, limit_bytes=_LIMIT_BYTES).strip():
        return text
    raise InputError(f"{path}: empty")


class _Kubeconfig:
    """Resolving takes a process, so it is repeated only after an edit, or to run a plugin."""

    def __init__(self, paths: Sequence[Path], context: str) -> None:
        self._paths = paths
        self._source = os.pathsep.join(map(str, paths))
        self._last: tuple[dict[str, str], Resolved] = {}, Resolved(context, {}, {})

    def load(self) -> Credentials:
        texts = {str(path): read_secret(path) for path in self._paths}
        before, found = self._last
        if texts != before or found.values["from_plugin"]:
            # The context stays: `kubectl config use-context` must not move a running agent.
            found = self._resolve(texts, found.context, first=not before)
            self._last = texts, found
        rotating: Json = {name: read_secret(Path(path)) for name, path in found.files.items()}
        return Credentials(source=self._source, **found.values | rotating)

    def _resolve(self, texts: dict[str, str], context: str, *, first: bool) -> Resolved:
        # Not through the standard streams, on which a plugin may have to ask its user to log in.
        with open(os.memfd_create("kubeconfig"), "r+", encoding="utf-8") as file:
            json.dump([texts, context], file)
            file.seek(0)
            command = [sys.executable, "-I", "-c", _CHILD.format(sys.path, file.fileno())]
            try:
                _run(command, file.fileno(), interactive=first and os.isatty(0))
            except subprocess.TimeoutExpired as error:
                late = f"its credential plugin gave no answer within {PLUGIN_TIMEOUT_S} s"
                raise InputError(f"{self._source}: {late}") from error
            except (OSError, subprocess.CalledProcessError) as error:
                raise InputError(f"{self._source}: the process that reads it failed") from error
            file.seek(0)
            answer = json.load(file)
        if isinstance(answer, str):
            raise InputError(answer)
        return Resolved(*answer)


def _run(command: list[str], channel: int, *, interactive: bool) -> None:
    """A person may take any time to log in. Otherwise the plugin is ended with its parent."""
    with subprocess.Popen(command, pass_fds=[channel], start_new_session=not interactive) as child:
        try:
            if child.wait(None if interactive else PLUGIN_TIMEOUT_S):
                raise subprocess.CalledProcessError(child.returncode, command)
        finally:
            if child.poll() is None and not interactive:
                os.killpg(child.pid, signal.SIGKILL)
