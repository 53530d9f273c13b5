"""Both contracts' rules in plain Python. It shares no code with them or with the verifier.

A method has its contract function's name and arguments, after the sender. It returns the events
that the call must emit, or raises `RevertError` with the name of the error.
"""

# ruff: noqa: N802  (the methods have the contracts' function names)

from dataclasses import dataclass, replace
from hashlib import sha256

from contracts.support import (
    ACTIVE,
    BURNED,
    COMPROMISED,
    MALICIOUS,
    NONE,
    RETIRED,
    REVOKED,
    SAFE,
    STAMPED,
    UNSAFE,
    WITHDRAWN,
    ZERO,
    ZERO_ADDRESS,
)


class RevertError(Exception):
    pass


def require(condition, error):
    if not condition:
        raise RevertError(error)


def decode_address(address):
    return bytes.fromhex(address[2:])


class Log:
    def __init__(self, chain_id, address, block, owner):
        self.head = sha256(
            b"skillauditor-log-v1" + chain_id.to_bytes(32) + decode_address(address)
        ).digest()
        self.size, self.first_block, self.last_block = 0, block, block
        self.owner = owner
        self.block = self.time = 0  # of the call being made

    def append(self, record):
        self.head = sha256(self.head + record).digest()
        self.size, self.last_block = self.size + 1, self.block
        return self.size - 1

    def logHead(self):
        return self.size, self.head, self.first_block, self.last_block

    def require_owner(self, sender):
        require(sender == self.owner, "OwnableUnauthorizedAccount")


@dataclass(frozen=True)
class Entry:
    report: bytes = ZERO
    kind: int = 0
    code: int = 0
    score: int = 0
    revision: int = 0
    time: int = 0

    @property
    def is_block(self):
        return self.kind == REVOKED and self.code in (COMPROMISED, MALICIOUS)


class Registry(Log):
    def __init__(self, *deployment):
        super().__init__(*deployment)
        self.paused, self.standings, self.entries = False, {}, {}
        self.blocked_at = {}

    def get_entry(self, skill, auditor):
        return self.entries.get((skill, auditor), Entry())

    def auditors(self):
        return {auditor for auditor, standing in self.standings.items() if standing != BURNED}

    def getStamp(self, skill):
        entries = [(self.get_entry(skill, auditor), auditor) for auditor in self.auditors()]
        if blocks := [
            (e.code != MALICIOUS, decode_address(a), a, e) for e, a in entries if e.is_block
        ]:
            *_, auditor, entry = min(blocks)
            return auditor, UNSAFE, 0, entry.time, ZERO, ZERO, ZERO
        if stamps := [
            (e.code, e.score, decode_address(a), a, e) for e, a in entries if e.kind == STAMPED
        ]:
            *_, auditor, entry = min(stamps)
            return auditor, entry.code, entry.score, entry.time, entry.report, ZERO, ZERO
        return ZERO_ADDRESS, 0, 0, 0, ZERO, ZERO, ZERO

    def hasStamp(self, skill):
        entries = [self.get_entry(skill, auditor) for auditor in self.auditors()]
        return any(entry.kind == STAMPED or entry.is_block for entry in entries)

    def isVerified(self, skill):
        entries = [self.get_entry(skill, auditor) for auditor in self.auditors()]
        stamps = [
            entry.code == SAFE and entry.score >= 70 for entry in entries if entry.kind == STAMPED
        ]
        return bool(stamps) and all(stamps) and not any(entry.is_block for entry in entries)

    def admitAuditor(self, sender, auditor):
        return self._change_standing(sender, auditor, {NONE, RETIRED}, ACTIVE)

    def retireAuditor(self, sender, auditor):
        return self._change_standing(sender, auditor, {ACTIVE}, RETIRED)

    def burnAuditor(self, sender, auditor):
        return self._change_standing(sender, auditor, {ACTIVE, RETIRED}, BURNED)

    def setPaused(self, sender, paused):
        self.require_owner(sender)
        self.paused = paused
        return [("PauseChanged", paused)]

    def stamp(self, auditor, skill, verdict, score, report, replaces):
        require(not self.paused, "StampsPaused")
        require(self.standings.get(auditor) == ACTIVE, "NotAuditor")
        require(score <= 100, "ScoreOutOfRange")
        require(replaces == self.get_entry(skill, auditor).revision, "StaleRevision")
        seq, revision = self._write_entry(skill, auditor, Entry(report, STAMPED, verdict, score))
        return [("Stamped", seq, skill, auditor, verdict, score, revision, self.time, report)]

    def revoke(self, auditor, skill, reason):
        previous = self.get_entry(skill, auditor)
        allowed = {ACTIVE, RETIRED} if previous.revision and reason != WITHDRAWN else {ACTIVE}
        require(self.standings.get(auditor) in allowed, "NotAuditor")
        require(not (previous.is_block and reason < previous.code), "BlockNotWithdrawable")
        seq, revision = self._write_entry(skill, auditor, Entry(ZERO, REVOKED, reason))
        if reason != WITHDRAWN:
            self.blocked_at[skill, auditor] = revision
        return [("Revoked", seq, skill, auditor, reason, revision, self.time)]

    def stampBatch(self, auditor, requests):
        return [event for request in requests for event in self.stamp(auditor, *request)]

    def revokeBatch(self, auditor, requests):
        return [event for request in requests for event in self.revoke(auditor, *request)]

    def stampBySig(self, _, request, auditor, deadline, _signature):
        require(self.time <= deadline, "SignatureExpired")
        return self.stamp(auditor, *request)

    def revokeBySig(self, _, skill, reason, auditor, replaces, deadline, _signature):
        require(self.time <= deadline, "SignatureExpired")
        current = self.get_entry(skill, auditor).revision
        earliest = current if reason == WITHDRAWN else self.blocked_at.get((skill, auditor), 0)
        require(earliest <= replaces <= current, "StaleRevision")
        return self.revoke(auditor, skill, reason)

    def recordStamp(self, auditor, skill, *fields):
        return self.stamp(auditor, skill, *fields, self.get_entry(skill, auditor).revision)

    def revokeStamp(self, auditor, skill):
        return self.revoke(auditor, skill, COMPROMISED)

    def _change_standing(self, sender, auditor, allowed_standings, standing):
        self.require_owner(sender)
        require(self.standings.get(auditor, NONE) in allowed_standings, "WrongStanding")
        self.standings[auditor] = standing
        seq = self._append_record(ZERO, auditor, Entry(kind=standing))
        return [("AuditorChanged", seq, auditor, standing, self.time)]

    def _write_entry(self, skill, auditor, entry):
        require(skill != ZERO, "ZeroSkillHash")
        entry = replace(entry, revision=self.get_entry(skill, auditor).revision + 1, time=self.time)
        self.entries[skill, auditor] = entry
        return self._append_record(skill, auditor, entry), entry.revision

    def _append_record(self, skill, auditor, entry):
        numbers = bytes([entry.kind, entry.code, entry.score]) + entry.revision.to_bytes(4)
        return self.append(
            skill + entry.report + numbers + self.time.to_bytes(5) + decode_address(auditor)
        )


