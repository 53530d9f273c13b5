"""Gas from receipts, so the 21,000 of each transaction and its calldata count. `-s` prints it."""

from hashlib import sha256

import pytest

from contracts.support import MALICIOUS, REPORT, SAFE, SKILL, sign_stamp

DIRECT_LIMIT = 180_000
RELAYED_LIMIT = 215_000
DIRECT_LONG_NAME_LIMIT = 200_000  # a name of over 32 bytes takes a second storage slot


@pytest.mark.parametrize("length", [12, 32, 64])
@pytest.mark.parametrize("relayed", [False, True], ids=["direct", "relayed"])
def test_stamp_and_register_stay_within_gas_limit(
    registry, registrar, alice, unauthorized_account, relayed, length
):
    if relayed:
        stamp = registry.stampBySig(
            *sign_stamp(registry, alice), sender=unauthorized_account
        ).gas_used
    else:
        stamp = registry.stamp(SKILL, SAFE, 90, REPORT, 0, sender=alice).gas_used
    name = registrar.register(SKILL, "n" * length, sender=alice).gas_used
    print(f"stamp {stamp:,} + name of {length} bytes {name:,} = {stamp + name:,}")
    direct_limit = DIRECT_LIMIT if length <= 32 else DIRECT_LONG_NAME_LIMIT
    assert stamp + name <= (RELAYED_LIMIT if relayed else direct_limit)


def test_batches_of_fifty_stay_within_gas_limit(registry, registrar, alice):
    skills = [sha256(bytes([index])).digest() for index in range(50)]
    stamps = registry.stampBatch([(skill, SAFE, 90, REPORT, 0) for skill in skills], sender=alice)
    names = registrar.registerBatch([(skill, "n" * 12) for skill in skills], sender=alice)
    stamp, name = stamps.gas_used // 50, names.gas_used // 50
    print(f"each: stamp {stamp:,} + name {name:,} = {stamp + name:,}")
    assert stamp + name <= 115_000


def test_revoke_stays_within_gas_limit(registry, alice):
    registry.stamp(SKILL, SAFE, 90, REPORT, 0, sender=alice)
    gas = registry.revoke(SKILL, MALICIOUS, sender=alice).gas_used
    print(f"revocation {gas:,}")
    assert gas <= 50_000
