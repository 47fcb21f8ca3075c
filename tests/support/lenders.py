"""Manifests of nodes that lend, and of pods that borrow."""

from tests.support.scheduling import BATCH_CPU, BATCH_MEMORY, node, pod

GIB = 1 << 30
BOTH = f"{BATCH_CPU},{BATCH_MEMORY}"


def lender(name, cores=4, gib=16, **options):
    return node(name, more={BATCH_CPU: cores * 1000, BATCH_MEMORY: gib * GIB}, **options)


def batch(name, cores=1, gib=1, more=None, **options):
    amounts = {BATCH_CPU: cores * 1000, BATCH_MEMORY: gib * GIB, **(more or {})}
    return pod(name, None, more=amounts, **options)
