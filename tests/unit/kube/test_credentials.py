import base64
import contextlib
import json
import select
import socket
import ssl
import subprocess
import sys
import threading

import psutil
import pytest
from structlog.testing import capture_logs

from basics.errors import InputError
from kube import credentials
from kube.client import Client, connect
from kube.errors import ApiError
from tests.support.certificates import Authority
from tests.support.controlplane import write_kubeconfig
from tests.support.daemon import eventually
from tests.support.scripted import answer, failure

CA = Authority()
OK = answer({})


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def tokens(server):
    return [request.headers.get("Authorization") for request in server.requests]


@pytest.fixture(autouse=True)
def no_real_cluster(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT_DIR", tmp_path)


@pytest.fixture
def serve_tls(serve, tmp_path):
    def start(*replies, name="127.0.0.1"):
        (tmp_path / "server.pem").write_text("".join(CA.issue(name)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "server.pem")
        context.load_verify_locations(cadata=CA.pem)
        context.verify_mode = ssl.CERT_OPTIONAL
        return serve(*replies, tls=context)

    return start


@pytest.fixture
def kubeconfig(tmp_path):
    def write(url, user=None, cluster=None):
        cluster = {"server": url, "certificate-authority-data": encoded(CA.pem), **(cluster or {})}
        return write_kubeconfig(tmp_path / "config", cluster, user or {})

    return write


@pytest.fixture
def in_pod(monkeypatch, tmp_path):
    def enter(server):
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_address[1]))
        (tmp_path / "ca.crt").write_text(CA.pem)
        (tmp_path / "token").write_text("old\n")
        return tmp_path / "token"

    return enter


@pytest.fixture
def strict_default(monkeypatch):
    """Give every Python the default of 3.13."""
    create = ssl.create_default_context

    def create_strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)


def test_the_token_is_read_again_each_minute(serve_tls, in_pod):
    server, now = serve_tls(OK, OK, OK), 0
    token_file = in_pod(server)
    client = Client(credentials.find_credentials(None), clock=lambda: now)
    token_file.write_text("new")
    now = 59
    client.request("GET", "/api")
    now = 60
    client.request("GET", "/api")
    token_file.write_text("")  # Halfway through the next replacement.
    now = 120
    client.request("GET", "/api")
    assert tokens(server) == ["Bearer old", "Bearer new", "Bearer new"]


def test_a_401_rereads_the_token_and_retries(serve_tls, in_pod):
    server = serve_tls(failure(401), OK)
    token_file = in_pod(server)
    client = connect(None)
    token_file.write_text("new")
    assert client.request("POST", "/api", body={"a": 1}) == {}
    assert tokens(server) == ["Bearer old", "Bearer new"]
    assert server.requests[1].body == {"a": 1}


def test_a_401_takes_up_a_rotated_client_certificate(serve_tls, kubeconfig, tmp_path):
    server, pair = serve_tls(failure(401), OK), tmp_path / "pair.pem"
    pair.write_text("".join(CA.issue("old")))
    client = connect(
        kubeconfig(server.url, {"client-certificate": "pair.pem", "client-key": "pair.pem"})
    )
    pair.write_text("".join(CA.issue("new")))
    client.request("GET", "/api")
    assert [request.user for request in server.requests] == ["old", "new"]


def test_a_kubeconfig_rewritten_for_another_cluster_is_not_followed(serve_tls, kubeconfig):
    server = serve_tls(failure(401), OK)
    client = connect(kubeconfig(server.url, {"token": "ours"}))
    kubeconfig(serve_tls().url, {"token": "theirs"})
    client.request("GET", "/api")
    assert tokens(server) == ["Bearer ours"] * 2


def test_certificates_without_an_authority_key_identifier_are_trusted(
    serve_tls, kubeconfig, strict_default
):
    server = serve_tls(OK)
    with pytest.raises(ssl.SSLCertVerificationError, match="Authority Key Identifier"):
        context = ssl.create_default_context(cadata=CA.pem)
        with context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as strict:
            strict.connect(server.server_address)
    assert connect(kubeconfig(server.url)).request("GET", "/api") == {}


