import pytest

from tests.support.busynode import FakeApi, Machine


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def api(machine):
    return FakeApi(machine)
