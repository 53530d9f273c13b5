"""Reads the model's settings from environment variables."""

import os
from typing import Annotated, Self
from urllib.parse import urlsplit

import msgspec

from skillauditor.errors import ConfigError
from skillauditor.util.text import is_plaintext_remote_url

_API_KEY_VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}

_Count = Annotated[int, msgspec.Meta(ge=0, lt=10**11)]
_Limit = Annotated[int, msgspec.Meta(ge=1, lt=10**11)]


class ModelSettings(msgspec.Struct, frozen=True):
    """The model's endpoint, and the limits for the audit of one skill."""

    vendor: str
    name: str
    url: str | None
    api_key: str
    token_budget: _Limit = msgspec.field(name="SKILLAUDITOR_MODEL_BUDGET", default=1_000_000)
    max_response_tokens: _Limit = msgspec.field(
        name="SKILLAUDITOR_MODEL_REPLY_TOKENS", default=8192
    )
    max_bytes: _Limit = msgspec.field(name="SKILLAUDITOR_MODEL_MAX_BYTES", default=300_000)
    timeout: _Limit = msgspec.field(name="SKILLAUDITOR_MODEL_TIMEOUT", default=180)
    retries: _Count = msgspec.field(name="SKILLAUDITOR_MODEL_RETRIES", default=2)

    def __repr__(self) -> str:
        return f"ModelSettings({self.vendor}:{self.name})"  # `url` and `api_key` may be secret

    @property
    def max_response_bytes(self) -> int:
        """A size limit that exceeds any JSON encoding of `max_response_tokens` tokens."""
        return max(2**20, 128 * self.max_response_tokens)

    @classmethod
    def from_environment(cls) -> Self:
        """Read the `SKILLAUDITOR_MODEL*` variables. Raises `ConfigError` if one is invalid."""
        vendor, _, name = os.environ.get("SKILLAUDITOR_MODEL", "").partition(":")
        if vendor not in _API_KEY_VARIABLES or not name:
            raise ConfigError("set SKILLAUDITOR_MODEL to anthropic:NAME or openai:NAME")
        url = os.environ.get("SKILLAUDITOR_MODEL_URL") or None
        if url and not _is_http_url(url):
            raise ConfigError("SKILLAUDITOR_MODEL_URL is not an http or https URL")
        # Never send a vendor's key to a custom server, which has its own key variable.
        variable = "SKILLAUDITOR_MODEL_KEY" if url else _API_KEY_VARIABLES[vendor]
        key = os.environ.get(variable, "").strip()
        if not (key or url):
            raise ConfigError(f"set {variable}, or SKILLAUDITOR_MODEL_URL for a server of your own")
        if is_plaintext_remote_url(url or os.environ.get(f"{vendor.upper()}_BASE_URL", "")):
            if key:
                raise ConfigError(f"{variable} would travel without TLS; use an https:// URL")
            if os.environ.get("SKILLAUDITOR_MODEL_ALLOW_HTTP") != "1":
                raise ConfigError(
                    "SKILLAUDITOR_MODEL_URL has no TLS, so anyone on the way could forge a "
                    "verdict; use https://, or on a network that you trust set "
                    "SKILLAUDITOR_MODEL_ALLOW_HTTP=1"
                )
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{variable} must contain only printable ASCII characters")
        variables = {variable: value for variable, value in os.environ.items() if value}
        endpoint = {"vendor": vendor, "name": name, "url": url, "api_key": key}
        try:
            return msgspec.convert(variables | endpoint, cls, strict=False)
        except msgspec.ValidationError as error:
            reason, _, variable = str(error).removesuffix("`").partition(" - at `$.")
            raise ConfigError(f"{variable} is invalid: {reason}") from error


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
