"""Finds saved proposals and unmined transactions that could overwrite a newer proposal."""

from functools import cached_property

from skillauditor.records import STAMPED, Record
from skillauditor.util.text import parse_address, to_hex
from skillauditor_signer.errors import SigningError
from skillauditor_signer.precedence import EntryUpdate, decode_entry_updates
from skillauditor_signer.proposals.proposal import Proposal
from skillauditor_signer.proposals.store import ProposalStore
from skillauditor_signer.registry import Registry
from skillauditor_signer.transactions.journal import Journal


class ConflictChecker:
    """Compares a proposal with this machine's proposal store and transaction journal."""

    def __init__(self, registry: Registry, proposal_store: ProposalStore, home: str) -> None:
        self._registry, self._proposal_store, self._home = registry, proposal_store, home

    def can_be_overwritten(self, proposal: Proposal) -> bool:
        """Return whether a less restrictive update by the same auditor could still be mined."""
        update = proposal.entry_update
        # An unsigned proposal counts, because a copy of it may be signed.
        saved = self._proposal_store.find_same_entry_proposals(proposal).values()
        pending_updates = [other.entry_update for other in saved]
        pending_updates += [pending for pending, _ in self._find_unmined(update)]
        return any(
            pending.can_weaken(update) and not pending.is_superseded_by(self._fetch_entry(update))
            for pending in pending_updates
        )

    def reject_unmined_conflicts(self, proposal: Proposal, *, direct: bool) -> None:
        """Raise `SigningError` if an unmined transaction must be resolved before `proposal`.

        A sender resolves only its own account's transaction, and `proposal` may use another.
        """
        update = proposal.entry_update
        for pending, data in self._find_unmined(update):
            if pending.replaces is None:
                is_relayed_stamp = not direct and update.kind == STAMPED
                if is_relayed_stamp and (update.is_approval or pending.can_weaken(update)):
                    raise SigningError(
                        f"a direct revocation of {to_hex(update.skill)} is not mined yet, and "
                        "could be mined after this stamp; stamp with --direct, which resolves it"
                    )
            elif update.is_approval and not pending.is_approval:
                entry = self._fetch_entry(update)
                if pending.is_more_restrictive_than(entry) and not self._is_void(
                    pending, data, entry
                ):
                    raise SigningError(
                        f"a revocation or a more restrictive stamp of {to_hex(update.skill)} is "
                        "not mined yet; run its command again first"
                    )

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._registry.chain, self._home)

    def _fetch_entry(self, update: EntryUpdate) -> Record:
        return self._registry.fetch_entry(update.skill, update.auditor)

    def _is_void(self, update: EntryUpdate, data: bytes, entry: Record) -> bool:
        # A block that a stamp has superseded voids earlier blocks. Only a simulation shows that.
        return update.is_superseded_by(entry) or (
            update.has_stale_revision(entry)
            and bool(self._registry.get_revert_reason(data, update.auditor))
        )

    def _find_unmined(self, update: EntryUpdate) -> list[tuple[EntryUpdate, bytes]]:
        """Return the unmined updates to the same entry of this registry, with their calldata."""
        return [
            (pending, transaction.data)
            for sender, transaction in self._journal.find_unmined_for_skill(update.skill)
            if transaction.to == parse_address(self._registry.address)
            for pending in decode_entry_updates(transaction.data, sender)
            if pending.entry_key == update.entry_key
        ]
