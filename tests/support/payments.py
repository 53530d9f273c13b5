"""A chain with a test token and an AgentBook, and the x402 SDK's facilitator in front of it."""

import asyncio
import json
import subprocess
import threading
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tomli_w
from eth_account import Account
from web3 import HTTPProvider, Web3
from x402 import x402FacilitatorSync
from x402.http.utils import decode_payment_required_header, encode_payment_signature_header
from x402.mechanisms.evm.exact import ExactEvmClientScheme, register_exact_evm_facilitator
from x402.mechanisms.evm.signers import FacilitatorWeb3Signer
from x402.schemas import PaymentPayload, VerifyRequest

from skillauditor import load_config
from skillauditor_deploy.anvil import Anvil
from skillauditor_deploy.local import toolchain
from skillauditor_intake.models import ApiError

CONTRACTS_DIRECTORY = Path(__file__).parents[2] / "contracts"
CONTRACT_NAMES = ("PaymentToken", "AgentBookStandIn", "Wallet")
CHAIN_ID = 31337
PRICE = 250_000


@cache
def compile_test_contracts():
    sources = {
        name: {"content": (CONTRACTS_DIRECTORY / f"test/{name}.sol").read_text()}
        for name in CONTRACT_NAMES
    }
    settings = {
        "evmVersion": "cancun",
        "optimizer": {"enabled": True, "runs": 10_000},
        "outputSelection": {
            name: {name: ["abi", "evm.bytecode.object"]} for name in CONTRACT_NAMES
        },
    }
    job = json.dumps({"language": "Solidity", "sources": sources, "settings": settings})
    solc = [
        toolchain.find_node(),
        CONTRACTS_DIRECTORY / "solc.js",
        toolchain.install_npm_packages(CONTRACTS_DIRECTORY),
    ]
    output = json.loads(subprocess.check_output(solc, input=job.encode()))
    assert not output.get("errors"), output["errors"]
    return {name: output["contracts"][name][name] for name in CONTRACT_NAMES}


class JsonServer(ThreadingHTTPServer):
    """Responds to a POST with `handle_post(path, body)`: a status and JSON, or None to close."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.last_headers = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.last_headers = self.headers
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if response := self.server.handle_post(self.path, body):
            data = json.dumps(response[1]).encode()
            self.send_response(response[0])
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


class Facilitator(JsonServer):
    """The SDK's facilitator. A test may replace `settle_hook`, which wraps each settlement."""

    def __init__(self, rpc_url, key):
        super().__init__()
        self.sdk = x402FacilitatorSync()
        signer = FacilitatorWeb3Signer(key.key.to_0x_hex(), rpc_url)
        register_exact_evm_facilitator(self.sdk, signer, f"eip155:{CHAIN_ID}")
        self.reset()

    def reset(self):
        self.settlement_count = 0
        self.settle_hook = lambda settle: settle()

    def handle_post(self, path, body):
        request = VerifyRequest.model_validate(body)

        def run(step):
            response = step(request.payment_payload, request.payment_requirements)
            return 200, response.model_dump(by_alias=True, exclude_none=True)

        if path == "/verify":
            return run(self.sdk.verify)
        self.settlement_count += 1
        return self.settle_hook(lambda: run(self.sdk.settle))


class PaymentEnvironment:
    def __init__(self, rpc_url):
        self.rpc_url, self.web3 = rpc_url, Web3(HTTPProvider(rpc_url))
        self.funding_account = self.web3.eth.accounts[9]
        self.token, self.agent_book = (
            self.deploy_contract("PaymentToken"),
            self.deploy_contract("AgentBookStandIn"),
        )
        self.facilitator = Facilitator(rpc_url, self.create_funded_account())
        self.pay_to = Account.create().address

    def deploy_contract(self, name, *arguments):
        abi, code = (
            compile_test_contracts()[name]["abi"],
            compile_test_contracts()[name]["evm"]["bytecode"]["object"],
        )
        receipt = self.send_transaction(
            self.web3.eth.contract(abi=abi, bytecode=code).constructor(*arguments)
        )
        return self.web3.eth.contract(receipt["contractAddress"], abi=abi)

    def send_transaction(self, call, sender=None):
        tx_hash = call.transact({"from": sender or self.funding_account, "gas": 5_000_000})
        receipt = self.web3.eth.wait_for_transaction_receipt(tx_hash, poll_latency=0.002)
        assert receipt["status"]
        return receipt

    def call_rpc(self, method, *params):
        return self.web3.manager.request_blocking(method, list(params))

    def create_funded_account(self):
        account = Account.create()
        self.call_rpc("anvil_setBalance", account.address, hex(10**19))
        return account

    def register_agent(self, human=None, funds=10 * PRICE):
        """Create a funded key for `human`, by default a new one. ID 0 means no human."""
        key = self.create_funded_account()
        human = int.from_bytes(sha256(key.address.encode()).digest()) if human is None else human
        self.send_transaction(self.agent_book.functions.register(key.address, human))
        self.send_transaction(self.token.functions.mint(key.address, funds))
        return key

    def get_token_balance(self, address):
        return self.token.functions.balanceOf(address).call()

    def build_config_tables(self):
        chain = {"rpc_url": self.rpc_url, "chain_id": CHAIN_ID}
        return {
            "agentkit": {**chain, "agent_book": self.agent_book.address},
            "x402": {
                **chain,
                "facilitator_url": self.facilitator.url,
                "pay_to": self.pay_to,
                "price": PRICE,
                "token": self.token.address,
                "token_name": "Test Dollar",
                "token_version": "1",
            },
        }


def sign_payment_header(key, required, **changes):
    """Sign the first offer in the header `required`, after applying `changes` to it."""
    terms = decode_payment_required_header(required).accepts[0].model_copy(update=changes)
    signed = ExactEvmClientScheme(key).create_payment_payload(terms)
    payload = PaymentPayload(payload=signed, accepted=terms)
    return {"PAYMENT-SIGNATURE": encode_payment_signature_header(payload)}


@contextmanager
def open_payment_environment():
    with Anvil(CHAIN_ID, block_time=None) as chain:
        environment = PaymentEnvironment(chain.url)
        with environment.facilitator:
            yield environment


def load_config_tables(directory, **tables):
    """Write `tables` to a config file in `directory`, and load it."""
    registry = {"chain_id": CHAIN_ID, "address": "0x" + "11" * 20}
    (directory / "intake.toml").write_text(tomli_w.dumps({"registry": registry, **tables}))
    return load_config(directory / "intake.toml")


def assert_api_error(call, status, expected_error):
    with pytest.raises(ApiError, match=expected_error) as raised:
        asyncio.run(call)
    assert raised.value.status == status
    return raised.value
