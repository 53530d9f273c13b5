"""Publishes stamps and revocations: check, sign, upload the report, broadcast, register the name.

That order means that nothing refers to data that is not public yet, and that no report becomes
public before the operator has approved its stamp. Each step skips what is already done, so a
second run finishes an interrupted one.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from skillauditor.config import Config
from skillauditor.errors import ConfigError
from skillauditor.records import BURNED, MALICIOUS, REVOKED, RevocationReason, encode_onchain_name
from skillauditor.reports.models import Report
from skillauditor.reports.store import open_report_store
from skillauditor.util.text import parse_address, parse_hash, to_hex
from skillauditor_signer.accounts import open_account, open_signer
from skillauditor_signer.burns import find_revocations, find_superseded_objections
from skillauditor_signer.conflicts import ConflictChecker
from skillauditor_signer.contract import Contract, ContractCall
from skillauditor_signer.errors import SigningError, StaleStateError, UserDeclinedError
from skillauditor_signer.history import RegistryHistory, format_history, format_record
from skillauditor_signer.prompts import NonInteractivePrompter, Prompter
from skillauditor_signer.proposals.proposal import Proposal, reject_conflicting_proposals
from skillauditor_signer.proposals.signing import show_report, sign_proposal
from skillauditor_signer.proposals.store import ProposalStore
from skillauditor_signer.registry import Registry, encode_batch_call, split_batches
from skillauditor_signer.transactions.executors import AccountExecutor, SafeBatchExporter

logger = logging.getLogger(__name__)

DEFAULT_VALIDITY_SECONDS = 24 * 3600
# A saved signature is reused only if it leaves this long to be mined.
MIN_REMAINING_VALIDITY_SECONDS = 600
HISTORY_TIMEOUT_SECONDS = 10.0


class _Conflict(NamedTuple):
    """Why a stamp requires `over_revocation`."""

    heading: str
    history: tuple[str, ...]
    has_retained_objection: bool

    def build_error(self, remedy: str) -> SigningError:
        lines = [self.heading, *self.history, f"to stamp it anyway, {remedy}"]
        return SigningError("\n".join(lines))


class Publisher:
    """Proposes and executes stamps and revocations. Failures raise `SkillAuditorError`.

    With `signer.relayer_key`, the auditor signs messages and the relayer sends them. Without it, or
    with `direct`, the auditor signs transactions. With `safe`, the calls are exported instead.
    `history_timeout` bounds each sync of the registry's log, so that a server never hangs in one.
    """

    def __init__(
        self,
        config: Config,
        prompter: Prompter | None = None,
        *,
        direct: bool = False,
        safe: SafeBatchExporter | None = None,
        register_names: bool = True,
        history_timeout: float | None = HISTORY_TIMEOUT_SECONDS,
    ) -> None:
        self._config, self._safe = config, safe
        self._prompter = prompter or NonInteractivePrompter()
        self._uses_relayer = bool(config.signer.relayer_key) and not direct and not safe
        self._names_log = config.names if register_names else None
        self.registry = Registry(config.registry)
        self.proposal_store = ProposalStore(config)
        self._history = RegistryHistory(config, self.registry, self._prompter, history_timeout)
        self._conflict_checker = ConflictChecker(self.registry, self.proposal_store, config.home)

    @property
    def auditor_address(self) -> str:
        """The address of the Safe, or else of `signer.key`."""
        return (self._safe or self._auditor).address

    def propose_stamp(
        self,
        report: Report,
        auditor: str,
        *,
        over_revocation: bool = False,
        validity_seconds: int = DEFAULT_VALIDITY_SECONDS,
    ) -> Proposal:
        """Return an unsigned stamp of `report`. See `propose_stamps`."""
        return self.propose_stamps([report], auditor, over_revocation, validity_seconds)[0]

    def propose_stamps(
        self, reports: Iterable[Report], auditor: str, over_revocation: bool, validity_seconds: int
    ) -> list[Proposal]:
        """Return an unsigned stamp of each report.

        Raises:
            SigningError: The calls would revert, or a stamp requires `over_revocation`.
        """
        drafts = [self.registry.propose_stamp(r, auditor, validity_seconds) for r in reports]
        conflicts, proposals = self._find_conflicts(drafts), []
        for draft in drafts:
            proposal = replace(draft, again=self._conflict_checker.can_be_overwritten(draft))
            if conflict := conflicts.get(draft):
                if not over_revocation:
                    raise conflict.build_error("pass --over-revocation")
                # Only a stamp after the burn supersedes an objection, so an equal one is resent.
                again = proposal.again or conflict.has_retained_objection
                proposal = replace(proposal, overrides=conflict.history, again=again)
                self._prompter.show_message("\n".join((conflict.heading, *conflict.history)))
            proposals.append(proposal)
        for proposal in proposals:
            if self._simulate_proposal(proposal):
                break  # the auditor's standing and a pause affect all stamps alike
        return proposals

    def propose_revocation(
        self,
        skill: bytes,
        reason: RevocationReason,
        auditor: str,
        *,
        again: bool = False,
        validity_seconds: int = DEFAULT_VALIDITY_SECONDS,
    ) -> Proposal:
        """Return an unsigned revocation. `again` repeats one, which voids unsent signed stamps.

        Raises:
            SigningError: The call would revert, or there is no stamp to withdraw.
        """
        show_message, skill_hash = self._prompter.show_message, to_hex(skill)
        if reason == "compromised":
            entry = self.registry.fetch_entry(skill, auditor)
            if (entry.kind, entry.code) == (REVOKED, MALICIOUS):
                show_message(f"{skill_hash} stays malicious: a block cannot be weakened.")
                reason = "malicious"
        proposal = self.registry.propose_revocation(skill, reason, auditor, validity_seconds)
        again = again or self._conflict_checker.can_be_overwritten(proposal)
        proposal = replace(proposal, again=again)
        if not proposal.message.replaces and not again:  # the auditor has no entry
            if reason == "withdrawn":
                raise SigningError(f"{auditor} has not stamped {skill_hash}: nothing to withdraw")
            if not self.registry.call_view("hasStamp", skill):
                show_message(f"No auditor has stamped {skill_hash}. Check that the hash is right.")
        if self._is_applied(proposal):
            show_message("It is revoked already, so nothing is sent; --again would send it.")
        else:
            self._simulate_proposal(proposal)
        return proposal

    def publish_report(self, report: Report, *, over_revocation: bool = False) -> str | None:
        """Stamp `report`, and return the skill's ENS name if names are configured."""
        proposal = self.propose_stamp(report, self.auditor_address, over_revocation=over_revocation)
        self.execute_proposals([proposal])
        return self.fetch_ens_name(report.skill_hash)

    def revoke_skill(self, skill: bytes, reason: RevocationReason) -> None:
        """Propose and execute a revocation of `skill`."""
        self.execute_proposals([self.propose_revocation(skill, reason, self.auditor_address)])

    def execute_proposals(self, proposals: Sequence[Proposal]) -> bool:
        """Publish `proposals`, signed or not. Return False if a Safe has yet to execute them."""
        for proposal in proposals:
            proposal.check_registry(self._config.registry)
        reject_conflicting_proposals(proposals)
        reports = {p: report for p in proposals if (report := p.decode_verified_report())}
        applied = {proposal for proposal in proposals if self._is_applied(proposal)}
        pending = [proposal for proposal in proposals if proposal not in applied]
        direct = [p for p in pending if not (p.signature or self._uses_relayer)]
        relayed = [p for p in pending if p.signature or self._uses_relayer]
        logger.debug("%d applied, %d direct, %d relayed", len(applied), len(direct), len(relayed))
        name_calls = self._encode_name_calls(reports.values())
        self._check_preconditions(direct, relayed, name_calls)

        self._upload_reports(applied)  # in case the report store has lost them
        for proposal in direct:
            if proposal in reports:
                show_report(reports[proposal], self._prompter)
        if direct and self._safe:
            self._export_for_safe(self._safe, direct)
            return False
        self._send_direct(direct)
        for proposal in relayed:
            self._send_relayed(proposal)
        if name_calls:
            # Race: another publisher may have registered a name while the stamps were mined.
            self._relayer.execute_calls(self._encode_name_calls(reports.values()))
        for proposal in proposals:
            # A stamp's file is still needed while its name is deferred.
            if self._names_log == self._config.names or proposal.report is None:
                self.proposal_store.remove_superseded(proposal, self.registry.fetch_entry)
        return True

    def fetch_ens_name(self, skill_hash: str) -> str | None:
        """Return the skill's ENS name, or None if it has none or names are disabled."""
        label = self._registrar and self._registrar.call_view("labelOf", parse_hash(skill_hash))
        return f"{label}.{self._config.parent}" if label else None

    def _check_preconditions(
        self, direct: list[Proposal], relayed: list[Proposal], name_calls: list[ContractCall]
    ) -> None:
        """Raise for whatever would stop a later step, before the operator is asked to sign."""
        for index, proposal in enumerate((*direct, *relayed)):
            self._conflict_checker.reject_unmined_conflicts(proposal, direct=index < len(direct))
        # Race: a skill may have been revoked since its proposal was made.
        if conflicts := list(self._find_conflicts((*direct, *relayed)).values()):
            raise conflicts[0].build_error("propose it again with --over-revocation")
        if relayed:
            self._relayer.check_funds(self.registry)
        if name_calls:
            self._relayer.check_funds(name_calls[0].contract)
        for call in name_calls:
            call.simulate(self._relayer.address)

    def _send_direct(self, proposals: Sequence[Proposal]) -> None:
        for call, batch in self.registry.encode_direct_calls(proposals):
            with self._skip_if_applied(batch), self._auditor.sign_call(call) as broadcast:
                self._upload_reports(batch)
                broadcast()

    def _send_relayed(self, proposal: Proposal) -> None:
        signed = proposal if proposal.signature else self._sign_and_save(proposal)
        call = self.registry.encode_relayed_call(signed)
        with self._skip_if_applied([proposal]), self._relayer.sign_call(call) as broadcast:
            self._upload_reports([signed])
            broadcast()

    def _export_for_safe(self, safe: SafeBatchExporter, proposals: Sequence[Proposal]) -> None:
        calls = [call for call, _ in self.registry.encode_direct_calls(proposals)]
        safe.review_calls(calls)
        question = "Publish the reports now, before the Safe has signed?"
        if any(proposal.report for proposal in proposals) and not self._prompter.confirm(question):
            raise UserDeclinedError("nothing was published or written")
        self._upload_reports(proposals)
        safe.write_batch(calls)

    def _sign_and_save(self, proposal: Proposal) -> Proposal:
        valid_at = self.registry.fetch_current_time() + MIN_REMAINING_VALIDITY_SECONDS
        signed = self.proposal_store.find_signed_equivalent(proposal, valid_at)
        signed = signed or sign_proposal(proposal, self._auditor.signer, self._prompter)
        self.proposal_store.save_proposal(signed)
        return signed

    def _upload_reports(self, proposals: Iterable[Proposal]) -> None:
        for proposal in proposals:
            if proposal.report is not None:
                logger.debug("uploading the report on %s", proposal.message.skill_hash)
                open_report_store(self._config).put(proposal.report.encode())

    @cached_property
    def _auditor(self) -> AccountExecutor:
        return open_account(self._config, self._prompter)

    @cached_property
    def _relayer(self) -> AccountExecutor:
        """The account that pays for relayed calls and for names."""
        if key := self._config.signer.relayer_key:
            signer = open_signer(key)
            return AccountExecutor(
                self._config, signer, self._prompter, requires_confirmation=False
            )
        if self._safe:
            raise ConfigError("a Safe's stamps need signer.relayer_key for names, or --no-name")
        return self._auditor

    @cached_property
    def _registrar(self) -> Contract | None:
        return Contract(self._names_log) if self._names_log else None

    def _is_applied(self, proposal: Proposal) -> bool:
        """Return whether the registry has `proposal`, and nothing pending can overwrite it."""
        message = proposal.message
        return (
            # Race: in the other order, a transaction mined between the two reads escapes both.
            not self._conflict_checker.can_be_overwritten(proposal)
            and self.registry.has_matching_entry(
                message, after_revision=message.replaces if proposal.again else 0
            )
            # A burned auditor's entries are void. The simulation reports the burn.
            and self.registry.call_view("standingOf", parse_address(message.auditor)) != BURNED
        )

    @contextmanager
    def _skip_if_applied(self, proposals: Sequence[Proposal]) -> Iterator[None]:
        # Race: the sender first finishes an earlier transaction, which may hold the same updates.
        try:
            yield
        except StaleStateError:
            if not all(map(self._is_applied, proposals)):
                raise

    def _find_conflicts(self, proposals: Iterable[Proposal]) -> dict[Proposal, _Conflict]:
        """Find the stamps whose `overrides` omits a revocation or a retained objection."""
        skills = {p: parse_hash(p.message.skill_hash) for p in proposals if p.report is not None}
        records_by_skill, conflicts = self._history.read_skill_records([*skills.values()]), {}
        for proposal, skill in skills.items():
            message, records = proposal.message, records_by_skill[skill]
            auditor = parse_address(message.auditor)
            retained = find_superseded_objections(records, auditor)
            objections = [*find_revocations(records, auditor), *retained]
            is_overridden = all(format_record(r) in proposal.overrides for r in objections)
            if not is_overridden and (retained or not self.registry.has_matching_entry(message)):
                is_revoked = any(record.kind == REVOKED for record in objections)
                cause = "was revoked" if is_revoked else "has an objection from a burned auditor"
                heading = f"{message.skill_hash} {cause}:"
                conflicts[proposal] = _Conflict(heading, format_history(records), bool(retained))
        return conflicts

    def _simulate_proposal(self, proposal: Proposal) -> bool:
        """Return whether the direct call would succeed. Raise if not, unless it is unnecessary.

        The direct call has the same authority, pause and revision checks as the relayed one.
        """
        ((call, _),) = self.registry.encode_direct_calls([proposal])
        reason = self.registry.get_revert_reason(call.data, proposal.message.auditor)
        if reason and not self._is_applied(proposal):
            raise SigningError(f"{proposal.message.skill_hash}: {reason}")
        return not reason

    def _encode_name_calls(self, reports: Collection[Report]) -> list[ContractCall]:
        """Return the calls that register the skills of `reports` that have no name yet."""
        if not reports or self._registrar is None:
            return []
        names = {r.skill_hash: encode_onchain_name(r.skill_name).decode() for r in reports}
        requests = [
            (parse_hash(skill_hash), name)
            for skill_hash, name in names.items()
            if not self.fetch_ens_name(skill_hash)
        ]
        return [encode_batch_call(self._registrar, "register", b) for b in split_batches(requests)]
