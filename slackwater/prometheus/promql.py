"""Selectors in which a name from the cluster, or the user's text, can be nothing but text."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from basics.errors import InputError

# A value may lack its quotes, since a shell takes them away.
_MATCHER = re.compile(
    r"""\s*([A-Za-z_]\w*)\s*(=~|!~|!=|=)\s*"""
    r"""(?:("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')\s*|([^,"'{}=\u2018-\u201f]*))(?:,|$)""",
    re.ASCII,
)
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")


def quoted(text: str) -> str:
    """PromQL has no surrogate pairs, and takes a bare replacement character for bad UTF-8."""
    return json.dumps(text, ensure_ascii=False).replace("\ufffd", r"\ufffd")


@dataclass(frozen=True)
class Selector:
    matchers: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str | None) -> "Selector":
        """Matchers with commas, in braces or not."""
        rest, matchers = (text or "").strip(), []
        if rest.startswith("{") and rest.endswith("}"):
            rest = rest[1:-1].strip()
        while rest:
            if not (found := _MATCHER.match(rest)) or _NOT_UTF8.search(rest):
                example = 'cluster="east",pool=~"a|b"'
                raise InputError(f"--selector: {rest[:80]!r} is not a matcher, as in {example}")
            matchers.append(f"{found[1]}{found[2]}{found[3] or quoted(found[4].strip())}")
            rest = rest[found.end() :].strip()
        return cls(tuple(matchers))

    def equal(self, **labels: str) -> "Selector":
        return Selector((*self.matchers, *(f"{k}={quoted(v)}" for k, v in labels.items())))

    def among(self, label: str, values: Iterable[str]) -> "Selector":
        # Only what RE2 takes for syntax: it refuses some of the escapes that `re.escape` writes.
        escaped = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(values))
        return Selector((*self.matchers, f"{label}=~{quoted('|'.join(escaped))}"))

    def of(self, metric: str) -> str:
        return f"{metric}{{{','.join(self.matchers)}}}"
