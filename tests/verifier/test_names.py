"""Resolving ENS names, from the mirror and live."""

import json
import socket

import pytest
from ens.utils import label_to_hash, raw_name_to_hash
from web3.utils import get_create_address

from skillauditor_deploy.local import toolchain
from support.skills import SKILL_FILES, write_skill

PARENT = "skills.skillauditor.eth"
SOURCES = pytest.mark.parametrize("source", [[], ["--live"]], ids=["mirror", "live"])


def get_cli_status(cli, *arguments):
    return json.loads(cli("verify", "--json", *arguments).out)["status"]


@SOURCES
def test_verify_pins_skill_to_name(devnet, skill, cli, tmp_path, source):
    other = write_skill(tmp_path / "other", {"SKILL.md": "---\nname: other\n---\n"})
    identity, _ = devnet.publish_skill(skill), devnet.publish_skill(other)
    name = f"{identity[2:10]}.{PARENT}"
    assert cli("resolve", f" {name.upper()}. ", *source).out == identity + "\n"
    assert cli("resolve", identity[2:10], *source).out == identity + "\n"
    assert cli("resolve", f"0x{name}", *source).out == identity + "\n"
    assert get_cli_status(cli, "--name", name, *source) == "verified"
    assert get_cli_status(cli, skill, "--name", name, *source) == "verified"
    assert get_cli_status(cli, other, "--name", name, *source) == "modified"
    crlf = write_skill(
        tmp_path / "crlf", {path: text.replace("\n", "\r\n") for path, text in SKILL_FILES.items()}
    )
    assert get_cli_status(cli, crlf, "--name", name, *source) == "verified"
    for label in ("00000000", identity[2:14], "hello", identity[2:9]):
        assert cli("resolve", f"{label}.{PARENT}", *source).code == 1
        assert get_cli_status(cli, skill, "--name", f"{label}.{PARENT}", *source) == "unknown"


@SOURCES
def test_verify_compares_full_hash_of_name(devnet, skill, cli, source):
    identity = cli("hash", skill).out.strip()
    colliding_hash = bytes.fromhex(identity[2:10]) + bytes(28)
    devnet.stamp_skill(colliding_hash)
    devnet.register_name(colliding_hash, "tidy-table")
    devnet.publish_skill(skill)
    assert get_cli_status(cli, skill, "--name", f"{identity[2:10]}.{PARENT}", *source) == "modified"
    assert get_cli_status(cli, skill, "--name", f"{identity[2:14]}.{PARENT}", *source) == "verified"


def deploy_resolver(devnet, resolver_artifact, *arguments):
    """Deploy a resolver for `pdf.alice.eth`, and set it through the real ENS registry."""
    eth, owner = devnet.ens_web3.eth, devnet.deployment.owner
    ens = eth.contract(devnet.deployment.ens, abi=toolchain.load_ens_artifact("ENSRegistry")["abi"])
    factory = eth.contract(abi=resolver_artifact["abi"], bytecode=resolver_artifact["bytecode"])
    resolver = factory(
        devnet.send_transaction(factory.constructor(*arguments), owner)["contractAddress"]
    )
    for parent, label in (("eth", "alice"), ("alice.eth", "pdf")):
        nodes = (raw_name_to_hash(parent), label_to_hash(label))
        devnet.send_transaction(ens.functions.setSubnodeOwner(*nodes, owner), owner)
    devnet.send_transaction(
        ens.functions.setResolver(raw_name_to_hash("pdf.alice.eth"), resolver.address), owner
    )
    return resolver


def test_live_check_pins_skill_to_authors_name(devnet, skill, cli):
    identity = devnet.publish_skill(skill)
    resolver = deploy_resolver(
        devnet, toolchain.load_ens_artifact("PublicResolver"), devnet.deployment.ens
    )

    def set_skill_hash(value):
        node = raw_name_to_hash("pdf.alice.eth")
        devnet.send_transaction(
            resolver.functions.setText(node, "skill_hash", value), devnet.deployment.owner
        )

    assert get_cli_status(cli, skill, "--name", "pdf.alice.eth", "--live") == "unknown"
    assert get_cli_status(cli, skill, "--name", "nobody.eth", "--live") == "unknown"
    set_skill_hash(identity)
    assert get_cli_status(cli, skill, "--name", "PDF.alice.eth", "--live") == "verified"
    assert "--live" in cli("verify", skill, "--name", "pdf.alice.eth").err
    set_skill_hash("0x" + "12" * 32)
    assert get_cli_status(cli, skill, "--name", "pdf.alice.eth", "--live") == "modified"
    set_skill_hash("\x1b[2J")
    assert "is not a hash" in cli("resolve", "pdf.alice.eth", "--live").err
    assert "not a valid ENS name" in cli("resolve", "a..eth", "--live").err


def build_reverting_contract(data):
    """Return a contract that answers `supportsInterface` with false and all else with `data`."""
    size = len(data).to_bytes(2).hex()
    runtime = bytes.fromhex(f"36602414601657 61{size}80601b5f395ffd 000000000000")
    runtime = runtime[:22] + bytes.fromhex("5b60205ff3") + data
    loader = f"61{len(runtime):04x}80600a5f395ff3"
    return {"abi": [], "bytecode": loader + runtime.hex()}


def test_resolve_never_follows_offchain_lookup(devnet, cli):
    with socket.create_server(("127.0.0.1", 0)) as sink:
        sink.setblocking(False)
        url = f"http://127.0.0.1:{sink.getsockname()[1]}/{{data}}"
        owner, web3 = devnet.deployment.owner, devnet.ens_web3
        address = get_create_address(owner, web3.eth.get_transaction_count(owner))
        lookup = bytes.fromhex("556f1830") + web3.codec.encode(
            ["address", "string[]", "bytes", "bytes4", "bytes"],
            [address, [url], b"", bytes(4), b""],
        )
        deploy_resolver(devnet, build_reverting_contract(lookup))
        code, _, err = cli("resolve", "pdf.alice.eth", "--live")
        assert (code, "off chain" in err) == (2, True)
        with pytest.raises(BlockingIOError):
            sink.accept()
