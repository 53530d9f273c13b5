"""HTTP requests with limits on time and size. Errors omit URLs, which may hold API keys."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from skillauditor.errors import NetworkError
from skillauditor.util.proxies import get_fallback_proxies
from skillauditor.util.text import escape_unprintable, is_loopback_url
from skillauditor.util.threads import run_coroutine

TIMEOUT_SECONDS = 30.0
FALLBACK_DELAY_SECONDS = 0.25
"""How long a request may go without a response before the fallback proxies are tried as well."""

_proxied_hosts: set[str] = set()


class ResponseLimitError(NetworkError):
    """The response took too long or was too large. A smaller request may do."""


class HttpResponse(NamedTuple):
    """A response's status code and complete body."""

    status: int
    body: bytes


def open_session(on_connect: Callable[[], None] | None = None) -> aiohttp.ClientSession:
    """Open a session that uses the environment's proxies, except for loopback addresses.

    Args:
        on_connect: Called for each new connection, after any tunnel and TLS handshake.
    """
    trace_configs = []
    if on_connect:

        async def handle_connection(*_: object) -> None:
            on_connect()

        trace_configs.append(aiohttp.TraceConfig())
        trace_configs[0].on_connection_create_end.append(handle_connection)
    return aiohttp.ClientSession(
        trust_env=True,
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_bypass_proxy],
        trace_configs=trace_configs,
    )


def run_in_session[T](
    function: Callable[[aiohttp.ClientSession], Awaitable[T]], timeout: float | None = None
) -> T:
    """Call `function` with a new session, from blocking code. Raise `NetworkError` on timeout."""

    async def call_function() -> T:
        async with open_session() as session:
            return await function(session)

    return run_coroutine(call_function(), timeout)


async def _bypass_proxy(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    if request.proxy and is_loopback_url(str(request.url)):
        request.update_proxy(None, None, None)
    return await handler(request)


async def _remove_netrc_credentials(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    # With `trust_env`, aiohttp sends the `default` entry of ~/.netrc to any host.
    request.headers.popall("Authorization", None)
    return await _bypass_proxy(request, handler)


async def gather_or_cancel[T](calls: Iterable[Awaitable[T]]) -> list[T]:
    """Return the results of `calls`. If one fails, cancel the others and raise its error."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def gather_pair[T, U](first: Awaitable[T], second: Awaitable[U]) -> tuple[T, U]:
    """Run `gather_or_cancel` for two results of different types."""
    calls: list[Awaitable[Any]] = [first, second]
    first_result, second_result = await gather_or_cancel(calls)
    return first_result, second_result


async def cancel_tasks(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel `tasks`, wait for them to end, and discard their errors."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def get_redacted_host(url: str) -> str:
    """Return the host and port of `url`, the only parts that a message may include."""
    try:
        return escape_unprintable(urlsplit(url).netloc.rpartition("@")[2])
    except ValueError:
        return "a malformed URL"


async def send_request(
    session: aiohttp.ClientSession, url: str, limit: int, json: bytes | None = None
) -> HttpResponse:
    """GET `url`, or POST `json` to it. Do not follow redirects, which could lead to any host.

    Raises:
        NetworkError: The request failed, timed out, or returned over `limit` bytes.
    """
    proxies = get_fallback_proxies(url)
    if not proxies:
        return await _send_request(session, url, limit, json)
    host = get_redacted_host(url)
    direct = asyncio.create_task(_send_request(session, url, limit, json))

    async def send_through_proxy(proxy: str) -> HttpResponse:
        if host not in _proxied_hosts:
            await asyncio.wait([direct], timeout=FALLBACK_DELAY_SECONDS)
        response = await _send_request(session, url, limit, json, proxy)
        _proxied_hosts.add(host)
        return response

    # The first response wins. An untrusted proxy is used only with TLS, so it cannot forge one.
    tasks = [direct, *(asyncio.create_task(send_through_proxy(proxy)) for proxy in proxies)]
    try:
        for next_response in asyncio.as_completed(tasks):
            with suppress(NetworkError):
                return await next_response
        return direct.result()
    finally:
        await cancel_tasks(tasks)


async def _send_request(
    session: aiohttp.ClientSession,
    url: str,
    limit: int,
    json: bytes | None,
    proxy: str | None = None,
) -> HttpResponse:
    try:
        async with session.request(
            "GET" if json is None else "POST",
            url,
            data=json,
            headers=None if json is None else {"Content-Type": "application/json"},
            allow_redirects=False,
            proxy=proxy,
            middlewares=None if "@" in urlsplit(url).netloc else [_remove_netrc_credentials],
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS, connect=TIMEOUT_SECONDS / 3),
        ) as response:
            chunks, size = [], 0
            async for chunk in response.content.iter_any():
                chunks.append(chunk)
                size += len(chunk)
                if size > limit:
                    raise ResponseLimitError(
                        f"{get_redacted_host(url)} sent more than {limit:,} bytes"
                    )
            return HttpResponse(response.status, b"".join(chunks))
    # The causes are dropped, because aiohttp's errors quote the URL.
    except aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError:
        raise NetworkError(f"cannot connect to {get_redacted_host(url)}") from None
    except TimeoutError:
        raise ResponseLimitError(
            f"{get_redacted_host(url)} did not respond within {TIMEOUT_SECONDS:g} s"
        ) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NetworkError(
            f"no response from {get_redacted_host(url)} ({type(error).__name__})"
        ) from None
