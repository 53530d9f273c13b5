"""Removes secrets from log messages."""

import os
import re

from skillauditor.util.secret_names import is_secret_name

REDACTED = "[redacted]"
MIN_SECRET_LENGTH = 8
"""A shorter value would also match ordinary words."""

# A provider's API key can be in the user information, the path or the query.
_URL = re.compile(r"\b([a-z][a-z0-9+]{1,30}://)(?:[^\s/]*@)?([^\s/?#@'\"]+)([^\s'\"]*)", re.I)


def redact_log_message(message: str) -> str:
    """Return `message` without secret environment values, and with URLs cut to their host."""
    values = [value for name, value in os.environ.items() if is_secret_name(name)]
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= MIN_SECRET_LENGTH:
            message = message.replace(value, REDACTED)
    return _URL.sub(_redact_url, message)


def _redact_url(match: re.Match[str]) -> str:
    scheme, host, path = match.groups()
    return scheme + host + (f"/{REDACTED}" if path.strip("/") else path)
