"""The interface through which a verifier reads the registry and the names."""

from typing import Protocol

from skillauditor.mirror.lookup import SkillRecords


class RecordSource(Protocol):
    """A source of records. Its methods raise `SkillAuditorError` if it cannot be read."""

    def fetch_skill_records(self, skill: bytes) -> SkillRecords:
        """Return the records for the skill hash `skill`, and the records about auditors."""

    def resolve_name(self, name: str) -> bytes | None:
        """Return the skill hash that the ENS name `name` points to, if there is one."""

    def find_by_skill_name(self, skill_name: bytes) -> list[bytes]:
        """Return the hashes of the skills registered with `skill_name`, newest first."""
