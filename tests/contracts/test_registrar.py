"""Registering and resolving skill names."""

import pytest
from ape import reverts
from ens.utils import dns_encode_name
from eth_abi import decode

from contracts.support import (
    GATEWAY_URL,
    NAME,
    OTHER_SKILL,
    PARENT,
    REGISTRY_CHAIN,
    SKILL,
    ZERO,
    ZERO_ADDRESS,
    compute_selector,
    decode_events,
    encode_call,
    encode_text_query,
)


def resolve_text(registrar, name, key):
    return decode(["string"], registrar.resolve(*encode_text_query(name, key)))[0]


def test_getters_return_deployment_values(registrar, registry, gateway):
    assert registrar.parent() == dns_encode_name(PARENT)
    assert (registrar.registryChainId(), registrar.registry()) == (REGISTRY_CHAIN, registry)
    assert (registrar.gatewayUrl(), registrar.gatewaySigner()) == (GATEWAY_URL, gateway)


def test_registrar_rejects_zero_address(project, registrar, owner):
    with reverts(registrar.ZeroAddress):
        owner.deploy(project.SkillSubnameRegistrar, owner, b"\0", 1, ZERO_ADDRESS)
    with reverts(registrar.ZeroAddress):
        registrar.setPublisher(ZERO_ADDRESS, True, sender=owner)


def test_name_persists_after_publisher_is_removed(registrar, owner, bob):
    receipt = registrar.setPublisher(bob, True, sender=owner)
    assert decode_events(receipt) == [("PublisherChanged", 2, bob, True, receipt.timestamp)]
    assert registrar.isPublisher(bob)
    receipt = registrar.register(SKILL, "pdf", sender=bob)
    assert decode_events(receipt) == [
        ("NameRegistered", 3, SKILL, bob, 8, receipt.timestamp, "pdf")
    ]
    receipt = registrar.setPublisher(bob, False, sender=owner)
    assert decode_events(receipt) == [("PublisherChanged", 4, bob, False, receipt.timestamp)]
    with reverts(registrar.NotPublisher, account=bob):
        registrar.register(OTHER_SKILL, "csv", sender=bob)
    with reverts(registrar.NotPublisher, account=bob):
        registrar.registerBatch([(OTHER_SKILL, "csv")], sender=bob)
    assert resolve_text(registrar, NAME, "skill_hash") == "0x" + SKILL.hex()


def test_register_rejects_registered_skill(registrar, alice):
    registrar.register(SKILL, "pdf", sender=alice)
    with reverts(registrar.AlreadyRegistered, skillHash=SKILL):
        registrar.register(SKILL, "renamed", sender=alice)


def test_register_extends_label_on_prefix_collision(registrar, alice):
    colliding_hash = SKILL[:4] + OTHER_SKILL[4:]
    registrar.register(SKILL, "first", sender=alice)
    assert registrar.labelOf(colliding_hash) == ""
    registrar.register(colliding_hash, "second", sender=alice)
    for skill, digits, name in [(SKILL, 8, "first"), (colliding_hash, 12, "second")]:
        label = skill.hex()[:digits]
        assert registrar.labelOf(skill) == label
        assert resolve_text(registrar, f"{label}.{PARENT}", "skill_hash") == "0x" + skill.hex()
        assert resolve_text(registrar, f"{label}.{PARENT}", "skill_name") == name
    with reverts(registrar.AlreadyRegistered, skillHash=colliding_hash):
        registrar.register(colliding_hash, "second", sender=alice)


@pytest.mark.parametrize("prefix", [SKILL[:31], bytes(31)], ids=["typical", "zeros"])
def test_register_limits_label_to_sixty_digits(registrar, alice, prefix):
    *skills, last = [prefix + bytes([index]) for index in range(1, 16)]
    registrar.registerBatch([(skill, "") for skill in skills], sender=alice)
    for skill, digits in zip(skills, range(8, 61, 4), strict=True):
        label = skill.hex()[:digits]
        assert registrar.labelOf(skill) == label
        assert resolve_text(registrar, f"{label}.{PARENT}", "skill_hash") == "0x" + skill.hex()
    with reverts(registrar.NoFreeLabel, skillHash=last):
        registrar.register(last, "", sender=alice)
    assert registrar.labelOf(last) == ""


@pytest.mark.parametrize("name", ["", "a" * 32, "a" * 33, "é" * 32, "\0" * 40 + "a"], ids=len)
def test_resolve_returns_exact_skill_name(registrar, alice, name):
    registrar.register(SKILL, name, sender=alice)
    assert resolve_text(registrar, NAME, "skill_name") == name


def test_register_rejects_invalid_arguments(registrar, alice):
    assert registrar.MAX_NAME_BYTES() == 64
    for name in ("a" * 65, "é" * 33, "pdf\0"):
        with reverts(registrar.InvalidSkillName):
            registrar.register(SKILL, name, sender=alice)
    with reverts(registrar.ZeroSkillHash):
        registrar.registerBatch([(SKILL, "pdf"), (ZERO, "pdf")], sender=alice)
    assert registrar.labelOf(SKILL) == ""


def test_resolve_ignores_inexact_names(registrar, alice):
    registrar.register(SKILL, "pdf", sender=alice)
    label, parent = SKILL.hex()[:8], dns_encode_name(PARENT)
    assert label != label.upper()
    other_names = [
        *(f"{SKILL.hex()[:digits]}.{PARENT}" for digits in (7, 9, 12, 61)),
        f"{OTHER_SKILL.hex()[:8]}.{PARENT}",
        f"{label[:7]}g.{PARENT}",
        f"{label}.skills.elsewhere.eth",
        f"{label}.{NAME}",
    ]
    malformed = [b"", b"\0", b"\x08abc", b"\x08" + label.encode(), b"\xff" * 300]
    upper = b"\x08" + label.upper().encode() + parent
    for name in [*map(dns_encode_name, other_names), *malformed, upper]:
        for key in ("skill_hash", "registry", "verdict"):
            result = registrar.resolve(name, encode_text_query(NAME, key)[1])
            assert decode(["string"], result) == ("",), (name, key)


def test_resolve_returns_empty_values_for_other_records(registrar, alice):
    registrar.register(SKILL, "pdf", sender=alice)
    name = dns_encode_name(NAME)
    assert resolve_text(registrar, NAME, "avatar") == ""
    assert registrar.resolve(name, encode_call("addr(bytes32)", ZERO)) == ZERO
    for data in (
        encode_call("addr(bytes32,uint256)", ZERO, 0),
        encode_call("contenthash(bytes32)", ZERO),
    ):
        assert decode(["bytes"], registrar.resolve(name, data)) == (b"",)
    with reverts(
        registrar.UnsupportedResolverProfile, selector=compute_selector("pubkey(bytes32)")
    ):
        registrar.resolve(name, encode_call("pubkey(bytes32)", ZERO))


def test_supports_interface_accepts_only_erc165_and_wildcard(registrar):
    assert registrar.supportsInterface("0x01ffc9a7")
    assert registrar.supportsInterface("0x9061b923")
    assert not registrar.supportsInterface("0xffffffff")
    assert not registrar.supportsInterface(compute_selector("text(bytes32,string)"))
