"""Connects web3 to the chain that holds AgentBook or the payment token."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from eth_typing import ABIFunction
from web3 import AsyncWeb3
from web3.exceptions import Web3Exception
from web3.providers.async_base import AsyncBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from skillauditor.chain.rpc import RpcClient
from skillauditor.errors import InvalidResponseError
from skillauditor.util import http

type Chain = AsyncWeb3[Any]


class _RpcClientProvider(AsyncBaseProvider):
    """Sends requests through RpcClient, which limits responses and redacts the URL in errors."""

    # Otherwise a submitter's contract wallet could make the service fetch any URL.
    global_ccip_read_enabled = False

    def __init__(self, client: RpcClient) -> None:
        super().__init__()
        self._client = client

    async def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        result = await self._client.call(method, list(params), object)
        return {"jsonrpc": "2.0", "id": 1, "result": result}


@asynccontextmanager
async def connect_chain(url: str, chain_id: int) -> AsyncIterator[Chain]:
    """Yield a web3 client for `url`.

    Raise NetworkError if a request fails, and InvalidResponseError if the endpoint serves another
    chain than `chain_id` or a response is malformed.
    """
    async with http.open_session() as session:
        client = RpcClient(session, url)
        chain = AsyncWeb3(_RpcClientProvider(client), middleware=[])
        try:
            if await chain.eth.chain_id != chain_id:
                raise InvalidResponseError(f"{client.host} does not serve chain {chain_id}")
            yield chain
        except (Web3Exception, LookupError, TypeError, ValueError) as error:
            raise InvalidResponseError(
                f"{client.host} sent an invalid response ({type(error).__name__})"
            ) from error


def make_view_abi(name: str, input_types: list[str], output_type: str) -> ABIFunction:
    """Return the ABI entry of a view function with one return value."""
    return {
        "type": "function",
        "name": name,
        "inputs": [{"name": "", "type": input_type} for input_type in input_types],
        "outputs": [{"name": "", "type": output_type}],
    }
