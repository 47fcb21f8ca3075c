"""The manual keeps in step with the code."""

import re
import shlex

import pytest
from pydantic.alias_generators import to_snake

from agent.config.features import FEATURES
from agent.config.load import parse
from agent.config.model import ConfigFile
from slackwater.cli import build_parser
from tests.support.recipes import follow
from tests.support.reference import DOCS, pages

ROOT = DOCS.parent
PAGES = {
    path: path.read_text() for path in (*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md")))
}
CODE_SPANS = " ".join(re.findall(r"`([^`]+)`", " ".join(PAGES.values()).replace("```", "`")))


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [(path, block) for path, text in PAGES.items() for block in pattern.findall(text)]


def test_generated_references_are_current():
    assert [path.name for path, text in pages() if PAGES[path] != text] == [], "run `make docs`"


def test_every_config_key_and_feature_is_documented():
    schema = ConfigFile.model_json_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    keys |= {name for feature in FEATURES for name in (feature.name, *feature.aliases)}
    assert sorted(key for key in keys if not re.search(rf"\b{key}\b", CODE_SPANS)) == []


def test_every_annotation_that_the_agent_reads_is_listed():
    sources = (path for name in ("agent", "policies") for path in (ROOT / name).rglob("*.py"))
    key = re.compile(r'"((?:volcano\.sh|koordinator\.sh|slackwater\.io)/[\w.-]+)"')
    keys = {name for path in sources for name in key.findall(path.read_text())}
    page = PAGES[DOCS / "annotations.md"]
    assert "volcano.sh/preemptable" in keys
    assert [name for name in keys if f"`{name.removeprefix('volcano.sh/')}" not in page] == []


def test_every_link_leads_somewhere():
    links = [
        (path, link)
        for path, text in PAGES.items()
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    ]
    assert [(path.name, link) for path, link in links if not (path.parent / link).exists()] == []


def test_the_contents_list_every_page():
    listed = set(re.findall(r"\]\(([^)#]+)", PAGES[DOCS / "README.md"]))
    assert {path.name for path in DOCS.glob("*.md")} - listed == {"README.md"}


def test_every_page_opens_with_a_sentence():
    openings = {path.name: PAGES[path].split("\n\n")[1] for path in DOCS.glob("*.md")}
    assert [name for name, text in openings.items() if text.startswith(("#", "|", "```"))] == []


def test_every_command_shown_parses():
    lines = [line for _, block in blocks("sh") for line in block.replace("\\\n", " ").splitlines()]
    shown = [re.match(r"(?:sudo )?(?:\.venv/bin/)?slackwater ([^|>]+)", line) for line in lines]
    assert any(shown)
    for match in filter(None, shown):
        try:
            build_parser().parse_args(shlex.split(match[1], comments=True))
        except SystemExit:
            pytest.fail(match[0])


def test_every_agent_config_shown_loads_without_a_warning():
    sections = {field.alias for field in ConfigFile.model_fields.values()}
    configs = [
        item for item in blocks("json") if sections & set(re.findall(r'"(\w+)":', item[1])[:1])
    ]
    assert configs
    for path, text in configs:
        assert parse(text, path).warnings == ()


def test_a_new_policy_takes_one_module_and_one_entry(tmp_path):
    modules, added = follow("contributing.md", ["agent", "policies"], tmp_path)
    assert modules == ["policies/cpu/flat_cap.py"]
    assert added == ["from policies.cpu.flat_cap import FlatCap", 'Feature("flatCap", FlatCap),']


@pytest.mark.parametrize("feature", FEATURES, ids=lambda feature: feature.name)
def test_the_name_of_a_feature_leads_to_its_module(feature):
    module = feature.policy.__module__.replace(".", "_")
    assert module.endswith("_" + to_snake(feature.name).replace(".", "_"))


def test_every_link_to_a_heading_finds_it():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    links = [
        ((path.parent / page).resolve() if page else path, anchor)
        for path, text in PAGES.items()
        for page, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", text)
    ]
    assert links
    assert [(path.name, anchor) for path, anchor in links if anchor not in anchors(path)] == []
