"""Calls to the registry and the registrar, through web3's contract API."""

import logging
from functools import cache
from typing import Any, NamedTuple

from eth_utils.abi import filter_abi_by_type, function_abi_to_4byte_selector, get_abi_input_types
from web3 import Web3
from web3.contract import Contract as Web3Contract
from web3.exceptions import BadFunctionCallOutput
from web3.providers import BaseProvider

from skillauditor.chain.rpc import get_http_urls
from skillauditor.errors import ConfigError
from skillauditor.records import Log
from skillauditor_contracts import load_artifact
from skillauditor_signer.chain import ChainClient, ContractRevertError
from skillauditor_signer.describe import Screen, describe_call
from skillauditor_signer.errors import SigningError

logger = logging.getLogger(__name__)

CONTRACT_NAMES = {"registry": "SkillRegistry", "names": "SkillSubnameRegistrar"}

_STANDINGS = ("not an auditor", "already active", "retired", "burned")
_REVERT_MESSAGES = {
    "NotAuditor": "{0} is not an active auditor; the owner admits one with `auditor add`",
    "NotPublisher": "{0} may not register names; the owner admits it with `owner add-publisher`",
    "OwnableUnauthorizedAccount": "{0} is not the contract's owner, or not its pending owner",
    "StampsPaused": "the registry is paused, and accepts only revocations",
    "StaleRevision": "the entry has moved on to revision {0}; propose and sign it again",
    "BlockNotWithdrawable": "a block cannot be withdrawn or weakened; only a new stamp lifts it",
    "SignatureExpired": "the signature's deadline has passed; propose and sign it again",
    "InvalidSignature": "the signature is not the auditor's, for this message and this contract",
    "TooManyAuditors": "the registry already has its maximum of 64 auditors",
}


class _InvalidOutputError(SigningError):
    """The result of a call does not match the function's output types."""


class ContractCall(NamedTuple):
    """An encoded call. The same `data` is shown, simulated and signed."""

    contract: Contract
    data: bytes

    def build_screen(self) -> Screen:
        """Return the review screen. Raise `SigningError` unless a descriptor covers the call."""
        return describe_call(self.contract.name, self.data)

    def simulate(self, sender: str) -> None:
        """Raise `SigningError` if the call would revert when `sender` makes it."""
        if reason := self.contract.get_revert_reason(self.data, sender):
            raise SigningError(reason)


class Contract:
    """The contract of `log`. Raises `ConfigError` if its EIP-712 domain differs from the config."""

    def __init__(self, log: Log) -> None:
        self.chain = ChainClient(get_http_urls(log), log.chain_id)
        self.name = CONTRACT_NAMES[log.name]
        self.address = Web3.to_checksum_address(log.address)
        abi = load_artifact(self.name)["abi"]
        self._contract = self.chain.web3.eth.contract(self.address, abi=abi)
        try:
            domain = self.call_view("eip712Domain")[1:5]
        except _InvalidOutputError, ContractRevertError:
            domain = None
        except SigningError as error:
            if "revert" not in str(error):  # a rate limit, for example, says nothing of the address
                raise
            domain = None
        if domain != [self.name, "1", log.chain_id, self.address]:
            raise ConfigError(f"there is no {self.name} at {self.address} on chain {log.chain_id}")

    def call_view(self, function: str, *arguments: object) -> Any:
        """Return the result of a view function. Raise `SigningError` or `NetworkError`."""
        logger.debug("calling %s.%s on %s", self.name, function, self.chain.host)
        call = self._contract.functions[function](*arguments)
        with self.chain.translate_errors():
            try:
                return call.call()
            except (BadFunctionCallOutput, ValueError, TypeError) as error:
                message = f"{self.address} returned an invalid result for {function}"
                raise _InvalidOutputError(message) from error

    def encode_call(self, function: str, *arguments: object) -> ContractCall:
        """Encode a call to `function`."""
        data = self._contract.encode_abi(function, arguments)
        return ContractCall(self, Web3.to_bytes(hexstr=data))

    def get_revert_reason(self, data: bytes, sender: str) -> str | None:
        """Simulate the call `data` from `sender`, and return the reason if it reverts."""
        logger.debug("simulating %s on %s from %s", data[:4].hex(), self.name, sender)
        request: Any = {"from": Web3.to_checksum_address(sender), "to": self.address, "data": data}
        try:
            with self.chain.translate_errors():
                self.chain.web3.eth.call(request)
        except ContractRevertError as error:
            return self.decode_revert_reason(error.data)
        return None

    def decode_revert_reason(self, data: str) -> str:
        """Return the message for the custom error in `data`, which web3 leaves encoded."""
        for abi in filter_abi_by_type("error", self._contract.abi):
            if data[2:10] == function_abi_to_4byte_selector(abi).hex():
                codec, name = self.chain.web3.codec, abi["name"]
                values = codec.decode(get_abi_input_types(abi), bytes.fromhex(data[10:]))
                if name == "WrongStanding":
                    return f"{values[0]} is {_STANDINGS[values[1]]}"
                return _REVERT_MESSAGES.get(name, f"the call reverted: {name}").format(*values)
        return "the call reverted without a known reason"


def decode_call(data: bytes) -> tuple[str, dict[str, Any]]:
    """Return the function name and the arguments of a call to either contract.

    The name is "call" if neither contract has the selector.
    """
    for contract in _create_offline_contracts():
        try:
            function, arguments = contract.decode_function_input(data)
        except ValueError:
            continue
        return function.fn_name, arguments
    return "call", {}


@cache
def _create_offline_contracts() -> list[type[Web3Contract]]:
    eth = Web3(BaseProvider()).eth
    return [eth.contract(abi=load_artifact(name)["abi"]) for name in CONTRACT_NAMES.values()]
