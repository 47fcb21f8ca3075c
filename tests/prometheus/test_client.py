"""The client against a real Prometheus."""

import json
import os
import shutil
import signal
import threading

import pytest

from basics.errors import InputError, RunError
from slackwater.cli import build_parser
from slackwater.prometheus.access import connect
from slackwater.prometheus.client import TooMuch
from slackwater.prometheus.promql import Selector
from tests.support.certificates import Authority
from tests.support.prometheus import Server, backfill

START_S = 1_700_000_000
RAMP = [(START_S + 10 * step, step) for step in range(25_000)]
NAMES = [
    "a.c",
    "abc",
    'x"} or up{a="',
    "b\\d\\",
    "two\nlines",
    "(a|b)*[^$]{2}+?",
    "é 節🙂",
    "\x1b\ufffd",
]
PASSWORD, HASH = "secret", "$2b$04$iQnCrMeE47OrVd9SZoFu6O399VJsV4lrfe.XJI6DNsBXwzh8rlGQ2"  # bcrypt


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    series = [("ramp", {}, RAMP), ("late", {}, RAMP[-3:])]
    series += [("named", {"name": name}, RAMP[:1]) for name in NAMES]
    backfill(directory, series)
    return directory


@pytest.fixture
def directory(history, tmp_path):
    return shutil.copytree(history, tmp_path / "server")


def client(url, *flags):
    return connect(build_parser().parse_args(["backtest", f"--prometheus={url}", *flags]))


@pytest.fixture(scope="module")
def prometheus(history, tmp_path_factory):
    with Server(shutil.copytree(history, tmp_path_factory.mktemp("plain") / "server")) as server:
        yield client(server.url)


@pytest.mark.parametrize("points", [1, 11_000, 11_001, 11_002, 25_000])
def test_pages_join_with_no_point_lost_or_repeated(prometheus, points):
    (series,) = prometheus.over("ramp", START_S, RAMP[points - 1][0] + 9, 10)
    assert series.samples == RAMP[:points]


def test_series_that_differ_in_name_alone_stay_apart(prometheus):
    found = prometheus.over('{__name__=~"ramp|late"}', START_S, RAMP[-1][0], 10)
    assert {x.labels["__name__"]: x.samples for x in found} == {"ramp": RAMP, "late": RAMP[-3:]}


def test_an_instant_query_gives_one_sample_or_a_range(prometheus):
    assert prometheus.at("ramp", START_S + 25)[0].samples == [(START_S + 25, 2)]
    assert prometheus.at("ramp[20s]", START_S + 25)[0].samples == RAMP[1:3]
    assert prometheus.at("absent_metric", START_S) == []


def test_what_is_not_a_number_is_no_sample(prometheus):
    (series,) = prometheus.over("ramp / ramp / (ramp - 1)", START_S, START_S + 20, 10)
    assert series.samples == [(START_S + 20, 1)]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_selects_itself_alone(prometheus, name):
    for selector in (Selector().equal(name=name), Selector().among("name", [name, "other"])):
        assert [x.labels["name"] for x in prometheus.at(selector.of("named"), START_S)] == [name]


def test_a_wrong_path_or_pattern_is_named(prometheus):
    with pytest.raises(InputError, match=r"404.*check the URL"):
        client(f"{prometheus.url}/nowhere").at("ramp", START_S)
    with pytest.raises(RunError, match="error parsing regexp"):
        prometheus.at(Selector.parse("name=~(").of("named"), START_S)


def test_pages_shrink_to_the_servers_limit_on_samples(directory):
    with Server(directory, flags=["--query.max-samples=700"]) as server:
        prometheus = client(server.url)
        assert prometheus.over("ramp", START_S, RAMP[-1][0], 10)[0].samples == RAMP
        with pytest.raises(TooMuch, match=r"too many samples.*--selector"):
            prometheus.over("sum_over_time(ramp[1d])", RAMP[-9][0], RAMP[-1][0], 10)


def test_a_server_killed_during_a_query_gives_an_error_and_no_part(directory):
    with Server(directory) as server:
        prometheus = client(server.url)
        assert prometheus.at("ramp", START_S)
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        threading.Timer(0.1, server.process.kill).start()
        with pytest.raises(RunError, match="does not answer"):
            prometheus.over("ramp", START_S, RAMP[-1][0], 10)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Asks a server that wants TLS, a client certificate and a password."""
    home, authority = tmp_path_factory.mktemp("guarded"), Authority()
    files = {"ca": authority.pem, "password": f"{PASSWORD}\n", "wrong": "guess"}
    files["server"], files["server-key"] = authority.issue("127.0.0.1")
    files["cert"], files["key"] = authority.issue("ann")
    files["both"] = files["cert"] + files["key"]
    tls = {"cert_file": "server", "key_file": "server-key", "client_ca_file": "ca"}
    tls = {name: str(home / file) for name, file in tls.items()}
    tls["client_auth_type"] = "RequireAndVerifyClientCert"
    files["web"] = json.dumps({"tls_server_config": tls, "basic_auth_users": {"ann": HASH}})
    for name, text in files.items():
        (home / name).write_text(text)
    with Server(home, flags=[f"--web.config.file={home}/web"]) as server:

        def ask(flags, start="https://127.0.0.1"):
            url = server.url.replace("http://127.0.0.1", start)
            given = flags.replace("-file=", f"-file={home}/").split()
            return client(url, "--user=ann", *given).at("vector(7)", 5)[0].samples

        yield ask


@pytest.mark.parametrize(
    "flags",
    ["--ca-file=ca --cert-file=cert --key-file=key", "--insecure-skip-tls-verify --cert-file=both"],
)
def test_tls_a_client_certificate_and_a_password(guarded, flags):
    assert guarded(f"{flags} --password-file=password") == [(5, 7)]


@pytest.mark.parametrize(
    ("flags", "start", "kind", "words"),
    [
        ("--cert-file=both", "https://127.0.0.1", RunError, "see --ca-file"),
        ("--ca-file=ca --cert-file=both", "https://localhost", RunError, "(?i)hostname"),
        ("--ca-file=ca", "https://127.0.0.1", RunError, "does not answer"),
        (
            "--ca-file=ca --cert-file=both --password-file=wrong",
            "https://127.0.0.1",
            InputError,
            "401",
        ),
    ],
)
def test_what_the_connection_lacks_is_named(guarded, flags, start, kind, words):
    with pytest.raises(kind, match=words):
        guarded(flags, start)
