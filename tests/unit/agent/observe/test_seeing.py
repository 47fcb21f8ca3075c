"""Logs, health and the listener."""

import http.client
import json
import socket

import structlog

from agent.config.model import Agent
from agent.daemon import logs
from agent.report.progress import STALL_S, Progress
from agent.report.routes import Routes
from basics.listener import MAX_CLIENTS, Listener, Reply
from tests.support.rig import Rig


def test_file_driver_rotates_within_its_size(tmp_path):
    logs.configure(Agent(log_driver="file", log_dir=str(tmp_path), log_size=10, log_format="json"))
    for number in range(130):
        structlog.get_logger().info("filler", number=number, text="x" * 100_000)
    files = sorted(tmp_path.iterdir())
    assert [path.name for path in files] == ["rubik.log", *(f"rubik.log.{n}" for n in range(1, 10))]
    assert sum(path.stat().st_size for path in files) <= 10 << 20
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    assert json.loads(files[0].read_text().splitlines()[-1])["number"] == 129


def test_console_keeps_a_users_text_on_its_line(capsys):
    logs.configure(Agent(log_level="warn"))
    structlog.get_logger().info("hidden")
    structlog.get_logger().warning("problem", message="a\nb\x1b[2J")
    (line,) = capsys.readouterr().out.splitlines()
    assert line.endswith(r"problem message=a\nb\x1b[2J")


def test_health_follows_the_loop_and_readiness_the_pods(fs, monkeypatch):
    rig, progress = Rig(fs), Progress(last_pass_s=100.0, passes=1)
    routes = Routes(rig.engine, progress, "1")
    monkeypatch.setattr("time.monotonic", lambda: 101.0)
    rig.cluster.reachable = False
    rig.tick()
    assert (routes.healthz().code, routes.readyz().code) == (200, 503)
    rig.cluster.reachable = True
    rig.tick()
    assert (routes.healthz().code, routes.readyz().code) == (200, 200)
    monkeypatch.setattr("time.monotonic", lambda: 101.0 + STALL_S)
    assert (routes.healthz().code, routes.readyz().code) == (503, 503)


def test_silent_clients_cannot_shut_out_a_probe():
    listener = Listener(("127.0.0.1", 0), {"/healthz": lambda: Reply(200, b"ok")})
    listener.start()
    silent = [socket.create_connection(listener.server_address) for _ in range(MAX_CLIENTS + 8)]
    probe = http.client.HTTPConnection(listener.address, timeout=30)
    probe.request("GET", "/healthz")
    assert probe.getresponse().read() == b"ok"
    assert silent[0].recv(1) == b""
    for client in (*silent, probe):
        client.close()
