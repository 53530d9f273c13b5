"""An RPC proxy that adds latency and limits log ranges, as a hosted provider does."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import ClientSession, web

from benchmarks.environments import PROJECT_ROOT
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess

MAX_BLOCK_RANGE = 2_000
LATENCY_SECONDS = 0.05


@contextmanager
def start_limited_proxy(upstream: str) -> Iterator[str]:
    """Start a proxy for `upstream`, and yield its URL."""
    port = loopback.find_free_port()
    url = f"http://{loopback.HOST}:{port}"
    command = [sys.executable, "-m", __name__, upstream, str(port)]
    with ManagedProcess("the provider", command, cwd=PROJECT_ROOT) as process:
        process.wait_until(lambda: loopback.is_reachable(url, b"{}"))
        yield url


def _exceeds_range_limit(call: Any) -> bool:
    if not isinstance(call, dict) or call.get("method") != "eth_getLogs":
        return False
    first, last = (int(call["params"][0].get(end, "0"), 16) for end in ("fromBlock", "toBlock"))
    return last - first >= MAX_BLOCK_RANGE


async def _create_application(upstream: str) -> web.Application:
    session = ClientSession()

    async def forward_request(request: web.Request) -> web.Response:
        call = await request.json()
        await asyncio.sleep(LATENCY_SECONDS)
        if _exceeds_range_limit(call):
            error = {
                "code": -32614,
                "message": f"eth_getLogs is limited to a {MAX_BLOCK_RANGE:,} range",
            }
            return web.json_response({"jsonrpc": "2.0", "id": call["id"], "error": error})
        async with session.post(upstream, json=call) as response:
            return web.Response(body=await response.read(), content_type="application/json")

    application = web.Application()
    application.router.add_post("/", forward_request)
    return application


if __name__ == "__main__":
    web.run_app(
        _create_application(sys.argv[1]), host=loopback.HOST, port=int(sys.argv[2]), print=None
    )
