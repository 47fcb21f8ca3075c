"""Answers that a real Prometheus does not give, but a proxy or a look-alike does."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3

from basics.errors import InputError, RunError
from slackwater.cli import build_parser
from slackwater.prometheus.access import connect


def success(value="1", **more):
    result = [{"metric": {"a": "b"}, "value": [5, value]}]
    return json.dumps({"status": "success", "data": {"result": result}, **more})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        seen, replies = self.server.seen, self.server.replies
        status, body, headers = replies[min(len(seen), len(replies) - 1)]
        seen.append(self.headers)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        """Quiet."""


@pytest.fixture
def mock(monkeypatch):
    """It gives its `replies` in turn, and then repeats the last."""
    monkeypatch.setattr(urllib3.Retry, "sleep", lambda *_: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.replies = [], [(200, success(), {})]
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


def client(mock, *flags, user=""):
    url = f"--prometheus=http://{user}127.0.0.1:{mock.server_port}"
    return connect(build_parser().parse_args(["backtest", url, *flags]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["a.b-c", " a.b-c \r\n\r\n", "Bearer a.b-c\n"])
def test_a_token_and_headers_are_sent(mock, tmp_path, text, encoding):
    (tmp_path / "token").write_bytes(text.encode(encoding))
    client(mock, f"--token-file={tmp_path}/token", "--header=X-Scope-OrgID: team").at("up", 5)
    assert (mock.seen[0]["Authorization"], mock.seen[0]["X-Scope-OrgID"]) == (
        "Bearer a.b-c",
        "team",
    )


def test_a_password_keeps_its_spaces_and_letters(mock, tmp_path):
    (tmp_path / "password").write_bytes("pä:ss/ \r\n  \r\n".encode())
    client(mock, "--user=ann", f"--password-file={tmp_path}/password").at("up", 5)
    client(mock, user="ann:p%C3%A4:ss%2F%20@").at("up", 5)
    wanted = f"Basic {base64.b64encode('ann:pä:ss/ '.encode()).decode()}"
    assert [each["Authorization"] for each in mock.seen] == [wanted, wanted]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        ((302, "", {"Location": "/login"}), InputError, "302 and points to /login"),
        ((403, "no", {}), InputError, "check --token-file"),
        ((200, "<html>Sign in</html>", {}), InputError, "not as Prometheus's query API"),
        ((200, "[]", {}), InputError, "not as Prometheus's query API"),
        ((200, success("many"), {}), InputError, "not as Prometheus's query API"),
        ((200, "[" * 100_000, {}), InputError, "not as Prometheus's query API"),
        ((200, success()[:40], {}), RunError, "cut off"),
        ((200, success()[:40], {"Content-Length": 999}), RunError, "does not answer"),
        ((200, success(), {"Content-Encoding": "gzip"}), RunError, "does not answer"),
        ((502, "Bad \x1b[2Jgateway", {}), RunError, r"502: Bad \\x1b\[2Jgateway"),
        (
            (500, '{"status": "error", "error": "no\\nstore"}', {}),
            RunError,
            r"no\\nstore; the query",
        ),
    ],
)
def test_an_answer_that_is_not_whole_is_an_error(mock, reply, kind, words):
    mock.replies = [reply]
    with pytest.raises(kind, match=words):
        client(mock).at("up", 5)


def test_a_redirect_is_not_followed_with_the_credentials(mock):
    mock.replies.insert(0, (307, "", {"Location": "/elsewhere"}))
    with pytest.raises(InputError):
        client(mock, user="ann:secret@").at("up", 5)
    assert len(mock.seen) == 1


@pytest.mark.parametrize("status", [429, 502, 504])
def test_a_passing_failure_is_tried_again(mock, status):
    mock.replies.insert(0, (status, "", {}))
    assert client(mock).at("up", 5) == [({"a": "b"}, [(5, 1.0)])]


def test_each_warning_is_kept_once(mock):
    mock.replies = [(200, success(warnings=each), {}) for each in (["a", "b"], ["a"], None)]
    server = client(mock)
    for _ in mock.replies:
        server.at("up", 5)
    assert list(server.warnings) == ["a", "b"]
