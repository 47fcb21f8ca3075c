"""From the flags to a client and a period. All that can be wrong with them is found here."""

import re
import ssl
import time
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import urllib3

from basics.errors import InputError
from basics.textfile import read_text
from kube.duration import parse_duration
from scheduler.core.model.times import moment
from slackwater.prometheus.client import Prometheus

SHORTEST_S, LONGEST_S = 60, 400 * 86_400
_SECRET_BYTES = 64 << 10
_WEEKS = re.compile(r"^(\d{1,3})w")
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
_HEADER = re.compile(r"([\w-]+)\s*[:=]\s*([ -~]+)", re.ASCII)


class Period(NamedTuple):
    """In whole seconds since the epoch."""

    start_s: int
    end_s: int

    @property
    def seconds(self) -> int:
        return self.end_s - self.start_s

    def as_json(self) -> dict[str, str]:
        return {"start": moment(self.start_s), "end": moment(self.end_s)}


def period_of(args: Namespace) -> Period:
    try:
        # Prometheus's users write weeks too.
        spelled = _WEEKS.sub(
            lambda weeks: f"{7 * int(weeks[1])}d", args.since or args.default_since
        )
        seconds = round(parse_duration(spelled))
    except ValueError as error:
        raise InputError(f"--since: {error}") from error
    if not SHORTEST_S <= seconds <= LONGEST_S:
        raise InputError(f"--since {args.since}: it must be from 1m to 400d")
    end_s = time.time()
    if args.until:
        try:
            until = datetime.fromisoformat(args.until.strip())
        except ValueError as error:
            example = "2026-03-01T00:00Z"
            raise InputError(f"--until: {args.until!r} is not a time such as {example}") from error
        until_s = until.replace(tzinfo=until.tzinfo or UTC).timestamp()
        if not seconds < until_s <= end_s:
            raise InputError(f"--until {args.until}: it must be past, and after 1970")
        end_s = until_s
    return Period(int(end_s) - seconds, int(end_s))


def connect(args: Namespace) -> Prometheus:
    text = args.prometheus.strip()
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        usable = usable and "@" not in url.path + url.query + url.fragment  # A password with a /.
    except ValueError:
        usable = False
    if not usable:  # It is not shown, since it may hold a password.
        raise InputError("--prometheus: not a URL such as http://localhost:9090")
    headers = _headers(args, unquote(url.username or ""), unquote(url.password or ""))
    if not _LOOPBACK.fullmatch(url.hostname or ""):  # It adds a third to the server's work.
        headers.setdefault("accept-encoding", "gzip")
    # What a browser's address bar or another tool's config adds to the server's own URL.
    path = re.sub(r"/(graph|query|api/v1(/query(_range)?)?)?/?$", "", url.path)
    return Prometheus(f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}", headers, _tls(args))


def _headers(args: Namespace, url_user: str, url_password: str) -> dict[str, str]:
    headers, user = {}, args.user or url_user
    if args.token_file and user:
        raise InputError("give --token-file or a user, not both")
    if args.password_file and not user:
        raise InputError("--password-file needs --user")
    if args.token_file:
        token = _secret(args.token_file, "token").strip().removeprefix("Bearer ")
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(f"{args.token_file}: it must hold one token, and nothing else")
        headers["authorization"] = f"Bearer {token}"
    elif user:
        password = _secret(args.password_file, "password") if args.password_file else url_password
        both = f"{user}:{password}"
        headers |= urllib3.make_headers(basic_auth=both, basic_auth_encoding="utf-8")
    for given in args.header:
        if not (header := _HEADER.fullmatch(given.strip())):
            raise InputError("--header: not NAME:VALUE, such as X-Scope-OrgID:team")
        headers[header[1].lower()] = header[2]
    return headers


def _secret(path: Path, what: str) -> str:
    """Spaces at its ends are kept, since a password may have them."""
    lines = [x for x in read_text(path, limit_bytes=_SECRET_BYTES).split("\n") if x.strip()]
    if len(lines) != 1:
        raise InputError(f"{path}: it must hold one {what}, on one line")
    return lines[0]


def _tls(args: Namespace) -> ssl.SSLContext:
    if args.key_file and not args.cert_file:
        raise InputError("--key-file needs --cert-file")
    flag = f"--ca-file {args.ca_file}"
    try:
        context = ssl.create_default_context(cafile=args.ca_file)
        if args.cert_file:
            flag = f"--cert-file {args.cert_file}, or its key"
            context.load_cert_chain(args.cert_file, args.key_file, password="")
    except OSError as error:
        cause = "not in PEM, or encrypted" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"{flag}: cannot use it: {cause}") from error
    if args.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return context
