"""Read a collection page by page, so that no single answer is large."""

from collections.abc import Iterator
from typing import Any

from kube.client import Client, Query
from kube.fields import Fields

LARGE_PAGE = 500


def pages(client: Client, path: str, query: Query, timeout_s: float) -> Iterator[Fields]:
    """`query` holds the page size, as `limit`."""
    while True:
        page = Fields(client.request("GET", path, query=query, timeout_s=timeout_s))
        if "items" not in page.raw():
            raise page.bad("items", "missing")
        yield page
        if not (token := page.child("metadata").text("continue")):
            return
        query = {**query, "continue": token}


def list_objects(client: Client, path: str) -> Iterator[dict[str, Any]]:
    for page in pages(client, path, {"limit": LARGE_PAGE}, 60):
        yield from page.raw()["items"] or ()
