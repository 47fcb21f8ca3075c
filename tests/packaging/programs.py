"""Finding and running what the packaging tests build with."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

UV = shutil.which("uv") or Path(__file__).parents[2] / ".tools/bin/uv"
DEBIAN_PACKAGES = {"chromium": "chromium", "readelf": "binutils", "rpmbuild": "rpm", "zsh": "zsh"}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def need(*programs):
    for program in programs:
        if shutil.which(program):
            continue
        if os.environ.get("CI") != "true":
            pytest.skip(f"{program} is not installed")
        run("apt-get", "update")
        install = ["apt-get", "install", "-y", "--no-install-recommends", DEBIAN_PACKAGES[program]]
        run(*install, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def unpack(package, directory):
    with package.open() as stream:
        run("sh", "-ec", "rpm2archive -n - | tar -x", stdin=stream, cwd=directory)
    return directory
