"""PSI triggers: the kernel tells us of a stall, so that it need not wait for the next sample."""

import os
import select
import threading
import time
from collections.abc import Callable

from agent.kernel.sensors.pressure import pressure_directory
from cgroupfs.files import vanished
from cgroupfs.tree import Tree
from policies.api.actions import Alarm, Resource

# A stall of 1% is enough, since a parent's figure dilutes a pod's, and the policy then looks at
# the pods themselves. Only a window of 2 s is allowed everywhere without CAP_SYS_RESOURCE.
WINDOW_S = 2
TRIGGER = f"some 20000 {WINDOW_S * 1_000_000}\0".encode()
# The kernel rings once a window. Memory cannot wait that long for a second look.
ECHO_S = 0.5


class Alarms:
    def __init__(self, tree: Tree, wake: Callable[[], None]) -> None:
        self.error: str | None = None
        self._tree, self._wake = tree, wake
        self._lock = threading.Lock()
        self._wanted: set[Alarm] = set()
        self._rang: set[Resource] = set()
        self._changed = os.eventfd(0, os.EFD_CLOEXEC)
        threading.Thread(target=self._listen, name="alarms", daemon=True).start()

    def arm(self, wanted: set[Alarm]) -> None:
        if wanted != self._wanted:
            self._wanted = wanted
            os.eventfd_write(self._changed, 1)

    def take(self) -> frozenset[Resource]:
        with self._lock:
            rang, self._rang = self._rang, set()
        return frozenset(rang)

    def _listen(self) -> None:
        """Only this thread touches the triggers, so none is closed while it is being polled."""
        triggers: dict[int, Alarm] = {}
        echo_until_s = 0.0
        while True:
            poll = select.poll()
            poll.register(self._changed, select.POLLIN)
            for fd in triggers:
                poll.register(fd, select.POLLPRI)  # It is always readable.
            echoing = time.monotonic() < echo_until_s
            events = dict(poll.poll(ECHO_S * 1000 if echoing else None))
            rang: set[Resource] = {"memory"} if echoing and not events else set()
            for fd in events.keys() & triggers.keys():
                if events[fd] & select.POLLERR:  # The cgroup is gone.
                    del triggers[fd]
                    os.close(fd)
                else:
                    rang.add(triggers[fd].resource)
                    if triggers[fd].resource == "memory":
                        echo_until_s = time.monotonic() + WINDOW_S
            if self._changed in events:
                os.eventfd_read(self._changed)
                self._rearm(triggers, self._wanted)
            if rang:
                with self._lock:
                    self._rang |= rang
                self._wake()

    def _rearm(self, triggers: dict[int, Alarm], wanted: set[Alarm]) -> None:
        for fd in [fd for fd, alarm in triggers.items() if alarm not in wanted]:
            del triggers[fd]
            os.close(fd)
        error = None
        for alarm in wanted - set(triggers.values()):
            try:
                if (opened := self._open(alarm)) is not None:
                    triggers[opened] = alarm
            except OSError as failure:
                if not vanished(failure):
                    error = f"no PSI trigger ({failure.strerror}): pressure is found by sampling"
        self.error = error

    def _open(self, alarm: Alarm) -> int | None:
        path = f"{pressure_directory(self._tree, alarm.group).path}/{alarm.resource}.pressure"
        fd = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_CLOEXEC | os.O_NOFOLLOW)
        try:
            if os.fstat(fd).st_size == 0:  # Else it is a plain copy, which a write would spoil.
                os.write(fd, TRIGGER)
                return fd
        except OSError:
            os.close(fd)
            raise
        os.close(fd)
        return None
