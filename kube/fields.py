"""Typed access to an API object's JSON, with errors that name the field."""

from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from typing import Any

from kube.quantity import parse_quantity

Json = dict[str, Any]

_KINDS: dict[type, str] = {dict: "a map", list: "a list"}
# The pods of a job ask for the same, and each is read again at every change of its status.
_quantity = lru_cache(maxsize=1024)(parse_quantity)


class BadField(ValueError):  # noqa: N818
    """A field holds something of the wrong shape."""


class Fields:
    """One JSON map and its place in the object. A missing or null field reads as empty."""

    __slots__ = ("_path", "_values")

    def __init__(self, values: Any, path: str = "") -> None:
        if values is not None and not isinstance(values, dict):
            raise BadField(f"{path or 'the object'}: expected a map, found {_describe(values)}")
        self._values: dict[Any, Any] = values or {}
        self._path = path

    def bad(self, key: str, cause: str) -> BadField:
        """The error to raise about one of this map's fields."""
        return BadField(f"{self._place(key)}: {cause}")

    def raw(self) -> dict[Any, Any]:
        return self._values

    def child(self, key: str) -> "Fields":
        return Fields(self._values.get(key), self._place(key))

    def children(self, key: str) -> list["Fields"]:
        place = self._place(key)
        return [Fields(value, f"{place}[{index}]") for index, value in enumerate(self._list(key))]

    def text(self, key: str) -> str:
        """Also takes a number or a boolean, which is what YAML makes of unquoted text."""
        value = self._values.get(key)
        if value is None:
            return ""
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, str | int | float):
            return str(value)
        raise self.bad(key, f"expected text, found {_describe(value)}")

    def required_text(self, key: str) -> str:
        if text := self.text(key):
            return text
        raise self.bad(key, "missing")

    def texts(self) -> dict[str, str]:
        """This whole map as text to text, as for labels."""
        return {str(key): self.text(key) for key in self._values}

    def quantities(self) -> dict[str, Fraction]:
        """This whole map as amounts of resources, in base units."""
        amounts = {}
        for name, text in self.texts().items():
            try:
                amounts[name] = _quantity(text)
            except ValueError as error:
                raise self.bad(name, str(error)) from error
            if amounts[name].numerator < 0:
                raise self.bad(name, f"{text!r} is negative")
        return amounts

    def flag(self, key: str) -> bool:
        text = self.text(key).lower()
        if text not in ("", "true", "false"):
            raise self.bad(key, f"expected true or false, found {_describe(self._values[key])}")
        return text == "true"

    def integer(self, key: str, *, default: int) -> int:
        text = self.text(key)
        try:
            return int(text.removesuffix(".0")) if text else default
        except ValueError:
            found = _describe(self._values[key])
            raise self.bad(key, f"expected a whole number, found {found}") from None

    def _list(self, key: str) -> list[Any]:
        values = self._values.get(key)
        if values is not None and not isinstance(values, list):
            raise self.bad(key, f"expected a list, found {_describe(values)}")
        return values or []

    def _place(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key


def timestamp(parent: Fields, key: str) -> float | None:
    """An RFC 3339 field as seconds since the epoch. Raises BadField."""
    if not (text := parent.text(key)):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise parent.bad(key, f"{text[:40]!r} is not an RFC 3339 time") from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def micro_time() -> str:
    """Now, as a Lease spells it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def object_key(raw: Any, *, default_namespace: str = "") -> str | None:
    """Return namespace/name, or the name alone outside namespaces; None if it has no name."""
    try:
        metadata = Fields(raw).child("metadata")
        name = metadata.required_text("name")
        namespace = metadata.text("namespace") or default_namespace
    except BadField:
        return None
    return f"{namespace}/{name}" if namespace else name


def _describe(value: Any) -> str:
    return _KINDS.get(type(value)) or repr(value)[:40]
