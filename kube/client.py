"""JSON requests and watch streams to the API server."""

import functools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import structlog
from pydantic_core import from_json

from basics.errors import InputError
from basics.printable import printable
from kube.credentials import Credentials, find_credentials
from kube.errors import NoAnswerError, TooLargeError, action, refusal
from kube.http import Response
from kube.nesting import pruned
from kube.transport import NETWORK_ERRORS, Pool, connection_failure

Query = Mapping[str, str | int]

_LONGEST_WAIT_S = 60
_GATHER_S = 0.01
_MAX_LINE_BYTES = 16 << 20  # etcd holds objects of 1.5 MiB by default.
_REUSE_S = 60.0  # The kubelet replaces a token minutes before it expires.
_PLUGIN_REUSE_S = 600.0  # Plugins are slow. A token that expires sooner is renewed on its 401.
_RELOAD_WAIT_S = 0.5  # For credentials that are merely old.
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "slackwater"}


def connect(kubeconfig: Path | None, context: str | None = None) -> "Client":
    """Load credentials, raising InputError if they are missing or bad. Sends nothing yet.

    Without a path: the pod's service account, or else $KUBECONFIG, or else ~/.kube/config.
    """
    return Client(find_credentials(kubeconfig, context))


class Client:
    """Safe to share between threads. Follows tokens and certificates as they are rotated."""

    def __init__(
        self, load: Callable[[], Credentials], *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._load = load
        self._clock = clock
        self._lock = threading.Lock()
        self._credentials = self._checked_load()
        self._loaded_at = clock()
        self._reloading: threading.Thread | None = None
        self._reload_error = ""
        self._pool = Pool(self._credentials)
        self.server, self.namespace = self._credentials.server, self._credentials.namespace

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: Any = None,
        content_type: str = "application/json",
        timeout_s: float = 10,
        max_bytes: int | None = None,
        before_send: Callable[[], None] | None = None,
    ) -> dict[str, Any]:
        """Return the answer or raise ApiError. `timeout_s` bounds each wait for the server.

        `before_send` runs after any wait for credentials or a connection, and may raise ApiError.
        """
        payload = None if body is None else (content_type, json.dumps(body).encode())
        response = self._open(method, path, query or {}, payload, timeout_s, before_send)
        answer = _parse(self._read(response, max_bytes))
        if not isinstance(answer, dict):
            raise NoAnswerError(f"{self.server} did not answer with JSON; is it an API server?")
        return answer

    def stream(self, path: str, *, query: Query, timeout_s: float) -> "Stream":
        """Start a watch. It fails once the server has been silent for `timeout_s`."""
        response = self._open("GET", path, {**query, "watch": "true"}, None, timeout_s)
        response.gather(_GATHER_S)
        return Stream(response, self.server)

    def _open(
        self,
        method: str,
        path: str,
        query: Query,
        payload: tuple[str, bytes] | None,
        timeout_s: float,
        before_send: Callable[[], None] | None = None,
    ) -> Response:
        target = f"{path}?{_encoded(*query.items())}" if query else path
        for reload in (False, True):
            token, pool = self._current(reload=reload, wait_s=timeout_s)
            headers = dict(_HEADERS)
            if token and self.server.startswith("https:"):  # Like kubectl, never in the clear.
                headers["Authorization"] = f"Bearer {token}"
            if payload:
                headers["Content-Type"] = payload[0]
            try:
                body = payload[1] if payload else b""
                response = pool.request(method, target, headers, body, timeout_s, before_send)
            except NETWORK_ERRORS as error:
                raise connection_failure(self.server, error) from error
            if response.status < 300:
                return response
            answer = _parse(self._read(response))
            if response.status != 401:
                break
        verb, resource = action(method, path, watch="watch" in query)
        refused = refusal(self.server, verb, resource, response.status, answer)
        if (told := response.headers.get("retry-after", "")).isdecimal() and len(told) < 9:
            refused.retry_after_s = min(int(told), _LONGEST_WAIT_S)
        raise refused

    def _read(self, response: Response, max_bytes: int | None = None) -> bytes:
        try:
            blocks, size = [], 0
            for block in response:
                blocks.append(block)
                if max_bytes and (size := size + len(block)) > max_bytes:
                    raise TooLargeError(f"{self.server} answered with over {max_bytes} bytes")
            return b"".join(blocks)
        except NETWORK_ERRORS as error:
            raise connection_failure(self.server, error) from error
        finally:
            response.close()

    def _current(self, *, reload: bool, wait_s: float) -> tuple[str, Pool]:
        """A plugin may hang, so it runs on a thread of its own. What we hold may still work."""
        with self._lock:
            reuse_s = _PLUGIN_REUSE_S if self._credentials.from_plugin else _REUSE_S
            due = reload or self._clock() - self._loaded_at >= reuse_s
            if due and not (self._reloading and self._reloading.is_alive()):
                self._loaded_at = self._clock()
                self._reloading = threading.Thread(target=self._reload, name="login", daemon=True)
                self._reloading.start()
            reloading = self._reloading if due else None
        if reloading:
            reloading.join(wait_s if reload else min(wait_s / 2, _RELOAD_WAIT_S))
        with self._lock:
            return self._credentials.token, self._pool

    def _reload(self) -> None:
        try:
            fresh = self._checked_load()
            with self._lock:
                self._adopt(fresh)
        except (InputError, OSError, ValueError) as error:
            if str(error) != self._reload_error:
                structlog.get_logger().warning("credentials_not_renewed", why=str(error))
            self._reload_error = str(error)
        else:
            self._reload_error = ""

    def _adopt(self, fresh: Credentials) -> None:
        if fresh.server != self.server:
            return  # Another cluster's secrets are not for this server.
        if replace(fresh, token="") != replace(self._credentials, token=""):
            self._pool = Pool(fresh)
        self._credentials = fresh

    def _checked_load(self) -> Credentials:
        credentials = self._load()
        # It goes into a header as it is.
        if not (credentials.token.isascii() and credentials.token.isprintable()):
            raise InputError(f"{credentials.source}: the token is not one line of ASCII text")
        if not credentials.verify and credentials.server.startswith("https:"):
            _warn_unverified(credentials.source, credentials.server)
        return credentials


