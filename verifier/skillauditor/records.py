"""The two contracts' hash-chained logs: records, heads and checkpoints (docs/formats.md)."""

from collections.abc import Iterable
from hashlib import sha256
from struct import Struct
from typing import Literal, NamedTuple

Verdict = Literal["unsafe", "review_required", "safe"]
RevocationReason = Literal["withdrawn", "compromised", "malicious"]
LogName = Literal["registry", "names"]

# Indexed by the contract's codes.
VERDICTS: tuple[Verdict, ...] = ("unsafe", "review_required", "safe")
REASONS: tuple[RevocationReason, ...] = ("withdrawn", "compromised", "malicious")
UNSAFE, REVIEW_REQUIRED, SAFE = range(3)
WITHDRAWN, COMPROMISED, MALICIOUS = range(3)

# Kinds of registry record, and of name record.
ADMITTED, RETIRED, BURNED, STAMPED, REVOKED = range(1, 6)
PUBLISHER_ADMITTED, PUBLISHER_REMOVED, NAMED, GATEWAY_SET = range(1, 5)

NO_SKILL = bytes(32)
"""The skill of a record about an auditor, a publisher or the gateway."""
MAX_NAME_BYTES = 64

_RECORD = Struct(">32s32sBBBIBI20s")
RECORD_WIDTHS = (32, 32, 1, 1, 1, 4, 5, 20)
"""The size in bytes of each field of a `Record`."""
_NAME = Struct(">32s64sBB5xBI20s")


class Record(NamedTuple):
    """One change in the registry."""

    skill: bytes
    report: bytes
    kind: int
    code: int
    """A verdict for a stamp, a reason for a revocation."""
    score: int
    revision: int
    time: int
    auditor: bytes

    @classmethod
    def unpack(cls, data: bytes, offset: int = 0) -> Record:
        """Decode the 96-byte record that starts at `offset` in `data`."""
        skill, report, kind, code, score, revision, time_high, time_low, auditor = (
            _RECORD.unpack_from(data, offset)
        )
        # `tuple.__new__` avoids a Python-level call for each record.
        return tuple.__new__(
            cls, (skill, report, kind, code, score, revision, time_high << 32 | time_low, auditor)
        )

    def pack(self) -> bytes:
        """Encode the record as the registry hashes it."""
        return _RECORD.pack(*self[:6], *divmod(self.time, 2**32), self.auditor)


class NameRecord(NamedTuple):
    """One change in the registrar."""

    skill: bytes
    name: bytes
    """The skill's name as the publisher sent it, which need not be UTF-8."""
    kind: int
    digits: int
    time: int
    account: bytes

    @classmethod
    def unpack(cls, data: bytes, offset: int = 0) -> NameRecord:
        """Decode the 128-byte record that starts at `offset` in `data`."""
        skill, name, kind, digits, time_high, time_low, account = _NAME.unpack_from(data, offset)
        return cls(skill, name.rstrip(b"\0"), kind, digits, time_high << 32 | time_low, account)

    def pack(self) -> bytes:
        """Encode the record as the registrar hashes it."""
        return _NAME.pack(*self[:4], *divmod(self.time, 2**32), self.account)

    @property
    def label(self) -> str:
        """The ENS label: the first `digits` hex digits of the skill hash."""
        return self.skill.hex()[: self.digits]


class Log(NamedTuple):
    """One contract's log, and the RPC endpoints of its chain."""

    name: LogName
    chain_id: int
    address: bytes
    rpc_urls: tuple[str, ...] = ()

    @property
    def record_size(self) -> int:
        """The size in bytes of one packed record."""
        return _RECORD.size if self.name == "registry" else _NAME.size

    @property
    def genesis(self) -> bytes:
        """The head of the empty log."""
        return sha256(b"skillauditor-log-v1" + self.chain_id.to_bytes(32) + self.address).digest()

    def compute_head(self, head: bytes, chunks: Iterable[bytes]) -> bytes:
        """Return the head that results from appending the records in `chunks` to `head`."""
        record_size = self.record_size
        for chunk in chunks:
            for offset in range(0, len(chunk), record_size):
                head = sha256(head + chunk[offset : offset + record_size]).digest()
        return head

    def split_records(self, chunk: bytes) -> list[bytes]:
        """Split `chunk` into packed records."""
        record_size = self.record_size
        return [
            chunk[offset : offset + record_size] for offset in range(0, len(chunk), record_size)
        ]

    def __repr__(self) -> str:
        # Providers put API keys in their URLs.
        return f"Log({self.name!r}, {self.chain_id}, 0x{self.address.hex()})"


class Checkpoint(NamedTuple):
    """The size and head that a contract reported for its log at one block."""

    block: int
    time: int
    size: int
    head: bytes
    block_hash: bytes = bytes(32)
    final_block: int = 0
    final_time: int = 0
    """Records older than this cannot be removed by a reorganization."""
    first_block: int = 0
    last_block: int = 0
    """Every record lies between `first_block` and this block."""


def get_record_time(record: bytes) -> int:
    """Return the timestamp of a packed record. Both kinds end with a timestamp and an address."""
    return int.from_bytes(record[-25:-20])


def encode_onchain_name(skill_name: str) -> bytes:
    """Return `skill_name` as the registrar stores it: truncated at a character boundary."""
    truncated = skill_name.encode(errors="replace")[:MAX_NAME_BYTES]
    return truncated.decode(errors="ignore").encode().rstrip(b"\0")
