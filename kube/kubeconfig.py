"""Resolve kubeconfigs with the `kubernetes` package.

Importing that package costs 22 MiB for good, so only a child of `kube.credentials` runs this.
"""

import binascii
import json
import logging
from dataclasses import asdict
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader

from basics.textfile import InputError
from basics.yamltext import parse_yaml
from kube.credentials import Context
from kube.fields import BadField, Fields


def main(channel: int) -> None:
    """Replace the question in this open file with its answer."""
    with open(channel, "r+", encoding="utf-8") as file:
        texts, name = json.load(file)
        try:
            files = {Path(path): _parse(text, path) for path, text in texts.items()}
            answer = asdict(_resolve(files, name))
        except InputError as error:
            answer = {"error": str(error)}
        except (ConfigException, ValueError, TypeError, OSError) as error:
            answer = {"error": f"{':'.join(texts)}: {error}"}
        file.seek(0)
        json.dump(answer, file)
        file.truncate()


def _parse(text: str, source: str) -> Fields:
    documents = parse_yaml(text, source=source)
    if not documents or not isinstance(documents[0], dict):
        raise InputError(f"{source}: not a kubeconfig")
    return Fields(documents[0])


def _resolve(files: dict[Path, Fields], name: str) -> Context:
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
    context = Context(
        name,
        server=server if "://" in server else f"https://{server}",
        server_name=cluster.text("tls-server-name"),
        verify=not cluster.flag("insecure-skip-tls-verify"),
        proxy=cluster.text("proxy-url"),
    )
    cluster.raw()["server"] = context.server  # Certificates are loaded only for https://.
    if token_file := user.text("tokenFile"):  # It rotates, and the package would read it once.
        context.files["tokenFile"] = str(home.parent / token_file)
        for key in ("tokenFile", "token", "exec"):
            user.raw().pop(key, None)
    context.from_plugin = bool(user.child("exec").raw()) and not user.text("token")
    _load_secrets(context, config)
    return context


def _load_secrets(context: Context, config: dict[str, list[ConfigNode]]) -> None:
    # The package only logs a plugin's failure, and then goes on with no credentials.
    logging.getLogger().addHandler(failures := BufferingHandler(100))
    found = SimpleNamespace(api_key={}, ssl_ca_cert=None, cert_file=None, key_file=None)
    # It puts keys in files, so those go to memory.
    with TemporaryDirectory(dir="/dev/shm") as scratch:
        loader = KubeConfigLoader(
            config, context.name, config_base_path=None, temp_file_path=scratch
        )
        try:
            loader.load_and_set(found)
        except binascii.Error as error:
            raise BadField("a certificate's or key's -data is not base64-encoded PEM") from error
        for record in failures.buffer:
            raise BadField(f"exec: the credential plugin failed: {record.getMessage()}")
        for key, path in (
            ("certificate-authority", found.ssl_ca_cert),
            ("client-certificate", found.cert_file),
            ("client-key", found.key_file),
        ):
            if path and not path.startswith(scratch):
                context.files[key] = path
            elif path:
                context.values[key] = Path(path).read_text("ascii", "ignore")
                if not context.values[key]:
                    raise BadField(f"{key}-data: not base64-encoded PEM")
    for header in found.api_key.values():
        context.values["token"] = header.removeprefix("Bearer ").strip()