@functools.lru_cache(maxsize=16)
def _encoded(*query: tuple[str, str | int]) -> str:
    """Each of a leader's writes has the same."""
    return urlencode(query)


@functools.cache
def _warn_unverified(source: str, server: str) -> None:
    """Once, for all of a process's clients."""
    text = f"{source}: insecure-skip-tls-verify is set, so anyone could pose as {server}"
    sys.stderr.write(f"warning: {printable(text)}\n")


class Stream:
    """The events of one watch request. Iterating raises ApiError if it is cut or goes silent."""

    def __init__(self, response: Response, server: str) -> None:
        self._response = response
        self._server = server

    def __iter__(self) -> Iterator[Any]:
        """Yield each line's JSON, or None for a line that is not JSON."""
        try:
            for line in split_lines(self._response):
                yield _parse(line)
        except NETWORK_ERRORS as error:
            raise connection_failure(self._server, error) from error

    def interrupt(self) -> None:
        """From any thread, wake the one that is iterating."""
        self._response.interrupt()

    def close(self) -> None:
        self._response.close()


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines, still as bytes, since a chunk may end inside a character.

    What follows the last newline is half an event, and is dropped.
    """
    pending = b""
    for chunk in chunks:
        *lines, pending = (pending + chunk).split(b"\n")
        yield from (line for line in lines if line.strip())
        if len(pending) > _MAX_LINE_BYTES:
            raise NoAnswerError(f"the API server sent an event of over {_MAX_LINE_BYTES >> 20} MiB")


def _parse(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")  # Quicker than `json`, and shares the keys.
    except ValueError:
        pass  # Bad UTF-8, half a surrogate pair or deep nesting in one object must not hide a list.
    try:
        return json.loads(pruned(data).decode(errors="replace"))
    except ValueError:
        return None
