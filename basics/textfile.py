"""Read the text files that people hand us, however their editor saved them."""

import json
import os
import re
import stat
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from basics.errors import InputError

# A string (closed or not, so that the scan never backtracks) or a bracket.
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_STRING_OR_COMMA = re.compile(r'"(?:[^"\\]++|\\.)*+"?|,', re.DOTALL)
# Left to choose among all code pages, a detector takes a few accents for some other alphabet.
_ENCODINGS = ["utf_8", "utf_8_sig", "cp1252"]
_ENCODINGS += [f"utf_{bits}{order}" for bits in (16, 32) for order in ("", "_le", "_be")]


def read_text(path: Path, *, limit_bytes: int) -> str:
    """Return a Unicode or Windows-1252 file's text, without a BOM and with "\\n" line ends."""
    import bytesense  # `--help` imports this module, and reads nothing.

    try:
        data = _read_within(path, limit_bytes)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    if data is None:
        raise InputError(f"{path}: larger than the limit of {_size(limit_bytes)}")
    encoding = bytesense.from_bytes(data, cp_isolation=_ENCODINGS, encoding_hint="utf_8").encoding
    if encoding is None or "\0" in (text := data.decode(encoding)):
        raise InputError(f"{path}: not a text file, or a damaged one; save it as UTF-8")
    text = text.lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def parse_json(text: str, *, source: str, max_depth: int = 64, max_values: int = 0) -> Any:
    """Parse strict JSON. `source` names the text in errors."""
    if not text.strip():
        raise InputError(f"{source}: line 1, column 1: empty, expected JSON")
    try:
        if max_values and text.count(",") >= max_values:
            _check_values(text, max_values)
        _check_depth(text, max_depth)
        return json.loads(text, parse_constant=_refuse_constant, parse_int=_parse_int)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if not text[error.pos :].strip():
            cause = "the text ends too early; is it cut off?"
        elif text.startswith(("//", "/*", "#"), error.pos):
            cause = "JSON has no comments; remove this one"
        elif text.startswith("```", error.pos):
            cause = "remove the Markdown fence (```) around it"
        elif text[error.pos] in "]}" and text[: error.pos].rstrip().endswith(","):
            cause = "remove the comma before the closing bracket"
        raise InputError(
            f"{source}: line {error.lineno}, column {error.colno}: invalid JSON: {cause}"
        ) from error
    except ValueError as error:
        raise InputError(f"{source}: invalid JSON: {error}") from error


def _read_within(path: Path, limit_bytes: int) -> bytes | None:
    """None if there is more. Only a pipe or a device must be read to find that out."""
    # O_NONBLOCK, or opening a pipe that nobody writes to would hang for good.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            os.set_blocking(file.fileno(), True)
        if status.st_size > limit_bytes:
            return None
        # In pieces, because read(limit_bytes) would allocate the whole limit for a tiny file.
        pieces, left = [], limit_bytes + 1
        while left and (piece := file.read(min(left, max(status.st_size, 1 << 20)))):
            pieces.append(piece)
            left -= len(piece)
        return b"".join(pieces) if left else None


def _size(count: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if count and count % (1 << shift) == 0:
            return f"{count >> shift} {unit}"
    return f"{count} bytes"


def _check_values(text: str, max_values: int) -> None:
    commas = (token for token in _STRING_OR_COMMA.finditer(text) if token[0] == ",")
    if past := next(islice(commas, max_values - 1, None), None):
        cause = f"more than the limit of {max_values:,} values"
        raise json.JSONDecodeError(cause, text, past.start())


def _check_depth(text: str, max_depth: int) -> None:
    depth = 0
    for token in _JSON_TOKEN.finditer(text):
        first = text[token.start()]
        if first in "[{":
            depth += 1
            if depth > max_depth:
                cause = f"nested deeper than the limit of {max_depth} levels"
                raise json.JSONDecodeError(cause, text, token.start())
        elif first != '"':
            depth -= 1
            if depth <= 0:
                return  # The parser stops here too.


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _parse_int(digits: str) -> int:
    if len(digits) > 100:
        raise ValueError(f"the number {digits[:20]}... has more than 100 digits")
    return int(digits)
