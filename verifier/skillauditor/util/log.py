"""Debug logging for modules whose import time matters: the offline check and the hook."""

import sys
lazy import logging


def log_debug(logger_name: str, message: str, *arguments: object) -> None:
    """Log `message` at DEBUG level, without importing `logging` for that alone.

    No handler can exist before `logging` is imported, so skipping the call loses no record.
    """
    if "logging" in sys.modules:
        logging.getLogger(logger_name).debug(message, *arguments, stacklevel=2)
