"""Generating a config file, for `init` and `deploy`."""

import asyncio
import json
import logging
from collections.abc import Sequence

import tomli_w

from skillauditor.chain.checkpoints import fetch_agreed_checkpoint, fetch_chain_id
from skillauditor.chain.contract import call_contract, decode_array, encode_call
from skillauditor.chain.rpc import RpcClient, RpcError, create_rpc_clients
from skillauditor.config import DEFAULT_PARENT, Config, SignerSettings, require_tls
from skillauditor.errors import ConfigError, InvalidResponseError
from skillauditor.policy import Policy
from skillauditor.records import Log
from skillauditor.util import http
from skillauditor.util.text import escape_unprintable, parse_parent_name, parse_url, to_hex

logger = logging.getLogger(__name__)

_DEFAULT_POLICY = Policy()
_PUBLIC_CHAIN_CONFIRMATIONS = 3  # the signer's default


def generate_config(
    logs: Sequence[Log],
    parent: str | None,
    node_url: str | None,
    source: Config | None = None,
    *,
    offline: bool,
) -> str:
    """Validate the contracts of `logs`, and return the result of `render_config`.

    Unless `offline` is true, the endpoints supply a `chain_id` that is 0 and a `parent` that is
    None.

    Raises:
        ConfigError: A remote endpoint has no TLS, or the registrar does not serve `parent`.
        InvalidResponseError, NetworkError: The endpoints do not confirm a contract.
    """
    try:
        for log in logs:
            for url in log.rpc_urls:
                require_tls(log.name, False, rpc_urls=url)
    except ConfigError as error:
        raise ConfigError(f"{error} in a config file that you write by hand") from error
    if not offline:
        logs, parent = asyncio.run(_validate_contracts(logs, parent))
    return render_config(logs, parent or DEFAULT_PARENT, node_url, source)


def render_config(
    logs: Sequence[Log], parent: str, node_url: str | None, source: Config | None = None
) -> str:
    """Return the TOML text of a config file that trusts the contracts of `logs`.

    `source` may be an untrusted file, so only its settings that are stricter than the defaults
    are copied: those of `[policy]` and `[guard]`, and the limits of `[signer]`.
    """
    tables: dict[str, dict[str, object]] = {
        log.name: {
            "chain_id": log.chain_id,
            "address": to_hex(log.address),
            "rpc_urls": list(log.rpc_urls),
        }
        for log in logs
    }
    if "names" in tables:
        tables["names"]["parent"] = parent
    if node_url:
        tables["node"] = {"url": parse_url(node_url)}
    if source:
        # Every `[guard]` key is off by default, and only adds checks.
        tables["guard"] = {key: value for key, value in source.guard._asdict().items() if value}
        tables["signer"] = _select_stricter_limits(source.signer)
    text = tomli_w.dumps({name: table for name, table in tables.items() if table})
    return text + _render_policy(source.policy if source else _DEFAULT_POLICY)


async def _validate_contracts(
    logs: Sequence[Log], parent: str | None
) -> tuple[list[Log], str | None]:
    validated_logs = []
    async with http.open_session() as session:
        for log in logs:
            logger.debug("validating the %s contract at %s", log.name, to_hex(log.address))
            endpoints = create_rpc_clients(session, log)
            log = log._replace(chain_id=log.chain_id or await fetch_chain_id(endpoints[0]))
            checkpoint = await fetch_agreed_checkpoint(endpoints, log)
            validated_logs.append(log)
            if log.name == "names":
                actual = await _fetch_parent_name(endpoints, log.address, checkpoint.block)
                if parent not in (None, actual):
                    raise ConfigError(
                        f"the registrar serves {escape_unprintable(actual, 100)}, not {parent}"
                    )
                parent = parse_parent_name(actual)
    return validated_logs, parent


async def _fetch_parent_name(endpoints: list[RpcClient], registrar: bytes, block: int) -> str:
    """Return the ENS name that `registrar` serves, on which all `endpoints` must agree."""
    calls = (
        call_contract(client, registrar, encode_call("parent()"), block) for client in endpoints
    )
    try:
        (result,) = set(await http.gather_or_cancel(calls))
        dns_name = decode_array(result, 1)
        labels = []
        while length := dns_name[0]:
            labels.append(dns_name[1 : 1 + length].decode())
            dns_name = dns_name[1 + length :]
    except (RpcError, InvalidResponseError, ValueError, IndexError) as error:
        raise InvalidResponseError(
            f"there is no registrar at {to_hex(registrar)}: parent() returned no agreed ENS name"
        ) from error
    return ".".join(labels)


def _select_stricter_limits(signer: SignerSettings) -> dict[str, object]:
    limits: dict[str, object] = {}
    if (signer.confirmations or 0) >= _PUBLIC_CHAIN_CONFIRMATIONS:
        limits["confirmations"] = signer.confirmations
    if signer.max_fee_gwei < SignerSettings().max_fee_gwei:
        limits["max_fee_gwei"] = signer.max_fee_gwei
    return limits


def _render_policy(policy: Policy) -> str:
    """Return a commented `[policy]` table that is at least as strict as the default policy."""
    max_audit_age = '# max_audit_age = "365d"'
    if policy.max_audit_age is not None:
        max_audit_age = _render_duration("max_audit_age", policy.max_audit_age)
    trusted_auditors = '# trusted_auditors = ["0x..."]'
    if addresses := sorted(map(to_hex, policy.trusted_auditors or ())):
        trusted_auditors = f"trusted_auditors = {json.dumps(addresses)}"
    max_age = _render_duration("max_age", min(policy.max_age, _DEFAULT_POLICY.max_age))
    return f"""
[policy]
min_auditors = {policy.min_auditors}  # how many auditors must have stamped a skill safe
min_score = {max(policy.min_score, _DEFAULT_POLICY.min_score)}
{max_age}  # approvals become stale when the mirror is older; revocations never do
{max_audit_age}  # an older approval no longer counts
{trusted_auditors}  # only these auditors approve; by default, all in the registry
"""


def _render_duration(key: str, seconds: int) -> str:
    return f'{key} = "{seconds}s"' if seconds % 3600 else f'{key} = "{seconds // 3600}h"'
