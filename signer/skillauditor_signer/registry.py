"""Reads the registry's entries, and builds the proposals and calls that change them."""

import time
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import batched
from typing import NamedTuple

from skillauditor.records import REASONS, REVOKED, STAMPED, VERDICTS, Record, RevocationReason
from skillauditor.reports.models import Report, encode_report
from skillauditor.util.text import parse_address, parse_hash, to_hex
from skillauditor_signer.contract import Contract, ContractCall
from skillauditor_signer.proposals.proposal import Proposal, Revocation, Stamp

BATCH_SIZE = 100


class _StampRequest(NamedTuple):
    """The contract's `StampRequest` struct."""

    skill: bytes
    verdict: int
    score: int
    report: bytes
    replaces: int


class Registry(Contract):
    """The SkillRegistry contract. Methods that read it raise `SigningError` or `NetworkError`."""

    def fetch_entry(self, skill: bytes, auditor: str) -> Record:
        """Return the entry of `auditor` for `skill`. Its `kind` is 0 if there is none."""
        address = parse_address(auditor)
        return Record._make((skill, *self.call_view("entryOf", skill, address), address))

    def propose_stamp(self, report: Report, auditor: str, validity_seconds: int) -> Proposal:
        """Return an unsigned stamp that replaces the auditor's current entry."""
        data = encode_report(report)
        revision = self.fetch_entry(parse_hash(report.skill_hash), auditor).revision
        digest = to_hex(sha256(data).digest())
        deadline = self.fetch_current_time() + validity_seconds
        stamp = Stamp(report.skill_hash, *report.outcome, digest, auditor, revision, deadline)
        return Proposal(1, self.chain.id, self.address, stamp, data.decode())

    def propose_revocation(
        self, skill: bytes, reason: RevocationReason, auditor: str, validity_seconds: int
    ) -> Proposal:
        """Return an unsigned revocation that replaces the auditor's current entry."""
        revision = self.fetch_entry(skill, auditor).revision
        deadline = self.fetch_current_time() + validity_seconds
        revocation = Revocation(to_hex(skill), reason, auditor, revision, deadline)
        return Proposal(1, self.chain.id, self.address, revocation)

    def has_matching_entry(self, message: Stamp | Revocation, after_revision: int = 0) -> bool:
        """Return whether the auditor's entry equals `message` and is past `after_revision`."""
        entry = self.fetch_entry(parse_hash(message.skill_hash), message.auditor)
        if entry.revision <= after_revision:
            return False
        if isinstance(message, Revocation):
            return (entry.kind, entry.code) == (REVOKED, REASONS.index(message.reason))
        stamp = _to_stamp_request(message)
        expected = STAMPED, stamp.verdict, stamp.score, stamp.report
        return (entry.kind, entry.code, entry.score, entry.report) == expected

    def encode_direct_calls(
        self, proposals: Sequence[Proposal]
    ) -> Iterator[tuple[ContractCall, Sequence[Proposal]]]:
        """Yield each call that the auditor itself would make, with the proposals in that call."""
        stamps = [p for p in proposals if isinstance(p.message, Stamp)]
        revocations = [p for p in proposals if isinstance(p.message, Revocation)]
        for function, group in (("stamp", stamps), ("revoke", revocations)):
            for batch in split_batches(group):
                requests = [_to_request(proposal.message) for proposal in batch]
                yield encode_batch_call(self, function, requests), batch

    def encode_relayed_call(self, proposal: Proposal) -> ContractCall:
        """Return the call with which any account can submit the signed `proposal`."""
        message, signature = proposal.message, bytes.fromhex((proposal.signature or "0x")[2:])
        request, auditor = _to_request(message), parse_address(message.auditor)
        if isinstance(message, Stamp):
            return self.encode_call("stampBySig", request, auditor, message.deadline, signature)
        return self.encode_call(
            "revokeBySig", *request, auditor, message.replaces, message.deadline, signature
        )

    def fetch_current_time(self) -> int:
        """Return the later of this machine's time and the latest block's, in Unix seconds."""
        return max(int(time.time()), self.chain.fetch_latest_timestamp())


def split_batches[T](items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split `items` into batches that each fit one transaction."""
    return batched(items, BATCH_SIZE, strict=False)


def encode_batch_call(
    contract: Contract, function: str, requests: Sequence[tuple[object, ...]]
) -> ContractCall:
    """Encode a call to `function` for one request, or to its batch variant for several."""
    if len(requests) == 1:
        return contract.encode_call(function, *requests[0])
    return contract.encode_call(f"{function}Batch", requests)


def _to_stamp_request(stamp: Stamp) -> _StampRequest:
    skill, report = parse_hash(stamp.skill_hash), parse_hash(stamp.report_cid)
    return _StampRequest(skill, VERDICTS.index(stamp.verdict), stamp.score, report, stamp.replaces)


def _to_request(message: Stamp | Revocation) -> tuple[object, ...]:
    if isinstance(message, Stamp):
        return tuple(_to_stamp_request(message))
    return parse_hash(message.skill_hash), REASONS.index(message.reason)
