"""Reads a contract's log head from the endpoints. That checkpoint is the root of trust."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec

from skillauditor.chain.contract import encode_call, send_call
from skillauditor.chain.rpc import RpcClient, RpcError
from skillauditor.decision import MAX_CLOCK_SKEW_SECONDS
from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor.records import Checkpoint, Log
from skillauditor.util.http import gather_or_cancel, gather_pair
from skillauditor.util.text import format_duration, to_hex

MAX_LAG_SECONDS = 300
# For an endpoint that reports no finalized block. No supported chain makes a block a second.
ASSUMED_FINALITY_SECONDS = 3600

_Quantity = Annotated[str, msgspec.Meta(pattern="^0x[0-9a-fA-F]{1,15}$")]
_Hash = Annotated[str, msgspec.Meta(pattern="^0x[0-9a-fA-F]{64}$")]


class _Block(msgspec.Struct):
    number: _Quantity
    timestamp: _Quantity
    hash: _Hash


class BlockHeader(NamedTuple):
    """A block's number, timestamp and hash."""

    number: int
    time: int
    hash: bytes


async def fetch_header(endpoint: RpcClient, block: int | str) -> BlockHeader | None:
    """Return the header for a block number or tag, or None if the endpoint lacks it.

    Raises:
        NetworkError, InvalidResponseError: The endpoint failed.
    """
    tag = block if isinstance(block, str) else hex(block)
    header: _Block | None = await endpoint.call(
        "eth_getBlockByNumber",
        [tag, False],
        _Block | None,  # type: ignore[arg-type]
    )
    if header is None:
        return None
    return BlockHeader(
        int(header.number, 16), int(header.timestamp, 16), bytes.fromhex(header.hash[2:])
    )


async def fetch_chain_id(endpoint: RpcClient) -> int:
    """Return the endpoint's chain ID.

    Raises:
        NetworkError, InvalidResponseError: The endpoint failed.
    """
    return int(await endpoint.call("eth_chainId", [], _Quantity), 16)


async def fetch_latest_header(endpoint: RpcClient, log: Log) -> BlockHeader:
    """Return the latest header.

    Raises:
        NetworkError, InvalidResponseError: The endpoint failed, or serves another chain.
    """
    if endpoint.chain_id == log.chain_id:
        latest = await fetch_header(endpoint, "latest")
    else:
        endpoint.chain_id, latest = await gather_pair(
            fetch_chain_id(endpoint), fetch_header(endpoint, "latest")
        )
    if endpoint.chain_id != log.chain_id:
        raise InvalidResponseError(
            f"{endpoint.host} serves chain {endpoint.chain_id}, not {log.chain_id}"
        )
    if latest is None:
        raise NetworkError(f"{endpoint.host} has no latest block")
    return latest


async def fetch_checkpoint(endpoint: RpcClient, log: Log, block: BlockHeader) -> Checkpoint:
    """Return the result of `logHead()` at `block`.

    Raises:
        NetworkError, InvalidResponseError: The endpoint failed, or has no such contract.
    """
    words = await send_call(endpoint, log.address, encode_call("logHead()"), block.number)
    size, first, last = (int.from_bytes(words[offset : offset + 32]) for offset in (0, 64, 96))
    if len(words) != 128 or size >= 2**48 or first > last:
        raise InvalidResponseError(
            f"{endpoint.host} finds no SkillAuditor contract at {to_hex(log.address)} on chain "
            f"{log.chain_id}; check {log.name}.address"
        )
    if last > block.number:
        raise InvalidResponseError(
            f"{endpoint.host} returned data for another block, as it may in a fork; try again"
        )
    return Checkpoint(
        block=block.number,
        time=block.time,
        size=size,
        head=words[32:64],
        block_hash=block.hash,
        first_block=first,
        last_block=last,
    )


