"""Make a large TSDB from a small one, by listing each series in the index under many names.

promtool would have to read gigabytes of text for a fleet. The clones share their chunks on
disk, but the server decodes those anew for each. The format is in Prometheus's
tsdb/docs/format/index.md, version 2.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

Labels = Mapping[str, str]
_HEADER = bytes.fromhex("baaad70002")
_TOC = struct.Struct(">6Q")
_SERIES_ALIGNMENT = 16


def clone_series(directory: Path, clones: Callable[[Labels], Iterable[Labels]]) -> None:
    """Each series in a server's directory gives way to its `clones`."""
    for meta in directory.glob("data/*/meta.json"):
        _clone_block(meta.parent, clones)


def _clone_block(block: Path, clones: Callable[[Labels], Iterable[Labels]]) -> None:
    series = sorted(
        (sorted(clone.items()), chunks)
        for labels, chunks in _read((block / "index").read_bytes())
        for clone in clones(labels)
    )
    (block / "index").write_bytes(_index(series))
    meta = json.loads((block / "meta.json").read_text())
    meta["stats"]["numSeries"] = len(series)
    (block / "meta.json").write_text(json.dumps(meta))


def _read(index: bytes) -> Iterator[tuple[Labels, bytes]]:
    """Each series' labels, and its list of chunks, still encoded."""
    symbols_at, series_at, series_end, *_ = _TOC.unpack_from(index, len(index) - _TOC.size - 4)
    at = symbols_at + 8

    def number() -> int:
        nonlocal at
        value, shift = 0, 0
        while True:
            byte, at = index[at], at + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return int(value)

    symbols = []
    for _ in range(int.from_bytes(index[symbols_at + 4 : at])):
        length = number()
        symbols.append(index[at : at + length].decode())
        at += length
    at = series_at
    while (at := at + -at % _SERIES_ALIGNMENT) < series_end:
        length = number()
        end = at + length
        labels = {symbols[number()]: symbols[number()] for _ in range(number())}
        yield labels, index[at:end]
        at = end + 4


def _index(series: list[tuple[list[tuple[str, str]], bytes]]) -> bytes:
    symbols = sorted({"", *(text for labels, _ in series for pair in labels for text in pair)})
    references = {text: _varint(place) for place, text in enumerate(symbols)}
    index = bytearray(_HEADER + _table([_string(each) for each in symbols]))
    series_at = len(index)
    postings: defaultdict[tuple[str, str], list[bytes]] = defaultdict(list)
    for labels, chunks in series:
        index += bytes(-len(index) % _SERIES_ALIGNMENT)
        for pair in (("", ""), *labels):
            postings[pair].append((len(index) // _SERIES_ALIGNMENT).to_bytes(4))
        names = b"".join(references[text] for pair in labels for text in pair)
        entry = _varint(len(labels)) + names + chunks
        index += _varint(len(entry)) + entry + _crc32c(entry)
    labels_at = len(index)
    index += _table([])  # The label indices, which Prometheus no longer reads.
    postings_at, offsets = len(index), []
    for (name, value), members in sorted(postings.items()):
        index += bytes(-len(index) % 4)
        offsets.append(_varint(2) + _string(name) + _string(value) + _varint(len(index)))
        index += _table(members)
    toc = _TOC.pack(len(_HEADER), series_at, labels_at, labels_at, postings_at, len(index))
    return bytes(index + _table(offsets) + toc + _crc32c(toc))


def _table(entries: list[bytes]) -> bytes:
    content = len(entries).to_bytes(4) + b"".join(entries)
    return len(content).to_bytes(4) + content + _crc32c(content)


def _string(text: str) -> bytes:
    return _varint(len(text.encode())) + text.encode()


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _crc_of_byte(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_of_byte(each) for each in range(256)]


def _crc32c(content: bytes) -> bytes:
    """The standard library has only the other polynomial."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return (crc ^ 0xFFFFFFFF).to_bytes(4)
