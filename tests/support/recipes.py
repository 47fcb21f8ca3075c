"""Follow a contributor's page of the manual, in a copy of the source."""

import os
import re
import shutil
import subprocess
import sys

from tests.support.reference import DOCS

ROOT = DOCS.parent


def follow(page, packages, copy):
    """Write the page's modules, apply its diffs, and run its tests.

    Returns the new source files, and the lines added to old ones.
    """
    for package in packages:
        shutil.copytree(ROOT / package, copy / package)
    text, modules, tests, added = (DOCS / page).read_text(), [], [], []
    for path, code in re.findall(r"^```python\n# (\S+)\n(.*?)^```", text, re.S | re.M):
        is_test = path.startswith("tests/")
        name = path.rpartition("/")[2] if is_test else path
        (tests if is_test else modules).append(name)
        with (copy / name).open("x") as file:
            file.write(code)
    for path, diff in re.findall(r"^```diff\n--- (\S+)\n(.*?)^```", text, re.S | re.M):
        lines, at = (copy / path).read_text().splitlines(), 0
        for line in diff.splitlines():
            if line.startswith("+"):
                added.append(line[1:].strip())
                lines.insert(at, line[1:])
                at += 1
            elif line != "@@":
                at = lines.index(line[1:], at) + 1
        (copy / path).write_text("\n".join(lines) + "\n")
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--import-mode=importlib", *tests],
        cwd=copy,
        env=os.environ | {"PYTHONPATH": f"{copy}:{ROOT}"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert tests
    assert run.returncode == 0, run.stdout + run.stderr
    return modules, added
