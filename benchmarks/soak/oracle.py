"""Which skills were verified at every block, those that forks undid included."""

import time
from collections import deque
from typing import Any, NamedTuple

from web3.contract import Contract
from web3.types import LogReceipt

from benchmarks.soak.counters import SoakCounters

MAX_DELAY_SECONDS = 300
"""No connected verifier may approve a skill for longer than this after its revocation."""


class _Entry(NamedTuple):
    """A stamp, a revocation or a burn."""

    block: int
    skill: str
    auditor: str
    time: int
    is_stamp: bool = False
    is_refusal: bool = False
    is_approval: bool = False


class Oracle:
    """Computes the expected results, and shares no code with the verifier or the node.

    It calls the contract's `isVerified`, which voids a burned auditor's objections, and derives
    the retained objections from the events.
    """

    def __init__(self, registry: Contract, counters: SoakCounters) -> None:
        self._registry, self._counters = registry, counters
        self._tip = registry.w3.eth.block_number - 1
        self._canonical = {self._tip: frozenset[str]()}
        # An answer names a number and a time, and each fork is dated after what it undoes.
        self._verified: dict[tuple[int, int], frozenset[str]] = {}
        self._undone: set[tuple[int, int]] = set()
        self._entries: list[_Entry] = []
        self._burns: list[_Entry] = []
        self.verified_skills = frozenset[str]()
        """As of the newest block that `read_new_blocks` has read."""
        self._revocation_times: dict[str, float] = {}
        self._responses = deque[tuple[str, dict[str, Any]]]()

    def record_response(self, source: str, response: dict[str, Any]) -> None:
        """Queue a response of the API or of a verifier. Any thread may call this."""
        self._responses.append((source, response))

    def read_new_blocks(self) -> None:
        """Read the new blocks. Call this before a reorg, while their state is available."""
        eth, is_verified = self._registry.w3.eth, self._registry.functions.isVerified
        for number in range(self._tip + 1, eth.block_number + 1):
            block, verified = eth.get_block(number), self._canonical[number - 1]
            if block["transactions"]:
                logs = eth.get_logs({"blockHash": block["hash"], "address": self._registry.address})
                touched = {skill for log in logs for skill in self._add_event(log)}
                verified = verified - touched | {
                    skill
                    for skill in touched
                    if is_verified(skill).call(block_identifier=number)
                    and not self._has_retained_objection(skill)
                }
            key = (number, block["timestamp"])
            assert key not in self._verified, f"two blocks are both {key}"
            self._verified[key] = self._canonical[number] = verified
            self._revocation_times |= dict.fromkeys(self.verified_skills - verified, time.time())
            self._tip, self.verified_skills = number, verified

    def roll_back_blocks(self, depth: int) -> None:
        """Forget the events of the last `depth` blocks, which a reorg removed."""
        self._tip -= depth
        self._undone.update(key for key in self._verified if key[0] > self._tip)
        self._entries = [entry for entry in self._entries if entry.block <= self._tip]
        self._burns = [burn for burn in self._burns if burn.block <= self._tip]

    def check_responses(self) -> None:
        """Check the queued responses against the chain."""
        pending_count = len(self._responses)
        self.read_new_blocks()
        for _ in range(pending_count):
            self._check_response(*self._responses.popleft())

    def _check_response(self, source: str, response: dict[str, Any]) -> None:
        counters, verified, status = self._counters, response["verified"], response["status"]
        block = (response["asOf"]["block"], response["asOf"]["time"])
        skill = response.get("skillHash") or response["hash"]
        counters.increment_counter(f"answers: {source}")
        counters.increment_counter("answers that said verified", verified)
        counters.increment_counter("answers as of a block that was undone", block in self._undone)
        is_fallback = any("not refreshed" in note for note in response.get("notes", ()))
        counters.increment_counter("answers after a failed refresh", is_fallback)
        if not verified and (status == "stale" or block == (0, 0)):
            counters.increment_counter("answers that said stale, or named no block")
        elif block not in self._verified:
            counters.record_violation(f"{source} answered as of {block}, which the chain never had")
        elif verified != (skill in self._verified[block]):
            # A point query keeps a refusal that a fork undid, and may not know when a burn was.
            if not verified and (is_fallback or response.get("usesPointQueries")):
                counters.increment_counter("point queries that withheld an approval")
            else:
                counters.record_violation(
                    f"{source} wrongly said {status} of {skill} as of {block}"
                )
        if "time" in response and skill in self._revocation_times.keys() - self.verified_skills:
            delay = response["time"] - self._revocation_times[skill]
            if delay > response["maxDelay"]:
                counters.increment_counter(
                    f"answers over {response['maxDelay']} s after a revocation"
                )
                if verified:
                    counters.record_violation(
                        f"{source} approved {skill} {delay:.0f} s after its revocation"
                    )

    def _add_event(self, log: LogReceipt) -> set[str]:
        """Record the event in `log`, and return the skills that it can affect."""
        events = self._registry.events
        for event in (events.Stamped, events.Revoked, events.AuditorChanged):
            if log["topics"][0].to_0x_hex() == event.topic:
                fields = event.process_log(log)["args"]
                break
        else:
            return set()
        skill = f"0x{fields.get('skillHash', b'').hex()}"
        entry = _Entry(log["blockNumber"], skill, fields["auditor"], fields["time"])
        if "standing" in fields:
            if fields["standing"] == 3:  # Standing.Burned
                self._burns.append(entry)
            return {other.skill for other in self._entries if other.auditor == entry.auditor}
        if "verdict" in fields:  # 0 is Verdict.Unsafe, and 2 is Verdict.Safe
            is_approval = fields["verdict"] == 2 and fields["score"] >= 70
            entry = entry._replace(
                is_stamp=True, is_refusal=fields["verdict"] == 0, is_approval=is_approval
            )
        else:  # 0 is Reason.Withdrawn
            entry = entry._replace(is_refusal=fields["reason"] != 0)
        self._entries.append(entry)
        return {skill}

    def _has_retained_objection(self, skill: str) -> bool:
        history = [entry for entry in self._entries if entry.skill == skill]
        latest = {entry.auditor: entry for entry in history}
        burn_times = {burn.auditor: burn.time for burn in self._burns}
        objectors = {entry.auditor for entry in history if entry.is_refusal}
        objectors |= {e.auditor for e in latest.values() if e.is_stamp and not e.is_approval}
        stamp_times = [
            e.time for e in latest.values() if e.is_stamp and e.auditor not in burn_times
        ]
        return any(
            burn_times[auditor] >= max(stamp_times, default=0)
            for auditor in objectors & burn_times.keys()
        )
