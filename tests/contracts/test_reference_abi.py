"""The reference registry's clients: bare signatures and types, with none of our ABI."""

from eth_abi import decode

from contracts.support import COMPROMISED, REPORT, REVOKED, SKILL, ZERO, call, encode_call

STAMP = ["address", "uint8", "uint8", "uint64", "bytes32", "bytes32", "bytes32"]


def test_reference_abi_stamps_reads_and_revokes(registry, alice):
    def send(signature, *arguments):
        return alice.transfer(registry, 0, data=encode_call(signature, *arguments)).timestamp

    def read(name, types):
        return decode(types, call(registry, encode_call(f"{name}(bytes32)", SKILL)))

    def read_flags():
        return read("hasStamp", ["bool"]) + read("isVerified", ["bool"])

    auditor = alice.address.lower()
    assert read_flags() == (False, False)
    for verdict, score, verified in [(1, 60, False), (2, 85, True)]:
        time = send("recordStamp(bytes32,uint8,uint8,bytes32)", SKILL, verdict, score, REPORT)
        expected = (auditor, verdict, score, time, REPORT, ZERO, ZERO)
        assert read("getStamp", STAMP) == expected
        assert read("getStamp", [f"({','.join(STAMP)})"]) == (expected,)
        assert read_flags() == (True, verified)

    send("revokeStamp(bytes32)", SKILL)
    assert read("getStamp", STAMP)[:3] == (auditor, 0, 0)
    assert read_flags() == (True, False)
    assert tuple(registry.entryOf(SKILL, alice))[1:5] == (REVOKED, COMPROMISED, 0, 3)
