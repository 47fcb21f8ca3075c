"""The manual keeps in step with the code."""

import re
import shlex
import sys
from types import ModuleType

import pytest

from agent.config.features import FEATURES
from agent.config.load import parse
from agent.config.model import ConfigFile
from slackwater.cli import build_parser
from tests.support.reference import DOCS, pages
from tests.support.rig import OFFLINE, Rig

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
    assert set(DOCS.glob("*.md")) <= {(p.parent / link).resolve() for p, link in links}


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


def test_the_example_policy_works(fs, monkeypatch):
    settings, policy, _ = [text for path, text in blocks("python") if path.stem == "contributing"]
    example = ModuleType("policies.settings.flat_cap")
    monkeypatch.setitem(sys.modules, example.__name__, example)
    exec(settings + policy, vars(example))
    rig = Rig(fs)
    rig.engine.runners["preemption.cpu"]._policy = example.FlatCap(example.FlatCapSettings())
    rig.add_pod("job", annotations=OFFLINE)
    rig.tick()
    assert (rig.quota("job"), rig.tick()) == (50_000, [])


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
