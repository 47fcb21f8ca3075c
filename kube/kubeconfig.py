"""Resolve kubeconfigs with the `kubernetes` package.

Importing that package costs 22 MiB for good, so only a child of `kube.credentials` runs this.
"""

import binascii
import json
import logging
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader

from basics.errors import InputError
from basics.yamltext import parse_yaml
from kube.credentials import Resolved, read_secret
from kube.fields import BadField, Fields

_PEM_FILES = {"authority": "ssl_ca_cert", "certificate": "cert_file", "key": "key_file"}


def main(channel: int) -> None:
    """Replace the question in this open file with its answer, or with the text of an error."""
    with open(channel, "r+", encoding="utf-8") as file:
        texts, name = json.load(file)
        answer: Resolved | str
        try:
            files = {Path(path): _parse(text, path) for path, text in texts.items()}
            answer = _resolve(files, name)
        except InputError as error:
            answer = str(error)
        except (ConfigException, ValueError, TypeError, OSError) as error:
            answer = f"{':'.join(texts)}: {error}"
        file.seek(0)
        json.dump(answer, file)
        file.truncate()


def _parse(text: str, source: str) -> Fields:
    documents = parse_yaml(text, source=source)
    if not documents or not isinstance(documents[0], dict):
        raise InputError(f"{source}: not a kubeconfig")
    return Fields(documents[0])


def _resolve(files: dict[Path, Fields], name: str) -> Resolved:
    config: dict[str, list[ConfigNode]] = {}

    def take(kind: str, name: str) -> tuple[Fields, Path]:
        """As with kubectl, the first file to define a name wins."""
        for path, file in files.items():
            for entry in file.children(f"{kind}s"):
                if entry.text("name") == name:
                    # To the package an empty key is a given one, which hides its alternative.
                    given = {k: v for k, v in entry.child(kind).raw().items() if v}
                    entry.raw().update({"name": name, kind: given})
                    config[f"{kind}s"] = [ConfigNode(kind, entry.raw(), path)]
                    return entry.child(kind), path
        raise BadField(f"{kind}s: none is named {name!r}")

    for file in files.values():
        name = name or file.text("current-context")
    if not name:
        raise BadField("current-context: missing; set it with `kubectl config use-context`")
    names, _ = take("context", name)
    cluster, _ = take("cluster", names.required_text("cluster"))
    user, home = take("user", names.text("user")) if names.text("user") else (Fields(None), Path())
    # The package would pass over these or half honour them, and we would act as someone else.
    for key in ("auth-provider", "username", "as"):
        if user.raw().get(key):
            raise user.bad(key, "not supported; use a token, a client certificate or exec")
    server = cluster.required_text("server").rstrip("/")
    cluster.raw()["server"] = server if "://" in server else f"https://{server}"
    found = Resolved(name, {}, {})
    if token_file := user.text("tokenFile"):  # It rotates, and the package would read it once.
        try:
            read_secret(home.parent / token_file)
        except InputError as error:
            raise user.bad("tokenFile", str(error)) from error
        found.files["token"] = str(home.parent / token_file)
        for key in ("tokenFile", "token", "exec"):
            user.raw().pop(key, None)
    found.values.update(
        server=cluster.text("server"),
        namespace=names.text("namespace"),
        server_name=cluster.text("tls-server-name"),
        verify=not cluster.flag("insecure-skip-tls-verify"),
        proxy=cluster.text("proxy-url"),
        from_plugin=user.has("exec") and not user.has("token"),
    )
    # The package puts keys in files, so those go to memory.
    with TemporaryDirectory(dir="/dev/shm") as scratch:
        loader = KubeConfigLoader(config, name, config_base_path=None, temp_file_path=scratch)
        _load_secrets(loader, scratch, found)
    return found


def _load_secrets(loader: KubeConfigLoader, scratch: str, found: Resolved) -> None:
    # The package only logs a plugin's failure, and then goes on with no credentials.
    logging.getLogger().addHandler(failures := BufferingHandler(100))
    try:
        loader.load_and_set(loaded := SimpleNamespace(api_key={}))
    except binascii.Error as error:
        raise BadField("a certificate's or key's data is not base64-encoded PEM") from error
    for record in failures.buffer:
        raise BadField(f"exec: the credential plugin failed: {record.getMessage()}")
    for header in loaded.api_key.values():
        found.values["token"] = header.removeprefix("Bearer ").strip()
    paths = {name: getattr(loaded, each, None) for name, each in _PEM_FILES.items()}
    if bool(paths["certificate"]) != bool(paths["key"]):
        raise BadField(f"client-{'certificate' if paths['key'] else 'key'}: missing")
    for name, path in paths.items():
        if path and not path.startswith(scratch):
            found.files[name] = path
        elif path:
            found.values[name] = Path(path).read_text("ascii", "ignore")
            if not found.values[name]:
                raise BadField(f"the {name}'s data is not base64-encoded PEM")
