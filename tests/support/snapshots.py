"""Snapshots made of manifests."""

from scheduler import state
from scheduler.core.cluster.history import History
from scheduler.objects.kinds import KINDS
from scheduler.offline.snapshot import Snapshot
from tests.support.scheduling import NOW, flat


def snapshot(*manifests, usage=None, **config):
    objects = {
        kind.name: [kind.trimmed(each) for each in flat(manifests) if each["kind"] == kind.name]
        for kind in KINDS
    }
    history = History(NOW, usage) if usage else History()
    return Snapshot(NOW, state.State(config, history), objects, "test")


def saved(*manifests, **config):
    return snapshot(*manifests, **config).dumps()
