"""Connection pools that trust what the credentials say to trust."""

import os
import ssl
from typing import Any

import urllib3

from basics.textfile import InputError
from kube.credentials import Credentials, Tls

_POOL_SIZE = 16  # Idle connections kept. More are opened when more threads need one.


def open_pool(credentials: Credentials) -> urllib3.PoolManager:
    """Connects to nothing yet. Raises InputError for an unusable address, certificate or key."""
    tls = credentials.tls
    try:
        url = urllib3.util.parse_url(credentials.server)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError(f"server {credentials.server!r} is not an http or https address")
        options: dict[str, Any] = {"maxsize": _POOL_SIZE, "retries": False}
        if url.scheme == "https":
            options["ssl_context"] = _context(tls)
            options["cert_reqs"] = ssl.CERT_REQUIRED if tls.verify else ssl.CERT_NONE
            options["server_hostname"] = tls.server_name or None
        if credentials.proxy:
            return urllib3.ProxyManager(credentials.proxy, **options)
        return urllib3.PoolManager(**options)
    except ValueError as error:
        raise InputError(f"{credentials.source}: {error}") from error


def _context(tls: Tls) -> ssl.SSLContext:
    try:
        # Text around the PEM blocks may be anything, but OpenSSL takes only ASCII.
        authority = tls.authority.encode("ascii", "replace").decode()
        context = ssl.create_default_context(cadata=authority or None)
    except ssl.SSLError as error:
        raise ValueError("the certificate authority is not a PEM certificate") from error
    if authority:
        # Python 3.13 turned strict checking on, which refuses the certificates of older clusters
        # for lacking an Authority Key Identifier. Chain and host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The CA may be an intermediate.
    context.check_hostname = tls.verify
    if tls.certificate:
        # OpenSSL wants a path. This one is in memory, so the key never reaches a disk.
        with open(os.memfd_create("client-certificate"), "w", encoding="utf-8") as file:
            file.write(f"{tls.certificate}\n{tls.key}\n")
            file.flush()
            try:
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
            except ssl.SSLError as error:
                raise ValueError(
                    "the client certificate and key are not a matching, unencrypted PEM pair"
                ) from error
    return context
