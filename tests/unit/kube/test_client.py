import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from kube.client import Client, split_lines
from kube.credentials import Credentials
from kube.errors import ApiError, action
from tests.support.scripted import answer, chunked, failure, stream

EVENTS = [{"a": "离线"}, {"b": "€\u2028"}]
LINES = '{"a":"离线"}\n{"b":"€\u2028"}\n'.encode()


def received(client):
    events = []
    with (
        contextlib.suppress(ApiError),
        contextlib.closing(client.stream("/api/v1/pods", query={}, timeout_s=30)) as opened,
    ):
        for event in opened:
            events.append(event)
    return events


def test_sends_query_and_body_and_returns_the_answer(serve):
    server = serve(answer({"ok": True}))
    result = server.client().request(
        "PATCH", "/api/v1/nodes/n", query={"q": "a=b&c"}, body=[1], content_type="x/patch"
    )
    [request] = server.requests
    assert result == {"ok": True}
    assert (request.method, request.path) == ("PATCH", "/api/v1/nodes/n")
    assert (request.query, request.body) == ({"q": "a=b&c"}, [1])
    assert request.headers["Content-Type"] == "x/patch"


def test_threads_get_their_own_answers(serve):
    client = serve(*[lambda handler: answer({"path": handler.path})(handler)] * 40).client()
    paths = [f"/{number}" for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda path: client.request("GET", path)["path"], paths)) == paths


def test_a_chunk_may_end_at_any_byte(serve):
    server = serve()
    client = server.client()
    for offset in range(1, len(LINES)):
        server.add(stream(chunked(LINES[:offset], LINES[offset:]), then="end"))
        assert received(client) == EVENTS, offset


def test_a_connection_cut_at_any_byte_yields_just_the_whole_events(serve):
    server = serve()
    client = server.client()
    wire = chunked(LINES)
    start = wire.index(LINES)
    for offset in range(len(wire) + 1):
        server.add(stream(wire[:offset], then="cut"))
        whole = LINES[: max(offset - start, 0)].count(b"\n")
        assert received(client) == EVENTS[:whole], offset


def test_an_endless_line_is_refused():
    with pytest.raises(ApiError, match="over 16 MiB"):
        list(split_lines([b"x" * (9 << 20)] * 2))


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/api/v1/pods", ("list", "pods")),
        ("GET", "/api/v1/namespaces/a", ("get", "namespaces")),
        ("POST", "/api/v1/namespaces/a/events", ("create", "events")),
        ("POST", "/api/v1/namespaces/a/pods/b/eviction", ("create", "pods/eviction")),
        ("PATCH", "/api/v1/nodes/n/status", ("patch", "nodes/status")),
        ("PUT", "/apis/coordination.k8s.io/v1/namespaces/a/leases/b", ("update", "leases")),
        ("GET", "/version", ("get", "/version")),
    ],
)
def test_requests_are_named_as_a_role_names_them(method, path, expected):
    assert action(method, path, watch=False) == expected


@pytest.mark.parametrize(
    ("message", "has_remedy"),
    [('User "a" cannot list resource "pods"', True), ("denied by a webhook", False)],
)
def test_a_403_suggests_a_role_only_when_one_would_help(serve, message, has_remedy):
    with pytest.raises(ApiError, match="cannot list pods") as caught:
        serve(failure(403, message)).client().request("GET", "/api/v1/pods")
    assert caught.value.status == 403
    assert message in str(caught.value)
    assert ('grant this account the verb "list" on "pods"' in str(caught.value)) == has_remedy


@pytest.mark.parametrize(
    ("replies", "status", "cause"),
    [
        pytest.param([answer(b"<html>", 502)], 502, "answered 502", id="gateway"),
        pytest.param([answer(b"<html>")], None, "is it an API server", id="not-json"),
        pytest.param([stream(b"9\r\n{", then="cut")], None, "was cut", id="cut"),
        pytest.param([failure(401)] * 2, 401, "may have expired", id="refused-twice"),
    ],
)
def test_failures_name_the_server_and_the_cause(serve, replies, status, cause):
    server = serve(*replies)
    with pytest.raises(ApiError, match=cause) as caught:
        server.client().request("GET", "/api/v1/pods")
    assert caught.value.status == status
    assert server.url in str(caught.value)
    assert len(server.requests) == len(replies)


def test_a_server_that_never_answers_times_out(serve):
    with pytest.raises(ApiError, match="did not answer in time"):
        serve().client().request("GET", "/api", timeout_s=0.05)


def test_a_closed_port_gives_a_plain_message():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ApiError) as caught:
            Client(lambda: Credentials(url, source="test")).request("GET", "/api")
    assert str(caught.value) == f"cannot reach the API server at {url}: Connection refused"
