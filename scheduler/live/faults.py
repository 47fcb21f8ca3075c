"""Lasting faults in the log."""

from collections.abc import Mapping

import structlog

log = structlog.get_logger()


class Faults:
    """Logs a fault when it starts and when it ends."""

    def __init__(self) -> None:
        self.current: dict[str, str] = {}

    def update(self, faults: Mapping[str, str | None]) -> None:
        now = {subject: why for subject, why in faults.items() if why}
        new = [subject for subject, why in now.items() if self.current.get(subject) != why]
        for subject in new:
            log.warning("fault", subject=subject, why=now[subject])
        for subject in self.current.keys() - now.keys():
            log.info("fault_cleared", subject=subject)
        self.current = now
