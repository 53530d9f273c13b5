"""Name resolution through ENS's own registry and our local Universal Resolver."""

import pytest
from ape import reverts
from ens import ENS
from ens.constants import UNIVERSAL_RESOLVER_ADDR
from ens.utils import dns_encode_name, label_to_hash, raw_name_to_hash
from eth_abi import decode, encode

from contracts.support import (
    GATEWAY_URL,
    NAME,
    OFFCHAIN_LOOKUP,
    PARENT,
    REGISTRY_CHAIN,
    SKILL,
    ZERO,
    ZERO_ADDRESS,
    call,
    compute_selector,
    decode_revert,
    encode_call,
    encode_text_query,
    sign_gateway_response,
)
from skillauditor_deploy.local.toolchain import load_ens_artifact


class EnsDeployment:
    """A chain with ENS on it, where `owner` holds the parent name and its ancestors."""

    def __init__(self, web3, owner):
        self.web3, self.owner = web3, owner.address
        self.registry = self.deploy("ENSRegistry")
        for name in ("eth", "skillauditor.eth", PARENT):
            label, _, parent = name.partition(".")
            node, key = raw_name_to_hash(parent), label_to_hash(label)
            self.send(self.registry.functions.setSubnodeOwner(node, key, self.owner))
        self.client = ENS.from_web3(web3, self.registry.address)

    def send(self, function):
        transaction_hash = function.transact({"from": self.owner})
        return self.web3.eth.wait_for_transaction_receipt(transaction_hash, poll_latency=0.002)

    def deploy(self, name, *arguments):
        factory = self.web3.eth.contract(**load_ens_artifact(name))
        return factory(self.send(factory.constructor(*arguments)).contractAddress)

    def set_resolver(self, name, resolver):
        self.send(self.registry.functions.setResolver(raw_name_to_hash(name), resolver.address))


@pytest.fixture
def ens_deployment(web3, owner):
    return EnsDeployment(web3, owner)


@pytest.fixture
def universal(chain, project, ens_deployment, registrar, owner, alice):
    ens_deployment.set_resolver(PARENT, registrar)
    registrar.register(SKILL, "pdf", sender=alice)
    original = owner.deploy(project.UniversalResolver, ens_deployment.registry.address)
    chain.provider.set_code(UNIVERSAL_RESOLVER_ADDR, original.code)
    return project.UniversalResolver.at(UNIVERSAL_RESOLVER_ADDR, fetch_from_explorer=False)


def encode_callback(lookup, response):
    """Return the calldata with which an ERC-3668 client submits a gateway's response."""
    *_, callback, context = lookup
    return callback + encode(["bytes", "bytes"], [response, context])


def test_web3_resolves_skill_name(ens_deployment, universal, registrar, registry):
    ens, caip10 = ens_deployment.client, f"eip155:{REGISTRY_CHAIN}:{registry.address}"
    assert ens.get_text(NAME, "skill_hash") == "0x" + SKILL.hex()
    assert ens.get_text(NAME.upper(), "skill_name") == "pdf"
    assert ens.get_text(NAME, "registry") == ens.get_text(PARENT, "registry") == caip10
    assert ens.get_text(f"00000000.{PARENT}", "skill_hash") == ""
    assert ens.address(NAME) is None
    assert ens.resolver(NAME).address == registrar.address
    assert (ens.owner(PARENT), ens.owner(NAME)) == (ens_deployment.owner, ZERO_ADDRESS)


def test_resolve_with_gateways_resolves_skill_name(ens_deployment, universal, registrar):
    query = encode_text_query(NAME, "skill_name")
    request = encode_call(
        "resolveWithGateways(bytes,bytes,string[])", *query, ["x-batch-gateway:true"]
    )
    result = decode(["bytes", "address"], call(universal, request))
    assert result == (encode(["string"], ["pdf"]), registrar.address.lower())
    assert tuple(universal.findResolver(query[0])) == (registrar, raw_name_to_hash(NAME), 9)
    assert universal.registry() == ens_deployment.registry.address


def test_resolve_forwards_lookup_and_verifies_response(
    universal, registrar, gateway, unauthorized_account
):
    request = universal.resolve.encode_input(*encode_text_query(NAME, "verdict"))
    lookup = decode_revert(universal, request, OFFCHAIN_LOOKUP)
    query = encode_call("liveText(bytes32,string)", SKILL, "verdict")
    assert lookup[:3] == (universal.address.lower(), (GATEWAY_URL,), query)
    result = call(universal, encode_callback(lookup, sign_gateway_response(registrar, gateway)))
    expected = encode(["string"], ["safe"]), registrar.address.lower()
    assert decode(["bytes", "address"], result) == expected
    forged = encode_callback(lookup, sign_gateway_response(registrar, unauthorized_account))
    assert decode_revert(universal, forged, "ResolverError(bytes)") == (
        compute_selector("InvalidSignature()"),
    )


def test_resolve_uses_non_wildcard_resolver_only_for_its_own_name(
    ens_deployment, universal, registrar
):
    public = ens_deployment.deploy("PublicResolver", ens_deployment.registry.address)
    ens_deployment.set_resolver("eth", public)
    node = raw_name_to_hash("eth")
    ens_deployment.send(public.functions.setText(node, "notice", "hello"))
    ens_deployment.send(
        public.get_function_by_signature("setAddr(bytes32,address)")(node, ens_deployment.owner)
    )
    assert ens_deployment.client.get_text("eth", "notice") == "hello"
    assert ens_deployment.client.address("eth") == ens_deployment.owner
    assert ens_deployment.client.resolver(NAME).address == registrar.address  # the nearest one wins
    with reverts(universal.ResolverNotFound):
        universal.resolve(*encode_text_query("skillauditor.eth", "notice"))
    with reverts(universal.UnsupportedResolverProfile, selector=compute_selector("x(bytes32)")):
        universal.resolve(dns_encode_name("eth"), encode_call("x(bytes32)", node))


def test_resolve_forwards_consecutive_lookups(project, ens_deployment, universal, owner):
    ens_deployment.set_resolver("eth", owner.deploy(project.OffchainResolver))
    first = decode_revert(
        universal, universal.resolve.encode_input(*encode_text_query("eth", "key")), OFFCHAIN_LOOKUP
    )
    second = decode_revert(universal, encode_callback(first, b"one, "), OFFCHAIN_LOOKUP)
    assert (first[2], second[2]) == (b"key", b"more")
    result, _ = decode(["bytes", "address"], call(universal, encode_callback(second, b"two")))
    assert decode(["string"], result) == ("one, two",)
    with reverts(universal.ResolverError):  # a lookup in another contract's name
        universal.resolve(dns_encode_name("eth"), encode_call("name(bytes32)", ZERO))


def test_resolve_reverts_with_standard_errors(ens_deployment, universal, unauthorized_account):
    with reverts(universal.ResolverNotFound):
        universal.resolve(*encode_text_query("nobody.eth", "url"))
    with reverts(
        universal.UnsupportedResolverProfile, selector=compute_selector("pubkey(bytes32)")
    ):
        universal.resolve(dns_encode_name(NAME), encode_call("pubkey(bytes32)", ZERO))
    for malformed in (b"", b"\x03eth", b"\x09eth\0", b"\x03eth\0\0"):
        with reverts(universal.DNSDecodingFailed):
            universal.findResolver(malformed)
    ens_deployment.set_resolver("eth", unauthorized_account)
    with reverts(universal.ResolverNotContract, resolver=unauthorized_account):
        universal.resolve(*encode_text_query("eth", "url"))
