"""The workflow of `stamp` and `revoke`: which account signs, and how the signature is sent."""

from collections.abc import Iterable, Sequence

from skillauditor.config import Config, is_ledger_key
from skillauditor.errors import ConfigError
from skillauditor.records import RevocationReason
from skillauditor.reports.models import Report
from skillauditor_signer.prompts import Prompter
from skillauditor_signer.proposals.proposal import Proposal, Stamp
from skillauditor_signer.publish import DEFAULT_VALIDITY_SECONDS, Publisher
from skillauditor_signer.transactions.executors import SafeBatchExporter

MIN_VALIDITY_SECONDS = 60
MAX_VALIDITY_SECONDS = 90 * 86400


class SigningWorkflow:
    """An interactive run. Raises `ConfigError` for options that are unsafe or contradictory.

    With `propose_only`, proposals are saved for `auditor` to sign later. See `Publisher` for
    `direct`, `safe` and `register_names`.
    """

    def __init__(
        self,
        config: Config,
        prompter: Prompter,
        *,
        propose_only: bool = False,
        auditor: str | None = None,
        direct: bool = False,
        safe: SafeBatchExporter | None = None,
        register_names: bool = True,
        validity_seconds: int = DEFAULT_VALIDITY_SECONDS,
    ) -> None:
        if auditor and not propose_only:
            raise ConfigError("--auditor requires --propose; otherwise the key is the auditor")
        if not MIN_VALIDITY_SECONDS <= validity_seconds <= MAX_VALIDITY_SECONDS:
            raise ConfigError(f"--valid-for must be from 1m to 90d, not {validity_seconds}s")
        is_implicitly_direct = not (config.signer.relayer_key or direct or propose_only or safe)
        if is_implicitly_direct and is_ledger_key(config.signer.key or ""):
            raise ConfigError(
                "a Ledger shows the fields only of a message that a relayer sends: set "
                "signer.relayer_key, or pass --direct to blind-sign a transaction"
            )
        self._propose_only, self._validity_seconds = propose_only, validity_seconds
        self._publisher = Publisher(
            config,
            prompter,
            direct=direct,
            safe=safe,
            register_names=register_names,
            history_timeout=None,  # the operator sees the progress, and can interrupt
        )
        self._auditor = auditor or self._publisher.auditor_address

    def stamp_reports(self, reports: Iterable[Report], *, over_revocation: bool) -> list[str]:
        """Stamp `reports`, or only propose the stamps. Return the lines of the result."""
        proposals = self._publisher.propose_stamps(
            reports, self._auditor, over_revocation, self._validity_seconds
        )
        return self._submit_proposals(proposals)

    def revoke_skills(
        self, skills: Iterable[bytes], reason: RevocationReason, *, again: bool
    ) -> list[str]:
        """Revoke `skills`, or only propose the revocations. Return the lines of the result."""
        proposals = [
            self._publisher.propose_revocation(
                skill, reason, self._auditor, again=again, validity_seconds=self._validity_seconds
            )
            for skill in skills
        ]
        return self._submit_proposals(proposals)

    def _submit_proposals(self, proposals: Sequence[Proposal]) -> list[str]:
        """Save `proposals` and return their paths, or publish them and return the result."""
        if self._propose_only:
            return list(map(self._publisher.proposal_store.save_proposal, proposals))
        return publish_proposals(self._publisher, proposals)


def publish_proposals(publisher: Publisher, proposals: Sequence[Proposal]) -> list[str]:
    """Execute `proposals`, and return the lines of the result."""
    if not publisher.execute_proposals(proposals):
        return ["once the Safe has executed the batch, run this command again to finish"]
    lines = []
    for proposal in proposals:
        is_stamp = isinstance(proposal.message, Stamp)
        name = is_stamp and publisher.fetch_ens_name(proposal.message.skill_hash)
        line = f"{'stamped' if is_stamp else 'revoked'} {proposal.format_summary()}"
        lines.append(f"{line}, named {name}" if name else line)
    return lines
