import ast
import re
from pathlib import Path

import pytest
import yaml

from scheduler import config
from tests.support.recipes import follow

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["scheduler.md", "scheduler-queues.md", "scheduler-qos.md"])
def test_the_manuals_configs_load_without_a_warning(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    examples = [each for each in map(yaml.safe_load, blocks) if "kind" not in each]
    assert examples
    assert [config.parse(each, page).warnings for each in examples] == [()] * len(examples)


def test_a_new_filter_takes_one_module_and_one_entry(tmp_path):
    modules, added = follow("scheduler-architecture.md", ["scheduler"], tmp_path)
    assert modules == ["scheduler/core/plugins/spot_nodes.py"]
    assert added == ["from scheduler.core.plugins.spot_nodes import SpotNodes", "SpotNodes,"]


def reasons_given(path):
    """The words in the first argument of each `Cause` that the module makes."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    named = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
    firsts = [
        n.args[0] for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) == "Cause"
    ]
    parts = (part for first in firsts for part in ast.walk(named.get(ast.unparse(first), first)))
    return {part.value for part in parts if isinstance(part, ast.Constant)}


def test_each_reason_for_waiting_is_listed_with_its_modules_and_explained():
    source = DOCS.parent / "scheduler"
    given = {str(path.relative_to(source)): reasons_given(path) for path in source.rglob("*.py")}
    table = (DOCS / "scheduler-architecture.md").read_text().partition("| Reasons |")[2]
    rows = [re.findall(r"`(.+?)`", row) for row in table.splitlines() if "`" in row]
    assert {row[0]: set(row[1:]) for row in rows} == {m: r for m, r in given.items() if r}
    manual = (DOCS / "scheduler.md").read_text() + (DOCS / "scheduler-gangs.md").read_text()
    assert [reason for row in rows for reason in row[1:] if f"`{reason}`" not in manual] == []
