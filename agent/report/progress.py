"""The loop's account of itself, shared with the listener's threads."""

import threading
import time
from dataclasses import dataclass, field

STALL_S = 30  # An idle loop makes a pass every 5 s, so this long without one means it is stuck.


@dataclass
class Progress:
    last_pass_s: float
    """Monotonic."""
    last_pass_time: float = 0.0
    passes: int = 0
    busy_s: float = 0.0
    config_rejected: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held during a pass, and by whoever reads the engine."""

    def note_pass(self, started_s: float) -> None:
        self.last_pass_s, self.last_pass_time = time.monotonic(), time.time()
        self.passes += 1
        self.busy_s += self.last_pass_s - started_s

    def stalled(self, now_s: float) -> bool:
        return now_s - self.last_pass_s > STALL_S
