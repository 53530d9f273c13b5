"""Proposals on disk."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from glob import escape, glob

from skillauditor.config import Config
from skillauditor.records import Record
from skillauditor.util.atomic_write import write_file
from skillauditor_signer.errors import SigningError
from skillauditor_signer.proposals.proposal import MAX_PROPOSAL_BYTES, Proposal, decode_proposal

logger = logging.getLogger(__name__)


def read_proposal(path: str) -> Proposal:
    """Read the proposal at `path`. Raise `SigningError` if it is invalid."""
    with open(path, "rb") as file:
        try:
            return decode_proposal(file.read(MAX_PROPOSAL_BYTES + 1))
        except SigningError as error:
            raise SigningError(f"{path}: {error}") from error


def write_proposal(path: str, proposal: Proposal) -> None:
    """Write `proposal` with mode 0600, because anyone who reads a signed proposal can relay it."""
    logger.debug("writing %s", path)
    write_file(path, proposal.encode(), 0o600)


class ProposalStore:
    """This machine's proposals for one registry."""

    def __init__(self, config: Config) -> None:
        self.directory = os.path.join(config.state_directory, "proposals")

    def list_paths(self, skill_hash: str = "") -> list[str]:
        """Return the paths of all proposals, or of those whose name matches `skill_hash`."""
        return sorted(
            glob(os.path.join(escape(self.directory), f"{skill_hash[2:10].lower()}*.json"))
        )

    def save_proposal(self, proposal: Proposal) -> str:
        """Write `proposal` to the store, and return its path."""
        name = f"{proposal.message.skill_hash[2:10].lower()}-{proposal.id}.json"
        write_proposal(path := os.path.join(self.directory, name), proposal)
        return path

    def find_signed_equivalent(self, proposal: Proposal, valid_at: int) -> Proposal | None:
        """Return an interrupted run's signed copy, if it is still valid at the time `valid_at`."""
        for saved in self.find_same_entry_proposals(proposal).values():
            is_valid = saved.signature and saved.message.deadline > valid_at
            if is_valid and saved.is_equivalent_to(proposal):
                return saved
        return None

    def remove_superseded(
        self, applied: Proposal, fetch_entry: Callable[[bytes, str], Record]
    ) -> None:
        """Remove `applied` and the proposals that the onchain entry supersedes.

        Other proposals are kept, because each file may be the only copy of a signature.
        `fetch_entry` takes a skill hash and an auditor address.
        """
        for path, saved in self.find_same_entry_proposals(applied).items():
            if saved.message == applied.message or saved.entry_update.is_superseded_by(
                fetch_entry(*applied.entry_update.entry_key)
            ):
                logger.debug("removing %s", path)
                os.unlink(path)

    def find_same_entry_proposals(self, proposal: Proposal) -> dict[str, Proposal]:
        """Return the readable proposals of the same skill and auditor, by path."""
        matches = {}
        for path in self.list_paths(proposal.message.skill_hash):
            with suppress(SigningError):
                saved = read_proposal(path)
                if saved.entry_update.entry_key == proposal.entry_update.entry_key:
                    matches[path] = saved
        return matches
