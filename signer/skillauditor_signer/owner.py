"""The operations of the contracts' owner. Each is planned first, so that it can be repeated."""

import re
from typing import NamedTuple

from skillauditor.config import build_gateway_url
from skillauditor.errors import ConfigError
from skillauditor.records import ADMITTED, BURNED, RETIRED
from skillauditor_signer.contract import Contract, ContractCall
from skillauditor_signer.keys import reject_development_key

STANDING_NAMES = {ADMITTED: "active", RETIRED: "retired", BURNED: "burned"}

_STANDING_FUNCTIONS = {ADMITTED: "admitAuditor", RETIRED: "retireAuditor", BURNED: "burnAuditor"}


class OwnerOperation(NamedTuple):
    """A planned call. The planners raise `SigningError` rather than empower a development key."""

    call: ContractCall
    is_applied: bool
    """Whether the contract is already in the requested state."""
    outcome: str
    """A description of that state."""


def plan_standing_change(registry: Contract, auditor: str, standing: int) -> OwnerOperation:
    """Plan to admit, retire or burn `auditor`."""
    is_applied = registry.call_view("standingOf", auditor) == standing
    if standing == ADMITTED and not is_applied:
        reject_development_key(auditor, registry.chain.id)
    call = registry.encode_call(_STANDING_FUNCTIONS[standing], auditor)
    return OwnerOperation(call, is_applied, f"{auditor} is {STANDING_NAMES[standing]}")


def plan_pause(registry: Contract, *, paused: bool) -> OwnerOperation:
    """Plan to stop or resume new stamps."""
    return OwnerOperation(
        call=registry.encode_call("setPaused", paused),
        is_applied=registry.call_view("paused") == paused,
        outcome=f"the registry {'is paused' if paused else 'accepts stamps'}",
    )


def plan_ownership_transfer(contract: Contract, new_owner: str) -> OwnerOperation:
    """Plan to offer `contract` to `new_owner`, a checksummed address."""
    reject_development_key(new_owner, contract.chain.id)
    return OwnerOperation(
        call=contract.encode_call("transferOwnership", new_owner),
        is_applied=contract.call_view("pendingOwner") == new_owner,
        outcome=f"{contract.name} is offered to {new_owner}, who must run `owner accept`",
    )


def plan_ownership_acceptance(contract: Contract) -> OwnerOperation:
    """Plan to accept an offered contract."""
    pending_owner = contract.call_view("pendingOwner")
    is_applied = int(pending_owner, 16) == 0
    owner = contract.call_view("owner") if is_applied else pending_owner
    call = contract.encode_call("acceptOwnership")
    return OwnerOperation(call, is_applied, f"{contract.name} belongs to {owner}")


def plan_publisher_change(registrar: Contract, account: str, *, allowed: bool) -> OwnerOperation:
    """Plan to allow or forbid `account` to register names."""
    if allowed:
        reject_development_key(account, registrar.chain.id)
    return OwnerOperation(
        call=registrar.encode_call("setPublisher", account, allowed),
        is_applied=registrar.call_view("isPublisher", account) == allowed,
        outcome=f"{account} {'may' if allowed else 'may not'} register names",
    )


def plan_gateway_change(registrar: Contract, node_url: str, signer: str) -> OwnerOperation:
    """Plan to set the ENS gateway. Raise `ConfigError` if `node_url` could hold a secret."""
    reject_development_key(signer, registrar.chain.id)
    if not re.fullmatch(r"https?://[^\s@?#]+", node_url.strip(), re.IGNORECASE):
        raise ConfigError(
            "the node's URL becomes permanently public: pass an http:// or https:// URL with no "
            "user, password or query"
        )
    url = build_gateway_url(node_url.strip())
    current = registrar.call_view("gatewayUrl"), registrar.call_view("gatewaySigner")
    call = registrar.encode_call("setGateway", url, signer)
    return OwnerOperation(call, current == (url, signer), f"live records come from {url}")
