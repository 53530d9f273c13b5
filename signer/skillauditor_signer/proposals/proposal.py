"""A stamp or a revocation that waits for a signature, or for a relayer. No I/O."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from eth_utils.address import to_checksum_address

from skillauditor.errors import ConfigError
from skillauditor.records import REASONS, REVOKED, STAMPED, VERDICTS, Log, RevocationReason, Verdict
from skillauditor.reports import models as reports
from skillauditor.reports.models import Report, Score
from skillauditor.util.text import (
    escape_unprintable,
    format_duration,
    parse_address,
    parse_hash,
    to_hex,
)
from skillauditor_signer.errors import SigningError
from skillauditor_signer.keys.signers import TypedData, hash_typed_data
from skillauditor_signer.precedence import EntryUpdate

MAX_PROPOSAL_BYTES = 3 * reports.MAX_REPORT_BYTES

_Hash = Annotated[str, msgspec.Meta(pattern="^0x[0-9a-fA-F]{64}$", max_length=66)]
_Address = Annotated[str, msgspec.Meta(pattern="^0x[0-9a-fA-F]{40}$", max_length=42)]
_Revision = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
_Time = Annotated[int, msgspec.Meta(ge=0, lt=2**37)]
_Signature = Annotated[str, msgspec.Meta(pattern=r"^0x([0-9a-fA-F]{2})*\Z", max_length=8192)]


class _StrictStruct(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    pass


# The fields of `Stamp` and `Revocation` are in the order of the contract's EIP-712 types.
class Stamp(_StrictStruct, frozen=True, tag=True):
    """The EIP-712 message of a stamp."""

    skill_hash: _Hash
    verdict: Verdict
    score: Score
    report_cid: _Hash
    auditor: _Address
    replaces: _Revision
    deadline: _Time


class Revocation(_StrictStruct, frozen=True, tag=True):
    """The EIP-712 message of a revocation."""

    skill_hash: _Hash
    reason: RevocationReason
    auditor: _Address
    replaces: _Revision
    deadline: _Time


_EIP712_TYPES = {
    "skillHash": "bytes32",
    "verdict": "string",
    "score": "uint8",
    "reportCid": "bytes32",
    "reason": "string",
    "auditor": "address",
    "replaces": "uint32",
    "deadline": "uint64",
    "name": "string",
    "version": "string",
    "chainId": "uint256",
    "verifyingContract": "address",
}


class Proposal(_StrictStruct, frozen=True):
    """A message with the data needed to review, sign and relay it. This is the file format."""

    format: Literal[1]
    chain_id: int
    registry: _Address
    message: Stamp | Revocation
    report: str | None = None
    """A stamp's report, so that the file is all that another machine needs."""
    overrides: tuple[str, ...] = ()
    """For a stamp of a revoked skill, its history."""
    again: bool = False
    """Send the message even if the entry already equals it."""
    signature: _Signature | None = None

    @property
    def id(self) -> str:
        """The start of the digest that is signed."""
        return hash_typed_data(self.to_typed_data()).hex()[:16]

    @property
    def entry_update(self) -> EntryUpdate:
        """The change that the message makes to the auditor's entry."""
        message = self.message
        entry_key = parse_hash(message.skill_hash), message.auditor.lower()
        if isinstance(message, Revocation):
            return EntryUpdate(
                *entry_key, REVOKED, REASONS.index(message.reason), 0, message.replaces
            )
        verdict = VERDICTS.index(message.verdict)
        return EntryUpdate(*entry_key, STAMPED, verdict, message.score, message.replaces)

    def to_typed_data(self) -> TypedData:
        """Return the full EIP-712 message."""
        message = msgspec.to_builtins(self.message)
        primary_type = message.pop("type")
        domain = {
            "name": "SkillRegistry",
            "version": "1",
            "chainId": self.chain_id,
            "verifyingContract": to_checksum_address(self.registry),
        }
        return {
            "types": {
                name: [{"name": field, "type": _EIP712_TYPES[field]} for field in fields]
                for name, fields in (("EIP712Domain", domain), (primary_type, message))
            },
            "primaryType": primary_type,
            "domain": domain,
            "message": message,
        }

    def decode_verified_report(self) -> Report | None:
        """Return a stamp's report. Raise `SigningError` unless it matches the message."""
        if isinstance(self.message, Revocation):
            return None
        data = (self.report or "").encode()
        report, stamp = reports.decode_report(data), self.message
        stamped = (stamp.report_cid.lower(), stamp.skill_hash.lower(), (stamp.verdict, stamp.score))
        if stamped != (to_hex(sha256(data).digest()), report.skill_hash, report.outcome):
            raise SigningError("the proposal's report does not match its stamp")
        return report

    def check_registry(self, registry: Log) -> None:
        """Raise `ConfigError` unless the proposal is for `registry`."""
        if (self.chain_id, parse_address(self.registry)) != (registry.chain_id, registry.address):
            raise ConfigError(
                f"the proposal is for {self.registry} on chain {self.chain_id}, which is not the "
                "configured registry"
            )

    def check_deadline(self, now: float) -> None:
        """Raise `ConfigError` if the deadline is before `now`."""
        if self.message.deadline < now:
            raise ConfigError(f"proposal {self.id} has expired; propose it again")

    def format_state(self, now: float) -> str:
        """Describe whether the proposal is signed, and how long it stays valid after `now`."""
        if (remaining := self.message.deadline - now) < 0:
            return "expired"
        state = "signed" if self.signature else "unsigned"
        return f"{state}, valid for {format_duration(remaining)}"

    def format_summary(self) -> str:
        """Describe the skill and its verdict or revocation reason, in one line."""
        message, report = self.message, self.decode_verified_report()
        if isinstance(message, Revocation):
            return f"{message.skill_hash} as {message.reason}"
        name = escape_unprintable(report.skill_name if report else "", 64)
        return f"{name} ({message.skill_hash}) as {message.verdict} {message.score}"

    def is_equivalent_to(self, other: Proposal) -> bool:
        """Return whether the messages differ at most in their deadlines."""
        messages = [
            msgspec.structs.replace(proposal.message, deadline=0) for proposal in (self, other)
        ]
        return messages[0] == messages[1]

    def attach_signature(self, signature: bytes) -> Proposal:
        """Return a copy with `signature`, which is not checked."""
        return msgspec.structs.replace(self, signature=to_hex(signature))

    def encode(self) -> bytes:
        """Return the content of the proposal's file."""
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def reject_conflicting_proposals(proposals: Sequence[Proposal]) -> None:
    """Raise `SigningError` if two of `proposals` differ about the same entry.

    Each proposal is compared with the entry before any is sent, so one could undo the other.
    """
    first_by_entry: dict[tuple[bytes, str], Proposal] = {}
    for proposal in proposals:
        if not first_by_entry.setdefault(
            proposal.entry_update.entry_key, proposal
        ).is_equivalent_to(proposal):
            raise SigningError(
                f"conflicting proposals for skill {proposal.message.skill_hash} and auditor "
                f"{proposal.message.auditor}; pass only one"
            )


def decode_proposal(data: bytes) -> Proposal:
    """Decode a proposal's file. Raise `SigningError` if it is invalid or too large."""
    if len(data) > MAX_PROPOSAL_BYTES:
        raise SigningError(f"a proposal may hold at most {MAX_PROPOSAL_BYTES:,} bytes")
    try:
        proposal = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=Proposal)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise SigningError(
            f"not a proposal in UTF-8 JSON: {escape_unprintable(str(error))}"
        ) from error
    if not 0 < proposal.chain_id < 2**63:
        raise SigningError(f"the proposal's chainId {proposal.chain_id} is out of range")
    return proposal
