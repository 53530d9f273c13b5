"""A report's CID and size limit, for callers that must not import msgspec."""

MAX_REPORT_BYTES = 2_000_000

_CID_PREFIX = b"\x01\x55\x12\x20"  # version 1, raw block, SHA-256 of 32 bytes
_DIGITS = "abcdefghijklmnopqrstuvwxyz234567"
_DIGIT_PAIRS = [high + low for high in _DIGITS for low in _DIGITS]


def encode_cid(digest: bytes) -> str:
    """Return the base32 CID of the raw block whose SHA-256 is `digest`."""
    # Two digits at a time: `base64.b32encode` is slow, and every API response contains a CID.
    bits = int.from_bytes(_CID_PREFIX + digest) << 2
    return "b" + "".join([_DIGIT_PAIRS[bits >> shift & 1023] for shift in range(280, -1, -10)])
