"""Helpers that put a proxy in front of a devnet, and fill or age its mirror."""

import secrets
import sys
import time

from skillauditor import Verifier
from skillauditor.chain.contract import SELECTORS
from skillauditor_deploy.local import loopback
from support.proxy import Proxy, rewrite_result

COMMAND = [sys.executable, "-m", "skillauditor_cli"]
HOUR = 3600


def start_registry_proxy(devnet, stack, path=""):
    """Start a proxy for the registry's chain, and configure it as the only endpoint."""
    proxy = stack.enter_context(Proxy(devnet.chain.url))
    devnet.configure(registry={"rpc_urls": [proxy.url + path]})
    return proxy


def stamp_random_hash(devnet):
    """Stamp a random skill hash as safe, and return it."""
    skill = secrets.token_bytes(32)
    devnet.stamp_skill(skill)
    return skill


def disconnect_registry(devnet):
    """Configure an endpoint that refuses connections, as on a machine that is offline."""
    devnet.configure(registry={"rpc_urls": [f"http://127.0.0.1:{loopback.find_free_port()}"]})


def mine_blocks(devnet, block_count, interval_seconds=0):
    devnet.chain.call_rpc("anvil_mine", hex(block_count), hex(interval_seconds))


def is_entry_query(request):
    return f"0x{SELECTORS['entryOf(bytes32,address)']}" in str(request.params)


def get_status(skill, **options):
    """Return the status of the hash `skill`, from a new `Verifier` with `options`."""
    return Verifier(**options).verify_hash(skill.hex()).status


def get_mirror_status(devnet, skill):
    """Return the status of `skill` without refreshing the mirror."""
    return Verifier(devnet.config, offline=True).verify_hash(skill.hex()).status


def shift_block_timestamps(seconds):
    """Return a hook that dates blocks `seconds` later."""
    return rewrite_result(
        lambda block: {**block, "timestamp": hex(int(block["timestamp"], 16) + seconds)}
    )


def sync_as_of(devnet, proxy, seconds_ago):
    """Sync the mirror to a block that is dated `seconds_ago` in the past."""
    proxy.add_rule("eth_getBlockByNumber", shift_block_timestamps(-seconds_ago))
    devnet.sync_mirror(reset=True)
    proxy.clear()


def advance_clock(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)
