"""Slackwater works when installed away from its source: from a wheel, a git URL and the RPM."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.packaging.programs import UV, need, run
from tests.support.fleet import HOUR_S, UNTIL, Life, joined
from tests.support.prometheus import Server, backfill


def install_tool(source, clone, home):
    places = {"UV_TOOL_DIR": str(home / "tools"), "UV_TOOL_BIN_DIR": str(home / "bin")}
    options = ["--python", sys.executable, "--constraints", clone / "requirements-extras.lock"]
    run(UV, "tool", "install", *options, source, env=os.environ | places)
    return [home / "bin/slackwater"]


@pytest.fixture(scope="module")
def from_wheel(clone, tmp_path_factory):
    """Built from just what the ignore file lets into a container build, by way of the sdist."""
    home = tmp_path_factory.mktemp("wheel")
    (home / "context").mkdir()
    admitted = re.findall(r"^!(.*)", (clone / ".dockerignore").read_text(), re.MULTILINE)
    project = tomllib.loads((clone / "pyproject.toml").read_text())
    assert set(project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]) <= set(admitted)
    run(
        "cp",
        "-r",
        *(clone / name for name in admitted if (clone / name).exists()),
        home / "context",
    )
    run(UV, "build", "--python", sys.executable, "--out-dir", home, home / "context")
    return install_tool(next(home.glob("*.whl")), clone, home)


@pytest.fixture(scope="module")
def from_git(clone, tmp_path_factory):
    return install_tool(
        f"slackwater[plot] @ git+{clone.as_uri()}", clone, tmp_path_factory.mktemp("git")
    )


@pytest.fixture(scope="module")
def from_rpm(rpm_root):
    script = rpm_root / "usr/bin/slackwater"
    interpreter, flag = script.read_text().splitlines()[0].removeprefix("#!/").split()
    return [rpm_root / interpreter, flag, script]


@pytest.fixture(params=["from_wheel", "from_git", "from_rpm"])
def slackwater(request):
    return request.getfixturevalue(request.param)


def test_the_kubectl_plugin_is_installed_beside_it(slackwater):
    *interpreter, script = slackwater
    usage = run(*interpreter, script.with_name("kubectl-slackwater"), "get", "--help")
    assert usage.startswith("usage: kubectl slackwater get")


def test_one_pass_marks_offline_work(slackwater, tmp_path):
    for group in ("", "batch", "web"):
        directory = tmp_path / "cgroup" / group
        directory.mkdir()
        files = {"cgroup.controllers": "cpu", "cgroup.procs": "", "cpu.idle": 0, "cpu.weight": 100}
        for name, value in files.items():
            (directory / name).write_text(f"{value}\n")
    (tmp_path / "proc").mkdir()
    config = {
        "agent": {"cgroupRoot": str(tmp_path / "cgroup"), "procRoot": str(tmp_path / "proc")},
        "workloads": [{"cgroup": "batch", "offline": True}],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "pods.json").write_text('{"kind": "List", "items": []}')
    flags = ["--once", "--config=config.json", "--pods=pods.json", "--state-dir=state"]
    run(*slackwater, "agent", *flags, cwd=tmp_path)
    assert (tmp_path / "cgroup/batch/cpu.idle").read_text().strip() == "1"
    assert (tmp_path / "cgroup/web/cpu.idle").read_text().strip() == "0"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    home = tmp_path_factory.mktemp("prometheus")
    backfill(home, joined([Life("c", "a", HOUR_S)]))
    with Server(home) as server:
        yield server.url


def test_report_writes_its_page(slackwater, prometheus, tmp_path):
    run(*slackwater, "report", f"--prometheus={prometheus}", "--since=1h", UNTIL, cwd=tmp_path)
    page = (tmp_path / "slackwater-report.html").read_text()
    assert "raised CPU utilisation from 25% to 62%" in page
    assert "@media print" in page


def test_adopt_converts_a_job(slackwater, clone, tmp_path):
    output = run(*slackwater, "adopt", clone / "examples/report.yaml", cwd=tmp_path)
    assert "kubernetes.io/batch-cpu" in output


@pytest.mark.parametrize("install", ["from_git", "from_rpm"])
def test_demo_runs(request, install, tmp_path):
    """With the right to make cgroups it measures and draws; without, it shows a sample."""
    output = run(*request.getfixturevalue(install), "demo", "--rounds=1", cwd=tmp_path)
    if "Chart:" in output:
        assert (tmp_path / "slackwater-demo.png").read_bytes().startswith(b"\x89PNG")
    else:
        assert "cpu.idle" in output


def test_demo_runs_without_the_extra_for_charts(from_wheel, tmp_path):
    result = json.loads(run(*from_wheel, "demo", "--rounds=1", "--json", cwd=tmp_path))
    if result["mode"] == "measured":
        assert result["chart"] is None
        assert result["arms"]["managed"]["p99_ms"] > 0
    else:
        assert "cpu.idle" in {change["file"] for change in result["changes"]}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["backtest", "simulate"])
def test_plot_without_its_extra_says_what_to_install(from_wheel, command):
    line = [*from_wheel, command, "unread.csv", "--plot=chart.png"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip install '.[plot]'" in done.stderr


def test_the_image_gets_no_package_for_charts_or_builds(clone):
    assert "-r /src/requirements.lock" in (clone / "Containerfile").read_text()
    locked = re.findall(r"^([\w-]+)==", (clone / "requirements.lock").read_text(), re.MULTILINE)
    assert "pydantic" in locked
    assert {"matplotlib", "pillow", "shtab", "hatchling", "pip"}.isdisjoint(locked)


def test_rpm_holds_the_units_and_a_config_that_is_valid(clone, rpm_root, from_rpm):
    for unit in (clone / "systemd").iterdir():
        assert (rpm_root / "usr/lib/systemd/system" / unit.name).read_text() == unit.read_text()
    run(*from_rpm, "config", "check", rpm_root / "etc/slackwater/config.json")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        pytest.param("slackwater doc", "doctor", id="command"),
        pytest.param("slackwater agent --dry", "--dry-run", id="flag"),
        pytest.param("slackwater agent --config us", "usr", id="path"),
    ],
)
def test_bash_completes(rpm_root, line, offered):
    script = """
        source usr/share/bash-completion/completions/slackwater
        COMP_WORDS=($1) COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p slackwater | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        echo "${COMPREPLY[@]}"
    """
    assert run("bash", "-c", script, "-", line, cwd=rpm_root).split() == [offered]


def test_zsh_registers_the_completion(rpm_root):
    need("zsh")
    functions = rpm_root / "usr/share/zsh/site-functions"
    run("zsh", "-n", functions / "_slackwater")
    script = "fpath=($1 $fpath); autoload compinit; compinit -uD; echo $_comps[slackwater]"
    assert run("zsh", "-fc", script, "-", functions).strip() == "_slackwater"
