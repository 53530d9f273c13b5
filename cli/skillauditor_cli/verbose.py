"""The `--verbose` option: prints every package's log on standard error."""

import logging

from skillauditor.util.log_redaction import redact_log_message
from skillauditor.util.text import escape_unprintable

MAX_LINE_LENGTH = 2_000
# Libraries stay at WARNING, because their debug records contain request headers and bodies.
PACKAGES = (
    "skillauditor",
    "skillauditor_cli",
    "skillauditor_deploy",
    "skillauditor_guard",
    "skillauditor_indexer",
    "skillauditor_intake",
    "skillauditor_pipeline",
    "skillauditor_signer",
)


class RedactingFormatter(logging.Formatter):
    """Formats a record as one line, with no secret and no terminal control character."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the redacted and escaped line for `record`."""
        return escape_unprintable(redact_log_message(super().format(record)), MAX_LINE_LENGTH)


def enable_verbose_logging() -> None:
    """Send this project's DEBUG records to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    for package in PACKAGES:
        logging.getLogger(package).setLevel(logging.DEBUG)
