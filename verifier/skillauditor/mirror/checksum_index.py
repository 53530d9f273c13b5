"""The mirror's index, which makes a lookup one query and detects corruption.

SQLite has no checksums, and a lost row could be a revocation. So each log's index is a tree of
fixed shape: a root with the checkpoint and the CRCs of 256 branches, each with the CRCs of 256
buckets, each with the records whose skill hash starts with its two bytes. A lookup checks its
path from the root. An absent page is empty, and the CRC of nothing is 0.
"""

from collections.abc import Mapping
from struct import Struct
from zlib import crc32

from skillauditor.errors import MirrorError
from skillauditor.records import NAMED, Checkpoint, Log, LogName, NameRecord

FORMAT_VERSION = 1

CHECKPOINT = Struct(">QQQ32s32sQQQQ")
_CHECKSUMS_BYTES = 4 * 256
_FIRST_PAGE_IDS: dict[LogName, int] = {"registry": 0, "names": 1 << 20}


class MirrorCorruptError(MirrorError):
    """The mirror fails a checksum, or is not a valid database."""

    def __init__(self) -> None:
        super().__init__("the mirror is damaged; run `skillauditor sync` to rebuild it")


def get_root_id(log: Log) -> int:
    """Return the page ID of the root of `log`."""
    return _FIRST_PAGE_IDS[log.name]


def get_branch_id(log: Log, bucket: int) -> int:
    """Return the page ID of the branch above `bucket`."""
    return _FIRST_PAGE_IDS[log.name] + 0x100 + (bucket >> 8)


def get_bucket_id(log: Log, bucket: int) -> int:
    """Return the page ID of `bucket`."""
    return _FIRST_PAGE_IDS[log.name] + 0x10000 + bucket


def get_skill_bucket(skill: bytes) -> int:
    """Return the bucket for a skill hash: its first two bytes."""
    return skill[0] << 8 | skill[1]


def get_name_bucket(name: bytes) -> int:
    """Return the bucket for a skill's name."""
    return crc32(name) & 0xFFFF


def get_record_buckets(log: Log, record: bytes) -> set[int]:
    """Return the buckets of `record`. A name record is also indexed by the skill's name."""
    buckets = {get_skill_bucket(record)}
    if log.name == "names" and (name_record := NameRecord.unpack(record)).kind == NAMED:
        buckets.add(get_name_bucket(name_record.name))
    return buckets


def pack_root(log: Log, checkpoint: Checkpoint, checksums: bytes) -> bytes:
    """Return the root page, which ends with its own CRC."""
    body = checksums + CHECKPOINT.pack(*checkpoint) + log.genesis
    return body + crc32(body).to_bytes(4)


def unpack_root(log: Log, root: bytes) -> Checkpoint:
    """Return the checkpoint in `root`. Raise `MirrorCorruptError` if it fails its CRC."""
    if crc32(root[:-4]).to_bytes(4) != root[-4:] or root[-36:-4] != log.genesis:
        raise MirrorCorruptError
    return Checkpoint._make(CHECKPOINT.unpack_from(root, _CHECKSUMS_BYTES))


def copy_checksums(parent: bytes) -> bytearray:
    """Return a mutable copy of the CRCs in a root or a branch."""
    return bytearray(parent[:_CHECKSUMS_BYTES] or _CHECKSUMS_BYTES)


def set_checksum(checksums: bytearray, index: int, child: bytes) -> None:
    """Set the CRC at `index` to that of `child`."""
    checksums[4 * index : 4 * index + 4] = crc32(child).to_bytes(4)


def verify_checksum(parent: bytes | bytearray, index: int, child: bytes) -> bytes:
    """Return `child`. Raise `MirrorCorruptError` unless `parent` has its CRC at `index`."""
    if crc32(child) != int.from_bytes(parent[4 * index : 4 * index + 4]):
        raise MirrorCorruptError
    return child


def read_bucket(log: Log, pages: Mapping[int, bytes], root: bytes, bucket: int) -> bytes:
    """Return a bucket's records from `pages`. Raise `MirrorCorruptError` if a CRC fails."""
    # Damage can make a page NULL, whatever the schema and the query say.
    branch = verify_checksum(root, bucket >> 8, pages.get(get_branch_id(log, bucket)) or b"")
    return verify_checksum(branch, bucket & 0xFF, pages.get(get_bucket_id(log, bucket)) or b"")