class Registrar(Log):
    def __init__(self, *deployment):
        super().__init__(*deployment)
        self.publishers, self.labels, self.names = {}, {}, {}

    def labelOf(self, skill):
        return self.labels.get(skill, "")

    def setPublisher(self, sender, publisher, admitted):
        self.require_owner(sender)
        self.publishers[publisher] = admitted
        seq = self._append_record(ZERO, b"", 1 if admitted else 2, 0, publisher)
        return [("PublisherChanged", seq, publisher, admitted, self.time)]

    def setGateway(self, sender, url, signer):
        self.require_owner(sender)
        seq = self._append_record(ZERO, sha256(url.encode()).digest(), 4, 0, signer)
        return [("GatewayChanged", seq, signer, self.time, url)]

    def register(self, sender, skill, name):
        require(self.publishers.get(sender), "NotPublisher")
        require(skill != ZERO, "ZeroSkillHash")
        require(skill not in self.labels, "AlreadyRegistered")
        prefixes = [skill.hex()[:digits] for digits in range(8, 61, 4)]
        unused_labels = [label for label in prefixes if label not in self.labels.values()]
        require(unused_labels, "NoFreeLabel")
        require(len(name.encode()) <= 64 and not name.endswith("\0"), "InvalidSkillName")
        self.labels[skill], self.names[skill] = unused_labels[0], name
        seq = self._append_record(skill, name.encode(), 3, len(unused_labels[0]), sender)
        return [("NameRegistered", seq, skill, sender, len(unused_labels[0]), self.time, name)]

    def registerBatch(self, sender, requests):
        return [event for request in requests for event in self.register(sender, *request)]

    def _append_record(self, skill, text, kind, digits, account):
        tail = bytes([kind, digits]) + self.time.to_bytes(10) + decode_address(account)
        return self.append(skill + text.ljust(64, b"\0") + tail)
