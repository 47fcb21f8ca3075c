"""Prometheus's query API. An answer is whole, or it is an error."""

import json
import math
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

import urllib3

from basics.errors import InputError, RunError
from basics.printable import printable

MAX_POINTS = 11_000  # Prometheus refuses a range of more.
TIMEOUT = urllib3.Timeout(connect=10, read=130)  # Its own limit on a query is two minutes.
_RETRIES = urllib3.Retry(
    total=2,
    other=0,
    backoff_factor=0.5,
    allowed_methods=None,
    status_forcelist=(429, 502, 504),
    raise_on_status=False,
    redirect=False,
    respect_retry_after_header=False,
)
_TOO_MUCH = ("too many samples", "timed out", "deadline exceeded")

Sample = tuple[float, float]
"""Seconds since the epoch, and a finite value."""


class Series(NamedTuple):
    labels: Mapping[str, str]
    samples: list[Sample]

    @property
    def key(self) -> frozenset[tuple[str, str]]:
        return frozenset(each for each in self.labels.items() if each[0] != "__name__")


class TooMuch(RunError):  # noqa: N818
    """The server might answer a smaller question."""


class Prometheus:
    def __init__(self, url: str, headers: Mapping[str, str], tls: ssl.SSLContext) -> None:
        """`url` holds no password, since errors show it."""
        self.url = url
        self.warnings: dict[str, None] = {}
        """The server's own, each once. Thanos tells so of a store that did not answer."""
        verify = tls.verify_mode != ssl.CERT_NONE
        self._pool = urllib3.PoolManager(
            headers=headers,
            ssl_context=tls,
            cert_reqs=tls.verify_mode,
            assert_hostname=None if verify else False,
            maxsize=4,
        )

    def at(self, query: str, time_s: float) -> list[Series]:
        """One sample of each series, or all of them if the query ends in a range."""
        return self._ask("query", query=query, time=f"{time_s:.3f}")

    def over(self, query: str, start_s: float, end_s: float, step_s: float) -> list[Series]:
        """At `start_s` and each step up to `end_s`, in as many pages as the server needs."""
        points = math.floor((end_s - start_s) / step_s + 1e-6) + 1
        found: dict[frozenset[tuple[str, str]], Series] = {}
        done, page = 0, MAX_POINTS
        while done < points:
            page = min(page, points - done)
            try:
                answer = self._ask(
                    "query_range",
                    query=query,
                    start=f"{start_s + done * step_s:.3f}",
                    end=f"{start_s + (done + page - 1) * step_s:.3f}",
                    step=f"{step_s:.3f}",
                )
            except TooMuch:
                if page == 1:
                    raise
                page = (page + 1) // 2  # For the later pages too, since a refusal is costly.
                continue
            for labels, samples in answer:
                found.setdefault(frozenset(labels.items()), Series(labels, [])).samples.extend(
                    samples
                )
            done += page
        return list(found.values())

    def _ask(self, route: str, **fields: str) -> list[Series]:
        try:
            reply = self._pool.request(
                "POST",
                f"{self.url}/api/v1/{route}",
                fields=fields,
                encode_multipart=False,
                timeout=TIMEOUT,
                retries=_RETRIES,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            remedy = "; see --ca-file" if "CERTIFICATE_VERIFY_FAILED" in str(cause) else ""
            raise RunError(
                f"{self.url} does not answer: {printable(str(cause))}{remedy}"
            ) from error
        try:
            body = json.loads(reply.data)
            if reply.status != 200 or body["status"] != "success":
                raise self._refusal(reply, f"{body['error']}", fields["query"])
            self.warnings |= dict.fromkeys(map(str, body.get("warnings") or ()))
            return [_series(each) for each in body["data"]["result"]]
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise self._refusal(reply, "", fields["query"]) from error

    def _refusal(self, reply: urllib3.BaseHTTPResponse, said: str, query: str) -> Exception:
        start = f"{self.url} answers {reply.status}"
        said = printable(said[:300])
        if reply.status in (401, 403):
            return InputError(f"{start}: check --token-file, or --user and --password-file")
        if place := reply.get_redirect_location():
            return InputError(f"{start} and points to {printable(place[:200])}")
        if any(words in said for words in _TOO_MUCH):
            return TooMuch(f"{start}: {said}; a narrower --selector asks for less")
        if said:
            return RunError(f"{start}: {said}; the query was {printable(query[:300])}")
        if reply.status == 200 and reply.data.startswith(b'{"status"') and reply.data[-1:] != b"}":
            return RunError(f"{start}, but the answer is cut off")
        if reply.status in (200, 404, 405):
            return InputError(f"{start}, but not as Prometheus's query API does; check the URL")
        return RunError(f"{start}: {printable(reply.data[:200].decode(errors='replace').strip())}")


def _series(result: Any) -> Series:
    pairs = result["values"] if "values" in result else [result["value"]]
    samples = [(time_s, value) for time_s, text in pairs if math.isfinite(value := float(text))]
    return Series(dict(result["metric"]), samples)
