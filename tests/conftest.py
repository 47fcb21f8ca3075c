import pytest

from cgroupfs import watchdog
from host import killing, threads


@pytest.fixture(autouse=True)
def real_system_afterwards(monkeypatch):
    """A fake kernel puts its own in their place."""
    monkeypatch.setattr(threads, "syscall", threads.syscall)
    monkeypatch.setattr(watchdog, "Watchdog", watchdog.Watchdog)
    monkeypatch.setattr(killing, "kill", killing.kill)
