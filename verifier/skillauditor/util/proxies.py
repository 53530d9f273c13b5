"""The proxy settings in the environment (docs/mirror.md)."""

import os
from contextlib import suppress
from zlib import crc32
lazy from urllib.parse import urlsplit
lazy from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from skillauditor.util.text import is_loopback_url

FALLBACK_VARIABLE = "SKILLAUDITOR_FALLBACK_PROXIES"
"""Proxy URLs, separated by white space. The guard's hook sets it."""
HTTP_PROXY_FILE = "hook-http-proxy"
"""In `SKILLAUDITOR_HOME`: a line each for `HTTP_PROXY` and `NO_PROXY` during `guard install`."""


def get_fallback_proxies(url: str) -> list[str]:
    """Return the proxies that the guard's hook tries for `url` in addition to the normal route.

    Without TLS a proxy could forge the response, so only the one that the user recorded is tried.
    """
    if FALLBACK_VARIABLE not in os.environ or is_loopback_url(url):
        return []
    has_tls = url.lower().startswith("https://")
    proxies = os.environ[FALLBACK_VARIABLE].split() if has_tls else _read_http_proxies(url)
    return list(dict.fromkeys(proxy if "://" in proxy else f"http://{proxy}" for proxy in proxies))


def compute_route_key(urls: tuple[str, ...]) -> str:
    """Return a checksum of `urls` and of the settings that decide whether they are reachable."""
    settings = sorted(
        item
        for item in os.environ.items()
        if item[0].upper().endswith(("_PROXY", FALLBACK_VARIABLE)) or item[0].startswith("SSL_CERT")
    )
    namespace = ""
    with suppress(OSError):  # a network sandbox may have the same variables
        namespace = os.readlink("/proc/self/ns/net")
    return f"{crc32(ascii((urls, settings, namespace)).encode()):08x}"


def _read_http_proxies(url: str) -> list[str]:
    with (
        suppress(OSError, KeyError, ValueError),
        open(os.path.join(os.environ["SKILLAUDITOR_HOME"], HTTP_PROXY_FILE), "rb") as file,
    ):
        proxy, _, no_proxy = os.fsdecode(file.read()).partition("\n")
        if not proxy_bypass_environment(urlsplit(url).netloc.rpartition("@")[2], {"no": no_proxy}):
            return [proxy]
    return []
