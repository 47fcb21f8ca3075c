"""One slow job at a time, away from the loop."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Result = TypeVar("Result")


class BackgroundTask(Generic[Result]):
    def __init__(self, name: str, wake: Callable[[], None] | None) -> None:
        self._pool = ThreadPoolExecutor(max_workers=1, thread_name_prefix=name)
        self._wake = wake
        self._job: Future[Result] | None = None

    @property
    def busy(self) -> bool:
        """Until the result has been collected."""
        return self._job is not None

    def start(self, job: Callable[[], Result]) -> None:
        self._job = self._pool.submit(job)
        if wake := self._wake:
            self._job.add_done_callback(lambda _: wake())

    def collect(self, *, wait: bool = False) -> Result | None:
        if self._job is None or not (wait or self._job.done()):
            return None
        job, self._job = self._job, None
        return job.result()