async def fetch_finalized_block(endpoint: RpcClient, latest: BlockHeader) -> tuple[int, int]:
    """Return the number and time of the last block that no fork can revert.

    Raises:
        NetworkError, InvalidResponseError: The endpoint failed.
    """
    try:
        finalized = await fetch_header(endpoint, "finalized")
    except RpcError:
        finalized = None
    if finalized is None:
        return max(latest.number - ASSUMED_FINALITY_SECONDS, 0), max(
            latest.time - ASSUMED_FINALITY_SECONDS, 0
        )
    return min(finalized.number, latest.number), min(finalized.time, latest.time)


async def fetch_agreed_checkpoint(
    endpoints: list[RpcClient], log: Log, latest: Sequence[Checkpoint] = ()
) -> Checkpoint:
    """Return the newest checkpoint on which all `endpoints` agree.

    Args:
        latest: Each endpoint's checkpoint at its latest block, if the caller has read them.

    Raises:
        NetworkError, InvalidResponseError: An endpoint failed, or the endpoints disagree.
    """
    headers = [
        BlockHeader(checkpoint.block, checkpoint.time, checkpoint.block_hash)
        for checkpoint in latest
    ]
    headers = headers or await gather_or_cancel(
        fetch_latest_header(endpoint, log) for endpoint in endpoints
    )
    block = min(headers)
    lag_seconds = max(header.time for header in headers) - block.time
    if lag_seconds > MAX_LAG_SECONDS:
        raise InvalidResponseError(
            f"the RPC endpoints disagree: {endpoints[headers.index(block)].host} is "
            f"{format_duration(lag_seconds)} behind another"
        )

    async def fetch_at_block(index: int) -> Checkpoint:
        endpoint, is_latest = endpoints[index], headers[index].number == block.number
        if is_latest and latest:
            return latest[index]
        header = headers[index] if is_latest else await fetch_header(endpoint, block.number)
        if header is None:
            raise NetworkError(f"{endpoint.host} does not have block {block.number}")
        return await fetch_checkpoint(endpoint, log, header)

    checkpoints, finalized_blocks = await gather_pair(
        gather_or_cancel(map(fetch_at_block, range(len(endpoints)))),
        gather_or_cancel(fetch_finalized_block(endpoint, block) for endpoint in endpoints),
    )
    for endpoint, checkpoint in zip(endpoints, checkpoints, strict=True):
        if checkpoint != checkpoints[0]:
            raise InvalidResponseError(
                f"the RPC endpoints disagree about block {block.number}: "
                f"{endpoints[0].host} and {endpoint.host}"
            )
    final_block, final_time = min(finalized_blocks)
    return checkpoints[0]._replace(final_block=final_block, final_time=final_time)


def is_newer_checkpoint(old: Checkpoint | None, new: Checkpoint, now: float) -> bool:
    """Return whether `new` replaces `old`.

    Raises:
        InvalidResponseError: `new` is dated after `now`, or rolls the log back.
    """
    require_past_checkpoint(new, now)
    return advances_log(old, new)


def require_past_checkpoint(checkpoint: Checkpoint, now: float) -> None:
    """Raise `InvalidResponseError` if `checkpoint.time > now + MAX_CLOCK_SKEW_SECONDS`."""
    if checkpoint.time > now + MAX_CLOCK_SKEW_SECONDS:
        raise InvalidResponseError(
            f"block {checkpoint.block} is dated {format_duration(checkpoint.time - now)} in the "
            "future; check this machine's clock and the RPC endpoint"
        )


def advances_log(old: Checkpoint | None, new: Checkpoint) -> bool:
    """Return whether `new` replaces `old`. Raise `InvalidResponseError` if it is a rollback."""
    if old is None or (new.time, new.block) >= (old.time, old.block):
        return True
    if new.head == old.head:  # a provider's nodes are often a block apart
        return False
    raise InvalidResponseError(
        f"block {new.block} is older than block {old.block}, which was already seen"
    )
