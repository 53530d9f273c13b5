"""Deploys both contracts. The state is saved, so a second run finishes an interrupted one."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from ens.exceptions import ENSException
from ens.utils import dns_encode_name, normalize_name, raw_name_to_hash
from web3 import Web3
from web3.types import Nonce
from web3.utils import get_create_address

from skillauditor.config import SignerSettings, get_state_home, load_config
from skillauditor.errors import ConfigError
from skillauditor.records import Log
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import (
    escape_unprintable,
    is_plaintext_remote_url,
    parse_address,
    parse_url,
    to_hex,
)
from skillauditor_contracts import load_artifact
from skillauditor_deploy.config_generator import render_config
from skillauditor_signer.chain import ChainClient
from skillauditor_signer.contract import Contract
from skillauditor_signer.describe import bound_descriptors
from skillauditor_signer.errors import SigningError, UserDeclinedError
from skillauditor_signer.keys import reject_development_key
from skillauditor_signer.keys.signers import Signer
from skillauditor_signer.prompts import Prompter
from skillauditor_signer.transactions.sender import TransactionSender
from skillauditor_signer.transactions.transaction import Payload

# The registry's chain, and the chain of ENS that goes with it.
NETWORKS = {
    (8453, 1): "Base and Ethereum",
    (84532, 11155111): "Base Sepolia and Sepolia",
    (31337, 31338): "local chains",
}
CONFIG_FILE_NAME = "skillauditor.toml"
ENS_REGISTRY = "0x00000000000C2E074eC69A0dFb2997BA6C7d2e1e"


class DeploymentPlan(NamedTuple):
    """The chains, owner, parent ENS name and fee settings of a deployment."""

    rpc_url: str
    ens_rpc_url: str
    owner: str
    parent: str
    settings: SignerSettings = SignerSettings()


class DeploymentState(msgspec.Struct):
    """deployment.json. An address is written before its transaction is sent."""

    chain_ids: tuple[int, int]
    owner: str
    parent: str
    addresses: dict[str, str] = {}


def deploy_contracts(
    plan: DeploymentPlan, deployer: Signer, output_directory: Path, prompter: Prompter
) -> DeploymentState:
    """Deploy the missing contracts, and write their config and descriptors.

    Raises:
        ConfigError: `plan` is invalid, or `output_directory` belongs to another deployment.
        SigningError: A transaction failed, or the operator declined.
    """
    if deployer.is_device:
        raise ConfigError(
            "a Ledger cannot show a deployment; pay with a key file, and make the Ledger --owner"
        )
    urls = [parse_url(url) for url in (plan.rpc_url, plan.ens_rpc_url)]
    if any(is_plaintext_remote_url(url) or url.lower().startswith("ws") for url in urls):
        raise ConfigError("an RPC URL must be https://, or http:// on this machine")
    registry_chain, ens_chain = (ChainClient([url]) for url in urls)
    if (registry_chain.id, ens_chain.id) not in NETWORKS:
        supported = "; ".join(f"{name} {ids}" for ids, name in NETWORKS.items())
        raise ConfigError(
            f"chains {registry_chain.id} and {ens_chain.id} are not one of: {supported}"
        )
    reject_development_key(plan.owner, registry_chain.id)
    deployment = _ResumableDeployment(
        output_directory,
        DeploymentState(
            (registry_chain.id, ens_chain.id), plan.owner, _normalize_parent(plan.parent)
        ),
        deployer,
        plan.settings,
        prompter,
    )
    parent = deployment.state.parent
    _check_config(output_directory / CONFIG_FILE_NAME, deployment.state)

    undeployed_chains = [
        chain
        for name, chain in (("SkillRegistry", registry_chain), ("SkillSubnameRegistrar", ens_chain))
        if not deployment.is_deployed(name, chain)
    ]
    for chain in undeployed_chains:
        deployment.create_sender(chain).check_funds()
    question = (
        f"Deploy on {NETWORKS[registry_chain.id, ens_chain.id]}, owned by {plan.owner}, "
        f"for *.{parent}? {deployer.address} pays, at up to {plan.settings.max_fee_gwei} gwei."
    )
    if undeployed_chains and not prompter.confirm(question):
        raise UserDeclinedError("nothing was deployed")
    owner = Web3.to_checksum_address(plan.owner)
    registry = deployment.deploy_contract("SkillRegistry", registry_chain, owner)
    registrar = deployment.deploy_contract(
        "SkillSubnameRegistrar",
        ens_chain,
        owner,
        dns_encode_name(parent),
        registry_chain.id,
        registry,
    )

    logs = [
        Log("registry", registry_chain.id, parse_address(registry), (plan.rpc_url,)),
        Log("names", ens_chain.id, parse_address(registrar), (plan.ens_rpc_url,)),
    ]
    _, names = map(Contract, logs)
    if names.call_view("registry") != registry:
        raise SigningError(
            f"the registrar in {output_directory} is for another registry; change --out"
        )
    _write_outputs(output_directory, logs, parent)
    for line in _format_next_steps(output_directory, parent, registrar):
        prompter.show_message(line)
    return deployment.state


class _ResumableDeployment:
    def __init__(
        self,
        output_directory: Path,
        initial_state: DeploymentState,
        deployer: Signer,
        settings: SignerSettings,
        prompter: Prompter,
    ) -> None:
        self._settings = settings
        self._path = output_directory / "deployment.json"
        self._deployer = deployer
        self._prompter = prompter
        try:
            self.state = msgspec.json.decode(self._path.read_bytes(), type=DeploymentState)
        except FileNotFoundError:
            self.state = initial_state
        except msgspec.DecodeError as error:
            raise ConfigError(f"{self._path} is corrupt: {error}") from error
        if msgspec.structs.replace(self.state, addresses={}) != initial_state:
            raise ConfigError(f"{self._path} is for other chains, another owner or another parent")

    def is_deployed(self, name: str, chain: ChainClient) -> bool:
        return name in self.state.addresses and chain.has_code(self.state.addresses[name])

    def create_sender(self, chain: ChainClient) -> TransactionSender:
        return TransactionSender(
            chain, self._deployer, get_state_home(), self._settings, self._prompter
        )

    def deploy_contract(self, name: str, chain: ChainClient, *arguments: object) -> str:
        """Deploy the contract `name` unless it exists, and return its address."""
        if not self.is_deployed(name, chain):
            artifact, sender = load_artifact(name), self.create_sender(chain)
            factory = chain.web3.eth.contract(abi=artifact["abi"], bytecode=artifact["bytecode"])
            data = Web3.to_bytes(hexstr=factory.constructor(*arguments).data_in_transaction)
            with sender.lock_account():
                attempts = sender.sign_transaction(Payload(to=b"", data=data))
                deployer = Web3.to_checksum_address(self._deployer.address)
                nonce = Nonce(attempts[-1].transaction.nonce)
                self._save_address(name, get_create_address(deployer, nonce))
                sender.broadcast_transaction(attempts)
        address = self.state.addresses[name]
        self._prompter.show_message(f"{name} is at {address} on chain {chain.id}")
        return address

    def _save_address(self, name: str, address: str) -> None:
        self.state.addresses[name] = address
        write_file(self._path, msgspec.json.format(msgspec.json.encode(self.state)) + b"\n")


def _normalize_parent(parent: str) -> str:
    with suppress(ENSException):
        if name := normalize_name(parent.strip()):
            return str(name)
    raise ConfigError(f"'{escape_unprintable(parent, 100)}' is not a valid ENS name")


def _check_config(path: Path, state: DeploymentState) -> None:
    """Reject another registry's config, which would be kept and used by later commands."""
    if path.exists():
        configured_address = to_hex(load_config(path, {}).registry.address)
        if configured_address != state.addresses.get("SkillRegistry", "").lower():
            raise ConfigError(f"{path} is for another registry; choose another --out")


def _write_outputs(output_directory: Path, logs: list[Log], parent: str) -> None:
    config = output_directory / CONFIG_FILE_NAME
    if not config.exists():  # the operator may have edited it since the first run
        write_file(config, render_config(logs, parent, None).encode(), 0o600)
    for name, content in bound_descriptors(*logs).items():
        write_file(
            output_directory / "erc7730" / name, json.dumps(content, indent=2).encode() + b"\n"
        )


def _format_next_steps(output_directory: Path, parent: str, registrar: str) -> list[str]:
    node = to_hex(raw_name_to_hash(parent))
    return [
        f"wrote {output_directory / CONFIG_FILE_NAME}, and descriptors in "
        f"{output_directory / 'erc7730'}",
        f"The owner of {parent} must now make the registrar its resolver, in the ENS app or by",
        f"  setResolver({node}, {registrar})",
        f"  on the ENS registry, {ENS_REGISTRY} (or the Name Wrapper, for a wrapped name).",
        "Then, as the contracts' owner: `auditor add`, `owner add-publisher` and `owner gateway`.",
    ]
