"""Records the user's proxies for the hook, whose command starts from an empty environment."""

import os
from contextlib import suppress

from skillauditor.config import get_state_home
from skillauditor.errors import ConfigError
from skillauditor.util.atomic_write import write_file
from skillauditor.util.proxies import HTTP_PROXY_FILE
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.hook import PROXY_FILE


def record_proxy() -> None:
    """Write each proxy variable to a private file, or delete that file if it is not set.

    A URL may hold a password, so it is not put in the hook's command.

    Raises:
        ConfigError: A file cannot be written.
    """
    _write_setting(PROXY_FILE, _get_variable("https_proxy"))
    http_proxy = _get_variable("http_proxy")
    _write_setting(HTTP_PROXY_FILE, http_proxy and f"{http_proxy}\n{_get_variable('no_proxy')}")


def _get_variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _write_setting(file_name: str, value: str) -> None:
    path = os.path.join(get_state_home(), file_name)
    if not value:
        with suppress(OSError):
            os.unlink(path)
        return
    try:
        write_file(path, os.fsencode(value), 0o600)
    except OSError as error:
        raise ConfigError(
            f"cannot record the proxy in {escape_unprintable(path)}: {error.strerror}"
        ) from error
