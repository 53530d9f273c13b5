"""Limits the request rate and concurrent uploads of clients before authentication."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address, ip_network

from cachetools import TTLCache
from starlette.requests import Request

from skillauditor_intake.models import ApiError

MAX_REQUESTS_PER_MINUTE = 60
MAX_API_KEY_UPLOADS = 4
MAX_ANONYMOUS_UPLOADS = 8
MAX_UPLOADS_PER_CLIENT = 2
QUEUE_TIMEOUT_SECONDS = 10


@dataclass
class ClientUsage:
    """The request count and upload slots of one client address."""

    request_count: int = 0
    upload_semaphore: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_UPLOADS_PER_CLIENT)
    )


class RateLimiter:
    """Gives API-key clients a separate semaphore, so anonymous clients cannot starve them."""

    def __init__(self) -> None:
        self._usage_by_client: TTLCache[str, ClientUsage] = TTLCache(maxsize=50_000, ttl=60)
        self._api_key_semaphore = asyncio.Semaphore(MAX_API_KEY_UPLOADS)
        self._anonymous_semaphore = asyncio.Semaphore(MAX_ANONYMOUS_UPLOADS)

    def record_request(self, request: Request) -> ClientUsage:
        """Count a request without an API key, and raise a 429 ApiError above the limit.

        Even rejecting such a request can cost an RPC call.
        """
        client_key = get_rate_limit_key(request.client.host if request.client else "")
        usage = self._usage_by_client.setdefault(client_key, ClientUsage())
        usage.request_count += 1
        if usage.request_count > MAX_REQUESTS_PER_MINUTE:
            limit = f"{MAX_REQUESTS_PER_MINUTE} requests a minute"
            raise ApiError(
                429, f"an address may send {limit} without an API key", {"Retry-After": "60"}
            )
        return usage

    def acquire_upload_slot(self, usage: ClientUsage | None) -> AbstractAsyncContextManager[None]:
        """Hold a slot while a body is in memory, or raise a 503 ApiError on timeout.

        `usage` is None for a client with an API key.
        """
        return (
            _acquire_semaphores(usage.upload_semaphore, self._anonymous_semaphore)
            if usage
            else _acquire_semaphores(self._api_key_semaphore)
        )


def get_rate_limit_key(host: str) -> str:
    """Return the key to count `host` under: its IPv4 address or its IPv6 /64 prefix."""
    try:
        address = ip_address(host)
    except ValueError:
        return ""
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or ip_network((address.packed, 64), strict=False))
    return host


@asynccontextmanager
async def _acquire_semaphores(*semaphores: asyncio.Semaphore) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(QUEUE_TIMEOUT_SECONDS):
                for semaphore in semaphores:
                    await stack.enter_async_context(semaphore)
        except TimeoutError as error:
            raise ApiError(503, "too many uploads at once", {"Retry-After": "5"}) from error
        yield
