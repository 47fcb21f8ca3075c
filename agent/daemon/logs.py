"""Where the log goes, and in what form."""

import logging
import logging.handlers
import sys
from io import TextIOWrapper
from pathlib import Path

import structlog

from agent.config.model import Agent
from basics.errors import RunError
from basics.printable import printable

FILE = "rubik.log"  # Rubik's name, so that a log shipper set up for it keeps working.
FILES = 10


def configure(settings: Agent, *, dry_run: bool = False) -> None:
    if dry_run:  # The log is its result, and the file may be a running agent's.
        level = "debug" if settings.log_level == "debug" else "info"
        settings = settings.model_copy(update={"log_driver": "stdio", "log_level": level})
    handler = (
        _file(settings) if settings.log_driver == "file" else logging.StreamHandler(sys.stdout)
    )
    logging.raiseExceptions = False  # A full disk or closed pipe is no reason for tracebacks.
    logger = logging.getLogger("slackwater")
    for old in logger.handlers:
        old.close()
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.DEBUG)
    renderer: structlog.typing.Processor = (
        structlog.processors.JSONRenderer() if settings.log_format == "json" else _console
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=lambda *_: logger,
    )


_LOGFMT = structlog.processors.LogfmtRenderer(bool_as_flag=False)


def _console(logger: object, method: str, event: structlog.typing.EventDict) -> str:
    """One line, whatever a pod's annotation holds, and then any traceback."""
    head = f"{event.pop('timestamp')} {event.pop('level'):7} {event.pop('event')}"
    trace = event.pop("exception", None)
    line = printable(f"{head} {_LOGFMT(logger, method, event)}".rstrip())
    return f"{line}\n{trace}" if trace else line


def _file(settings: Agent) -> logging.Handler:
    directory = Path(settings.log_dir)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _PrivateLog(
            directory / FILE,
            maxBytes=(settings.log_size // FILES) << 20,
            backupCount=FILES - 1,
            encoding="utf-8",
        )
    except OSError as error:
        raise RunError(f"agent.logDir: cannot write to {directory}: {error.strerror}") from error


class _PrivateLog(logging.handlers.RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        Path(self.baseFilename).touch(mode=0o600)
        return super()._open()


def keep_off_stdout() -> None:
    """For commands whose standard output is their result."""
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
