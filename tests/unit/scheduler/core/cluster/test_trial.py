import pytest

from scheduler.core.cluster.trial import Trial
from tests.support.scheduling import World, contents, node, pod


@pytest.fixture
def cluster():
    return World(node("n", 8), pod("old", 3, on="n"), pod("new", 2)).cluster


def free(cluster):
    return cluster.table.free["cpu"][0] // 1000


def test_a_trial_shows_its_changes_and_then_drops_them(cluster):
    before = contents(cluster)
    with Trial(cluster) as trial:
        trial.assign(cluster.pods["default/new"], "n")
        trial.remove([cluster.pods["default/old"]])
        assert (free(cluster), cluster.placed) == (6, {"default/new": "n"})
    assert contents(cluster) == before


@pytest.mark.parametrize(("commits", "left"), [(True, 3), (False, 5)])
def test_what_is_committed_lasts_as_long_as_the_outer_trial(cluster, commits, left):
    with Trial(cluster) as outer:
        with Trial(cluster) as inner:
            inner.assign(cluster.pods["default/new"], "n")
            if commits:
                inner.commit(outer)
        assert free(cluster) == left
    assert free(cluster) == 5


def test_an_error_drops_the_trial(cluster):
    def fail():
        with Trial(cluster) as trial:
            trial.remove([cluster.pods["default/old"]])
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    assert free(cluster) == 5