@pytest.mark.parametrize(
    ("name", "authority", "cause"),
    [
        pytest.param("127.0.0.1", Authority().pem, "certificate", id="wrong-authority"),
        pytest.param("127.0.0.1", "", "certificate", id="system-authorities"),
        pytest.param("other.invalid", CA.pem, "mismatch", id="wrong-host"),
    ],
)
def test_the_wrong_server_is_refused(serve_tls, kubeconfig, strict_default, name, authority, cause):
    server = serve_tls(OK, name=name)
    path = kubeconfig(server.url, cluster={"certificate-authority-data": encoded(authority)})
    with pytest.raises(
        ApiError, match=f"cannot trust the API server at {server.url}: .*{cause}.*;"
    ):
        connect(path).request("GET", "/api")
    assert server.requests == []


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize(
    "cluster", [{"tls-server-name": "other.invalid"}, {"insecure-skip-tls-verify": True}]
)
def test_a_kubeconfig_can_allow_another_host_name(serve_tls, kubeconfig, cluster):
    server = serve_tls(OK, name="other.invalid")
    assert connect(kubeconfig(server.url, cluster=cluster)).request("GET", "/api") == {}


def test_skipping_verification_draws_one_warning_for_all_clients_and_requests(
    serve_tls, kubeconfig
):
    server = serve_tls(OK, OK, OK, name="other.invalid")
    path = kubeconfig(server.url, cluster={"insecure-skip-tls-verify": True})
    program = "import pathlib, sys; from kube.client import connect\n"
    program += "for _ in range(3): connect(pathlib.Path(sys.argv[1])).request('GET', '/api')"
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (done.stdout, len(server.requests)) == ("", 3)
    (warning,) = done.stderr.splitlines()
    assert f"{path}: insecure-skip-tls-verify is set" in warning


def test_a_token_is_never_sent_in_the_clear(serve, kubeconfig):
    server = serve(OK)
    connect(kubeconfig(server.url, {"token": "secret"})).request("GET", "/api")
    assert tokens(server) == [None]


def test_requests_go_through_the_proxy_of_the_kubeconfig(serve, kubeconfig):
    server, proxy = serve(), serve(OK)
    connect(kubeconfig(server.url, cluster={"proxy-url": proxy.url})).request("GET", "/api")
    assert (len(proxy.requests), server.requests) == (1, [])


def test_tls_goes_through_a_proxy_in_one_tunnel_that_hides_the_token(serve, serve_tls, kubeconfig):
    def tunnel(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        handler.close_connection = True
        with socket.create_connection(server.server_address) as far:
            other = {far: handler.connection, handler.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    server, proxy = serve_tls(OK, OK), serve(tunnel)
    client = connect(kubeconfig(server.url, {"token": "secret"}, {"proxy-url": proxy.url}))
    assert [client.request("GET", "/api") for _ in range(2)] == [{}, {}]
    assert [each.method for each in proxy.requests] == ["CONNECT"]
    assert (tokens(proxy), tokens(server)) == ([None], ["Bearer secret"] * 2)


def test_a_credential_plugin_supplies_the_token(serve_tls, kubeconfig):
    server, version = serve_tls(OK), "client.authentication.k8s.io/v1"
    issued = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": "issued"}}
    plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(issued)]}
    connect(kubeconfig(server.url, {"exec": plugin})).request("GET", "/api")
    assert tokens(server) == ["Bearer issued"]


