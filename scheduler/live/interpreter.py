"""Settings of the interpreter for a process that holds a whole cluster."""

import gc
import os


def tune() -> None:
    """Call it before numpy is imported."""
    # We do no linear algebra, and its threads would spin on every CPU of the machine as they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A page of pods is a great many maps, and none is in a cycle. By default the collector would
    # go through them, and through all that we hold, again and again.
    gc.set_threshold(200_000, 2, 50)
