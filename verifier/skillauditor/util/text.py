"""Parsing user input, and formatting untrusted text for display."""

from skillauditor.errors import ConfigError
lazy from skillauditor.util.invisible import requires_escape

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def escape_unprintable(text: str, limit: int = 300) -> str:
    """Truncate `text` to `limit` characters, and escape control and invisible characters."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isascii() and text.isprintable():
        return text
    return "".join(
        char.encode("unicode_escape").decode() if requires_escape(char) else char for char in text
    )


def to_hex(data: bytes) -> str:
    """Return `data` as hex digits with the prefix `0x`."""
    return "0x" + data.hex()


def _parse_hex(text: str, size: int, description: str) -> bytes:
    digits = text.strip().lower().removeprefix("0x")
    if len(digits) != 2 * size or digits.strip("0123456789abcdef"):
        raise ConfigError(
            f"'{escape_unprintable(text, 80)}' is not {description}: expected {2 * size} hex digits"
        )
    return bytes.fromhex(digits)


def parse_hash(text: str) -> bytes:
    """Return the 32 bytes in hexadecimal `text`, or raise `ConfigError`."""
    return _parse_hex(text, 32, "a hash")


def parse_address(text: str) -> bytes:
    """Return the 20 bytes in hexadecimal `text`, or raise `ConfigError`."""
    return _parse_hex(text, 20, "an address")


def parse_parent_name(text: str) -> str:
    """Return `text` as a lowercase ENS name, or raise `ConfigError`.

    The check is partial, because ENS normalization takes longer than a whole `verify`.
    """
    name = text.strip().lower().strip(".")
    if not (all(name.split(".")) and name.isprintable()) or " " in name:
        raise ConfigError(f"'{escape_unprintable(text, 100)}' is not an ENS name")
    return name


def parse_subname_label(parent: str, name: str) -> str | None:
    """Return the label of `name`, without any `0x`, or None if `name` is not under `parent`.

    `name` may be a bare label.
    """
    label, _, rest = name.strip().lower().removesuffix(".").partition(".")
    return label.removeprefix("0x") if rest in (parent, "") else None


def is_hash_label(text: str) -> bool:
    """Return whether `text` is 8 to 64 lowercase hex digits."""
    return 8 <= len(text) <= 64 and not text.strip("0123456789abcdef")


def parse_url(text: str) -> str:
    """Return `text` stripped. Raise `ConfigError` unless it is an HTTP or WebSocket URL."""
    url = text.strip()
    if url.partition("://")[0].lower() not in ("http", "https", "ws", "wss") or "://" not in url:
        raise ConfigError("expected a URL that starts with http:// or https://")
    return url


def is_loopback_url(url: str) -> bool:
    """Return whether every URL parser would read the host of `url` as a loopback address.

    It avoids urllib, whose import would slow every `verify`.
    """
    rest = url.lower().partition("://")[2]
    for delimiter in "/?#":
        rest = rest.partition(delimiter)[0]
    host_and_port = rest.rpartition("@")[2]
    host = host_and_port.partition(":")[0]
    is_loopback_ipv4 = host.startswith("127.") and host.replace(".", "").isdigit()
    return (
        host == "localhost" or is_loopback_ipv4 or host_and_port.startswith("[::1]")
    ) and "\\" not in rest


def is_plaintext_remote_url(url: str) -> bool:
    """Return whether `url` has neither TLS nor a loopback host."""
    return url.lower().partition("://")[0] in ("http", "ws") and not is_loopback_url(url)


def parse_duration(text: str) -> int:
    """Return the seconds in a duration such as `90s`, `5m`, `72h` or `30d`.

    Raises:
        ConfigError: `text` has another form.
    """
    normalized = text.strip().lower()
    number, unit = normalized[:-1].rstrip(), normalized[-1:]
    if unit not in _SECONDS_BY_UNIT or not (
        number.isascii() and number.isdigit() and len(number) < 12
    ):
        raise ConfigError(
            f"'{escape_unprintable(text, 40)}' is not a duration such as 90s, 5m, 72h or 30d"
        )
    return int(number) * _SECONDS_BY_UNIT[unit]


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, which is made plural unless `count` is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that fits, rounded down."""
    for noun, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= size:
            return format_count(int(seconds // size), noun)
    return format_count(max(int(seconds), 0), "second")
