"""The batch scheduler: a pure core, and around it the live loop and the offline tools."""

from basics.imports import import_structlog_without_rich

import_structlog_without_rich()
