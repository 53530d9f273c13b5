"""Paid audits that await an auditor's signature. This module neither signs nor sends."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

from eth_utils.address import to_checksum_address
from msgspec.structs import replace
from sqlalchemy import Engine, update

from skillauditor.config import Config
from skillauditor.errors import ConfigError
from skillauditor.records import STAMPED
from skillauditor.reports import models as reports
from skillauditor.reports.models import Report
from skillauditor.util.text import parse_hash
from skillauditor_indexer.server.database import open_transaction
from skillauditor_intake.db.submissions import SELECT_WITH_AUDIT, SubmissionRow, get_submission
from skillauditor_intake.db.tables import audits, submissions
from skillauditor_intake.models import ApiError
from skillauditor_signer.errors import SigningError
from skillauditor_signer.proposals.override import apply_review
from skillauditor_signer.proposals.proposal import Proposal, decode_proposal
from skillauditor_signer.publish import Publisher

ApprovalState = Literal["pending", "approved", "stamped", "declined"]


class ApprovalQueue:
    """Turns paid audits into proposals and records their signatures."""

    def __init__(self, engine: Engine, config: Config) -> None:
        self._engine = engine
        self._config = config

    @cached_property
    def _publisher(self) -> Publisher:
        """The publisher, created lazily so that free audits need no chain."""
        return Publisher(self._config)

    def list_open_approvals(self) -> list[tuple[SubmissionRow, ApprovalState]]:
        """Return the paid, completed audits that have no stamp, oldest first."""
        filters = submissions.c.approval == "pending", audits.c.status == "completed"
        with open_transaction(self._engine) as connection:
            rows = connection.execute(
                SELECT_WITH_AUDIT.where(*filters).order_by(submissions.c.created)
            ).all()
        return [(row, state) for row in rows if (state := self.fetch_state(row)) != "stamped"]

    def fetch_state(self, row: SubmissionRow) -> ApprovalState:
        """Return the approval state of `row`, read from the chain because anyone may relay."""
        if row.approval != "pending" or row.proposal is None:
            stored_state: ApprovalState = row.approval
            return stored_state
        proposal, registry = decode_proposal(row.proposal), self._publisher.registry
        message = proposal.message
        entry = registry.fetch_entry(parse_hash(message.skill_hash), message.auditor)
        if entry.kind == STAMPED and (
            entry.revision > message.replaces or registry.has_matching_entry(message)
        ):
            self._update_submission(row, approval="stamped")
            return "stamped"
        is_usable = (
            entry.revision == message.replaces and message.deadline >= registry.fetch_current_time()
        )
        return "approved" if proposal.signature and is_usable else "pending"

    def create_proposal(
        self,
        approval_id: str,
        review: Callable[[Report], Report] = lambda report: report,
        *,
        over_revocation: bool = False,
    ) -> Proposal:
        """Store and return a proposal at the entry's current revision.

        Raise ApiError unless the audit is pending, and ConfigError if `intake.auditor` is unset.
        Only the CLI passes `review` or `over_revocation`.
        """
        row = self.get_pending_submission(approval_id)
        if self._config.intake.auditor is None:
            raise ConfigError("set intake.auditor to the address that will sign")
        auditor = to_checksum_address(self._config.intake.auditor)
        report = review(reports.decode_report(row.report))
        proposal = self._publisher.propose_stamp(report, auditor, over_revocation=over_revocation)
        self._update_submission(row, proposal=proposal.encode())
        return proposal

    def approve_proposal(
        self, approval_id: str, signature: bytes, auditor_proposal: Proposal | None
    ) -> None:
        """Store `signature` for `auditor_proposal`, or by default for the latest proposal.

        Raise ApiError if the proposal is for another report or the contract would reject it.
        """
        row = self.get_pending_submission(approval_id)
        if auditor_proposal is None and row.proposal is None:
            raise ApiError(409, "nothing has been proposed for this audit yet")
        proposal = (auditor_proposal or decode_proposal(row.proposal)).attach_signature(signature)
        registry = self._publisher.registry
        try:
            proposal.check_registry(self._config.registry)
            report = proposal.decode_verified_report()
            unreviewed = report and replace(apply_review(report, None, None, None), review=None)
            if not unreviewed or replace(unreviewed, permissions=None) != reports.decode_report(
                row.report
            ):
                raise SigningError("the proposal is not a stamp of this audit's report")
            # The contract validates the auditor, deadline, revision and ERC-1271 signature.
            registry.encode_relayed_call(proposal).simulate(registry.address)
        except (SigningError, ConfigError) as error:
            raise ApiError(403, str(error)) from error
        self._update_submission(row, proposal=proposal.encode())

    def decline_submission(self, approval_id: str) -> None:
        """Mark a pending approval as declined, or raise ApiError."""
        self._update_submission(self.get_pending_submission(approval_id), approval="declined")

    def get_pending_submission(self, approval_id: str) -> SubmissionRow:
        """Return the submission. Raise ApiError unless it awaits a signature."""
        row = get_submission(self._engine, approval_id)
        if row.payment != "paid":
            raise ApiError(409, "only a Pro audit that was paid for becomes a proposal")
        if row.status != "completed":
            raise ApiError(409, "the audit has not finished")
        if (state := self.fetch_state(row)) != "pending":
            raise ApiError(409, f"it is {state} already")
        return row

    def _update_submission(self, row: SubmissionRow, **values: object) -> None:
        """Compare and swap on `proposal`, so that a new proposal cannot erase a signature."""
        statement = update(submissions).filter_by(id=row.id, proposal=row.proposal)
        with open_transaction(self._engine) as connection:
            if not connection.execute(statement.values(values)).rowcount:
                raise ApiError(409, "the proposal changed meanwhile; try again")
