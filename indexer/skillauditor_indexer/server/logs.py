"""Configures the JSON log of the node, the intake service and its workers."""

import logging

from structlog import processors, stdlib
from structlog.typing import EventDict

from skillauditor.util.log_redaction import redact_log_message


def configure_json_logging() -> None:
    """Write each standard log record to standard error as a redacted JSON line.

    The message becomes `event`, and each key of `extra` becomes a field.
    """
    formatter = stdlib.ProcessorFormatter(
        processors.JSONRenderer(),
        foreign_pre_chain=[
            stdlib.ExtraAdder(),
            processors.add_log_level,
            processors.TimeStamper("iso", key="time"),
            processors.format_exc_info,
            _redact_fields,
        ],
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    # `force` replaces the plain-text handler of `--verbose`, whose logger levels are kept.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for logger in map(logging.getLogger, ("skillauditor_indexer", "skillauditor_intake")):
        logger.setLevel(logger.level or logging.INFO)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # It warns of each skipped run.


def _redact_fields(logger: object, method_name: str, fields: EventDict) -> EventDict:
    # Redaction precedes JSON encoding, which would escape characters inside a secret.
    return {
        key: redact_log_message(value) if isinstance(value, str) else value
        for key, value in fields.items()
    }
