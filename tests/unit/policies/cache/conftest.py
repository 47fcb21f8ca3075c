import pytest

from tests.support.fakepmu import FakePmu


@pytest.fixture
def pmu(monkeypatch):
    return FakePmu(monkeypatch)
