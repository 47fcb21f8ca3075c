"""Keep what a daemon never uses out of its memory."""

import sys
from importlib import import_module


def import_structlog_without_rich() -> None:
    """structlog loads rich if it can, for coloured tracebacks. That would cost 5 MiB."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]  # Makes importing it fail.
        try:
            import_module("structlog")
        finally:
            del sys.modules["rich"]
