"""Live ENS records, as real clients read them."""

import json
import subprocess
from pathlib import Path

import pytest
from ens import ENS
from web3 import HTTPProvider

from skillauditor_deploy import local_chains
from skillauditor_deploy.local import toolchain
from support.polling import wait_until
from support.skills import make_skill_hash

VIEM = Path(__file__).with_name("viem")


@pytest.fixture
def gateway(devnet, database_url, cli):
    devnet.configure(
        node={"gateway_key": str(devnet.write_key_file("gateway"))}, policy={"max_age": "1m"}
    )
    with devnet.start_node(database_url) as node:
        signer = local_chains.get_development_account("gateway").address
        assert (
            cli(
                "owner",
                "gateway",
                node.url,
                signer,
                "--key",
                devnet.write_key_file("owner"),
                "--yes",
            ).code
            == 0
        )
        yield node


def test_gateway_serves_revocation_to_web3_and_viem(devnet, gateway, skill, monkeypatch):
    # web3.py rejects gateways on loopback.
    monkeypatch.setattr("web3.utils.exception_handling.validate_ccip_url_host", lambda url: None)
    provider = HTTPProvider(devnet.ens_chain.url)
    provider.ccip_read_allow_http = True
    identity = devnet.publish_skill(skill)
    name, keys = f"{identity[2:10]}.skills.skillauditor.eth", ("skill_hash", "verdict", "score")

    def read_with_both_clients(verdict):
        wait_until(
            lambda: gateway.get_json(f"/v1/skills/{identity}").get("latestVerdict") == verdict
        )
        modules = toolchain.install_npm_packages(VIEM)
        viem = [
            toolchain.find_node(),
            VIEM / "read.mjs",
            modules,
            devnet.ens_chain.url,
            name,
            *keys,
        ]
        by_web3 = [ENS(provider).get_text(name, key) for key in keys]
        assert json.loads(subprocess.check_output(viem)) == by_web3
        return by_web3

    assert read_with_both_clients("safe") == [identity, "safe", "90"]
    stamp = gateway.get_json(f"/v1/skills/{identity}")["stamps"][0]
    fields = {
        "report_cid": "reportCid",
        "auditor": "auditor",
        "base_tx_hash": "txHash",
        "audited_at": "time",
    }
    assert all(ENS(provider).get_text(name, key) == stamp[field] for key, field in fields.items())
    devnet.revoke_skill(identity)
    assert read_with_both_clients("unsafe") == [identity, "unsafe", "0"]


def build_gateway_path(devnet, key="verdict"):
    selector = devnet.web3.keccak(text="liveText(bytes32,string)")[:4]
    data = selector + devnet.web3.codec.encode(["bytes32", "string"], [make_skill_hash(1), key])
    return f"/v1/gateway/{devnet.deployment.registrar}/0x{data.hex()}"


def test_gateway_signs_only_live_records(devnet, gateway):
    response = bytes.fromhex(gateway.get_json(build_gateway_path(devnet))["data"][2:])
    assert devnet.web3.codec.decode(["string", "uint64", "bytes"], response)[0] == ""
    assert gateway.send_request(build_gateway_path(devnet, "skill_hash"))[0] == 404
    assert gateway.send_request(build_gateway_path(devnet)[:-7])[0] == 400


def test_gateway_returns_503_when_node_is_behind(devnet, database_url):
    devnet.configure(node={"gateway_key": str(devnet.write_key_file("gateway"))})
    with devnet.start_node(database_url):
        pass
    devnet.configure(policy={"max_age": "0s"})
    with devnet.start_node(database_url, wait=False) as node:
        node.process.wait_until(lambda: "serving" in node.log_path.read_text())
        status, response = node.send_request(build_gateway_path(devnet))
    assert (status, "behind" in response["error"]) == (503, True)
