"""From a page's parts to its file."""

import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from basics.errors import InputError
from slackwater.outputs import writing
from slackwater.page.chart import chart
from slackwater.page.elements import element
from slackwater.page.parts import Block, Chart, Headline, Items, Page, Table

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def page_path(given: Path | None, default: Path, *, as_json: bool) -> Path | None:
    """None: no page is wanted. Call it before the work whose result the page shows."""
    if given is None and as_json:
        return None
    path = given or default
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path}: the name must end in .html")
    if not os.path.isdir(path.parent):
        raise InputError(f"--out {path}: there is no directory {path.parent}")
    return path


def save(page: Page, path: Path) -> None:
    text = html(page)
    with writing(path):
        path.write_text(text, encoding="utf-8")


def html(page: Page) -> str:
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text()
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("link", rel="icon", href="data:,"),
        element("title", f"{page.title}, {page.subtitle}"),
        style,
    )
    body = element(
        "main",
        element("h1", page.title),
        element("p", page.subtitle, style_class="subtitle"),
        element("p", page.lead, style_class="lead"),
        *([element("p", page.caution, style_class="caution")] if page.caution else []),
        element("div", *map(_headline, page.headlines), style_class="headlines"),
        *(
            element("section", element("h2", title), *(e for b in blocks for e in _block(b)))
            for title, blocks in page.sections
        ),
    )
    root = element("html", head, element("body", body), lang="en")
    return f"<!doctype html>\n{tostring(root, encoding='unicode', method='html')}\n"


def _headline(part: Headline) -> Element:
    value, label = element("strong", part.value), element("span", part.label)
    return element("div", value, label, element("small", part.note))


def _block(block: Block) -> Iterator[Element]:
    match block:
        case str() if block:
            yield element("p", block)
        case Items(texts) if texts:
            yield element("ul", *map(_item, texts))
        case Chart():
            yield chart(block)
        case Table(_, rows) if rows:
            yield _table(block)


def _item(text: str) -> Element:
    """Words between backticks are a command."""
    parts = enumerate(text.split("`"))
    return element("li", *(element("code" if n % 2 else "span", part) for n, part in parts))


def _table(part: Table) -> Element:
    """On a phone each row becomes a card, whose cells take their names from `data-name`."""
    kinds = [
        "number" if index and any(_is_number(row[index]) for row in part.rows) else ""
        for index in range(len(part.heading))
    ]
    columns = list(zip(part.heading, kinds, strict=True))
    heading = element("tr", *(element("th", name, style_class=kind) for name, kind in columns))
    rows = (
        element(
            "tr",
            *(
                element("td", cell, style_class=kind, data_name=name)
                for cell, (name, kind) in zip(row, columns, strict=True)
            ),
        )
        for row in part.rows
    )
    return element("table", element("thead", heading), element("tbody", *rows))


def _is_number(cell: str) -> bool:
    return len(cell) <= 16 and any(char.isdigit() for char in cell[:2])
