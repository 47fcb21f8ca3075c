"""The node daemon: observe, decide, write."""

from basics.imports import import_structlog_without_rich

import_structlog_without_rich()
