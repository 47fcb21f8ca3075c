"""Counters that are kept open between reads."""

import os
from pathlib import Path

import pytest

from cgroupfs import files
from cgroupfs.files import Directory, OpenFiles


@pytest.fixture
def counters():
    counters = OpenFiles()
    yield counters
    counters.close()


def open_files():
    return len(os.listdir("/proc/self/fd"))


def test_a_kernel_file_stays_open_and_shows_its_new_text(counters):
    name, before = Path("/proc/thread-self/comm"), open_files()
    directory, old = Directory(str(name.parent)), name.read_text()
    assert counters.read(directory, "comm") == old
    name.write_text("renamed")
    try:
        assert counters.read(directory, "comm") == "renamed\n"
    finally:
        name.write_text(old.strip())
    assert open_files() == before + 1
    counters.close()
    assert open_files() == before


def test_a_plain_copy_that_is_replaced_is_read_afresh(counters, tmp_path):
    for text in ("1", "2"):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").rename(tmp_path / "usage")
        assert counters.read(Directory(str(tmp_path)), "usage") == text


def test_files_past_the_limit_are_read_but_not_kept(counters, monkeypatch):
    monkeypatch.setattr(files, "MAX_KEPT_OPEN", 2)
    before = open_files()
    for name in ("stat", "meminfo", "uptime", "loadavg"):
        assert counters.read(Directory("/proc"), name)
    assert open_files() == before + 2