def test_the_kubernetes_package_stays_out_of_the_process(serve, kubeconfig):
    code = (
        "import sys, pathlib, kube.client, kube.events, kube.podfile, kube.watch;"
        "assert 'yaml' not in sys.modules;"
        "kube.client.connect(pathlib.Path(sys.argv[1]));"
        "assert 'kubernetes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, kubeconfig(serve().url)], check=True)


def test_a_kubeconfig_is_resolved_again_only_after_an_edit(kubeconfig, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("old")
    load = credentials.find_credentials(kubeconfig("https://127.0.0.1", {"tokenFile": "token"}))
    assert load().token == "old"
    (tmp_path / "token").write_text("new", encoding="utf-16")
    with monkeypatch.context() as patched:
        patched.setattr(subprocess, "run", None)
        assert load().token == "new"
    kubeconfig("https://127.0.0.1", {"token": "edited"})
    assert load().token == "edited"


def test_a_service_account_takes_no_other_process(serve, in_pod, monkeypatch):
    in_pod(serve())
    monkeypatch.setattr(subprocess, "run", None)
    assert credentials.find_credentials(None)().token == "old"


def test_empty_keys_quoted_flags_and_the_environments_proxy_change_nothing(
    kubeconfig, tmp_path, monkeypatch, serve
):
    monkeypatch.setenv("HTTPS_PROXY", serve().url)
    (tmp_path / "ca.pem").write_text(CA.pem, encoding="utf-8-sig", newline="\r\n")
    cluster = {"certificate-authority-data": "", "certificate-authority": "ca.pem"}
    cluster["insecure-skip-tls-verify"] = "false"
    found = credentials.find_credentials(kubeconfig("127.0.0.1", {"exec": None}, cluster))()
    assert (found.server, found.proxy) == ("https://127.0.0.1", "")
    assert (found.authority, found.verify) == (CA.pem.strip(), True)


def test_files_listed_in_the_environment_are_merged(serve_tls, kubeconfig, tmp_path, monkeypatch):
    server, first = serve_tls(OK), tmp_path / "first"
    first.write_text("users: [{name: test, user: {token: first}}]", encoding="utf-16")
    second = kubeconfig(server.url, {"token": "second"})
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{first}:{second}")
    connect(None).request("GET", "/api")
    assert tokens(server) == ["Bearer first"]


def test_the_home_directory_is_the_last_resort(serve, tmp_path):
    with pytest.raises(InputError, match=r"\.kube/config cannot be found; pass --kubeconfig"):
        connect(None)
    server = serve()
    (tmp_path / ".kube").mkdir()
    write_kubeconfig(tmp_path / ".kube" / "config", {"server": server.url}, {})
    assert connect(None).server == server.url


def test_a_pod_without_a_token_is_told_the_remedy(serve, in_pod):
    in_pod(serve()).unlink()
    with pytest.raises(InputError, match="automountServiceAccountToken"):
        connect(None)


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({}, {"server": None}, r"clusters\[0\].cluster.server: missing"),
        ({}, {"server": "ftp://127.0.0.1"}, "not an http or https address"),
        ({}, {"certificate-authority-data": "!"}, "not base64"),
        ({}, {"certificate-authority-data": "abcde"}, "not base64"),
        ({}, {"certificate-authority-data": encoded("text")}, "not a PEM certificate"),
        ({"tokenFile": "absent"}, {}, "tokenFile: .*absent: cannot read it"),
        ({"token": "two\nlines"}, {}, "not one line"),
        ({"client-certificate-data": encoded(CA.pem)}, {}, "client-key: missing"),
        (
            {"client-certificate-data": encoded(CA.pem), "client-key-data": encoded("x")},
            {},
            "not a matching",
        ),
        ({"auth-provider": {"name": "oidc"}}, {}, "auth-provider: not supported"),
        ({"exec": {"apiVersion": "v1", "command": "false"}}, {}, "credential plugin failed"),
    ],
)
def test_bad_credentials_name_the_file_and_the_cause(kubeconfig, user, cluster, cause):
    path = kubeconfig("https://127.0.0.1", user, cluster)
    with pytest.raises(InputError, match=f"^{path}: .*{cause}"):
        connect(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("hello", "not a kubeconfig"),
        ("kind: Config", "current-context: missing"),
        ("current-context: a", "contexts: none is named 'a'"),
    ],
)
def test_a_file_that_is_no_kubeconfig_is_refused(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=cause):
        connect(tmp_path / "config")


def test_a_plugin_that_hangs_is_ended_and_named(kubeconfig, monkeypatch, tmp_path):
    monkeypatch.setattr(credentials, "PLUGIN_TIMEOUT_S", 5)
    script = f"echo $$ > {tmp_path}/pid; exec sleep 600"
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", script],
    }
    with pytest.raises(InputError, match="credential plugin gave no answer"):
        connect(kubeconfig("127.0.0.1", {"exec": plugin}))
    for pid in (path.read_text() for path in tmp_path.glob("pid")):
        eventually(lambda pid=pid: not is_running(int(pid)))


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_calls_go_on_while_a_renewal_hangs_and_its_failure_is_logged(serve):
    server, now_s, release = serve(OK, OK), [0], threading.Event()
    loads = iter([lambda: credentials.Credentials(server.url, "kubeconfig", from_plugin=True)])

    def hang():
        release.wait()
        raise InputError("the plugin failed")

    client = Client(lambda: next(loads, hang)(), clock=lambda: now_s[0])
    now_s[0] = 1000
    with capture_logs() as logs:
        for _ in range(2):
            client.request("GET", "/api")
        release.set()
        eventually(lambda: logs)
    assert (logs[0]["event"], logs[0]["why"]) == ("credentials_not_renewed", "the plugin failed")


def test_with_a_context_a_kubeconfig_goes_before_the_pods_account(
    serve_tls, in_pod, kubeconfig, monkeypatch
):
    in_pod(server := serve_tls())
    own = f"https://127.0.0.1:{server.server_address[1]}"
    assert connect(None, "").server == own
    with pytest.raises(InputError, match="the context 'test' needs a kubeconfig"):
        connect(None, "test")
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig(f"{own}/other")))
    assert connect(None).server == own
    assert connect(None, "").server == connect(None, "test").server == f"{own}/other"
    with pytest.raises(InputError, match="contexts: none is named 'typo'"):
        connect(None, "typo")
