"""Deploys the contracts, and the ENS contracts that they need, on two Anvil chains."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ens.utils import dns_encode_name, label_to_hash, raw_name_to_hash
from eth_account import Account
from eth_account.hdaccount import key_from_seed, seed_from_mnemonic
from eth_account.signers.local import LocalAccount
from web3 import HTTPProvider, Web3
from web3.contract import Contract
from web3.exceptions import Web3Exception
from web3.types import RPCEndpoint, TxReceipt

from skillauditor.config import build_gateway_url
from skillauditor_contracts import load_artifact
from skillauditor_deploy.errors import StackError
from skillauditor_deploy.local import toolchain
from skillauditor_deploy.local.loopback import create_direct_session

REGISTRY_CHAIN_ID = 31337
ENS_CHAIN_ID = 31338
PARENT_NAME = "skills.skillauditor.eth"
UNIVERSAL_RESOLVER = "0xeEeEEEeE14D718C2B47D9923Deab1335E144EeEe"

AUDITOR_ROLES = ("auditor-1", "auditor-2", "auditor-3")
ROLES = ("owner", *AUDITOR_ROLES, "relayer", "gateway")  # Anvil's accounts 0 to 5

_ANVIL_MNEMONIC = "test test test test test test test test test test test junk"


@dataclass(frozen=True)
class Deployment:
    """The addresses of the local contracts and of the accounts that have roles in them."""

    registry: str
    registrar: str
    ens: str
    owner: str
    auditors: tuple[str, ...]
    relayer: str


@cache
def get_development_account(role: str) -> LocalAccount:
    """Return the development account for one of `ROLES`. Its private key is public."""
    key = key_from_seed(
        seed_from_mnemonic(_ANVIL_MNEMONIC, ""), f"m/44'/60'/0'/0/{ROLES.index(role)}"
    )
    account: LocalAccount = Account.from_key(key)
    return account


def deploy(rpc_url: str, ens_rpc_url: str) -> Deployment:
    """Deploy a registry at `rpc_url`, and ENS with a registrar at `ens_rpc_url`.

    Raises:
        StackError: A chain is not a reachable Anvil, or a transaction reverted.
    """
    # A new deployer gives new addresses, so no mirror mistakes this stack for an earlier one.
    deployer = Account.create()
    try:
        registry_chain, ens_chain = (
            _AnvilClient(rpc_url, deployer),
            _AnvilClient(ens_rpc_url, deployer),
        )
        owner, *auditors, relayer, _ = registry_chain.web3.eth.accounts[: len(ROLES)]

        registry = registry_chain.deploy_contract(load_artifact("SkillRegistry"), owner)
        for auditor in auditors:
            registry_chain.send_transaction(registry.functions.admitAuditor(auditor), owner)

        ens = ens_chain.deploy_contract(toolchain.load_ens_artifact("ENSRegistry"))
        ens_chain.send_transaction(
            ens.functions.setOwner(raw_name_to_hash(""), owner), deployer.address
        )
        resolver = ens_chain.deploy_contract(load_artifact("UniversalResolver"), ens.address)
        code = ens_chain.web3.eth.get_code(resolver.address)
        ens_chain.call_rpc("anvil_setCode", UNIVERSAL_RESOLVER, code.to_0x_hex())

        registrar = ens_chain.deploy_contract(
            load_artifact("SkillSubnameRegistrar"),
            *(
                owner,
                dns_encode_name(PARENT_NAME),
                registry_chain.web3.eth.chain_id,
                registry.address,
            ),
        )
        for publisher in (*auditors, relayer):
            ens_chain.send_transaction(registrar.functions.setPublisher(publisher, True), owner)

        labels = PARENT_NAME.split(".")
        for depth in reversed(range(len(labels))):
            parent_node = raw_name_to_hash(".".join(labels[depth + 1 :]))
            label = label_to_hash(labels[depth])
            ens_chain.send_transaction(
                ens.functions.setSubnodeOwner(parent_node, label, owner), owner
            )
        ens_chain.send_transaction(
            ens.functions.setResolver(raw_name_to_hash(PARENT_NAME), registrar.address), owner
        )
    except (Web3Exception, OSError) as error:
        raise StackError(f"cannot deploy onto the local chains: {error}") from error
    return Deployment(
        registry.address, registrar.address, ens.address, owner, tuple(auditors), relayer
    )


def set_gateway_url(ens_rpc_url: str, deployment: Deployment, node_url: str) -> None:
    """Point the registrar's ENS gateway at `node_url`, whose port may change between runs."""
    chain, url = _AnvilClient(ens_rpc_url, Account.create()), build_gateway_url(node_url)
    abi = load_artifact("SkillSubnameRegistrar")["abi"]
    registrar = chain.web3.eth.contract(Web3.to_checksum_address(deployment.registrar), abi=abi)
    is_owner = registrar.functions.owner().call() == deployment.owner
    if is_owner and registrar.functions.gatewayUrl().call() != url:
        chain.send_transaction(
            registrar.functions.setGateway(url, get_development_account("gateway").address),
            deployment.owner,
        )


class _AnvilClient:
    def __init__(self, url: str, deployer: LocalAccount) -> None:
        self.web3 = Web3(HTTPProvider(url, {"timeout": 30}, create_direct_session()))
        self._deployer = deployer
        # Only a development chain has this method, so nothing is ever sent to a real one.
        self.call_rpc("anvil_setBalance", deployer.address, hex(10**20))

    def call_rpc(self, method: str, *params: str) -> None:
        self.web3.manager.request_blocking(RPCEndpoint(method), list(params))

    def deploy_contract(self, artifact: Mapping[str, Any], *arguments: object) -> Contract:
        factory = self.web3.eth.contract(abi=artifact["abi"], bytecode=artifact["bytecode"])
        receipt = self.send_transaction(factory.constructor(*arguments), self._deployer.address)
        address = receipt["contractAddress"]
        assert address
        return factory(address)

    def send_transaction(self, call: Any, sender: str) -> TxReceipt:
        eth = self.web3.eth
        if sender == self._deployer.address:
            nonce = eth.get_transaction_count(self._deployer.address)
            transaction = call.build_transaction({"from": sender, "nonce": nonce})
            # An estimate made at block 0 misses the cost of storing a block number.
            transaction["gas"] += 100_000
            transaction_hash = eth.send_raw_transaction(
                self._deployer.sign_transaction(transaction).raw_transaction
            )
        else:
            transaction_hash = call.transact({"from": sender})  # Anvil signs for its own accounts
        receipt = eth.wait_for_transaction_receipt(transaction_hash, timeout=30, poll_latency=0.005)
        if not receipt["status"]:
            raise StackError(f"deployment transaction {transaction_hash.to_0x_hex()} reverted")
        return receipt
