"""Store local approvals of exact bytes, for skills that users write themselves."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from skillauditor.util.text import parse_hash, to_hex
lazy from skillauditor.util.atomic_write import write_file

type AcceptedGrants = tuple[tuple[str, str], ...]
"""Broad grants that the user was shown and agreed to: a field of `Permissions`, and a rule."""


class Approval(NamedTuple):
    """A user's approval of one identity. The field names are the keys of the stored JSON."""

    identity: str
    path: str
    """The skill's location at the time, for display only."""
    loads: bool = True
    """If false, the approval covers only `grants`, and the skill still needs a stamp."""
    grants: AcceptedGrants = ()
    """Listed one by one, because an auditor can attach another manifest to the same bytes."""
    overridden_original: str | None = None
    """The refused skill that these bytes resemble, if the user approved them nonetheless."""
    overridden_nested: tuple[str, ...] = ()
    """The same for the skills that are nested in these bytes."""


class ApprovalStore:
    """A JSON file for each identity, in the user's state directory and never in a project's."""

    def __init__(self, home: str) -> None:
        self._directory = f"{home}/approvals"

    def get_approval(self, identity: str) -> Approval | None:
        """Return the approval of `identity`, or None if its file is missing or malformed."""
        path = self._get_path(identity)
        if os.access(path, os.F_OK) and os.path.isfile(path):  # `access` fails faster
            with suppress(ValueError, LookupError, TypeError), open(path, "rb") as file:
                fields = json.load(file)
                grants = tuple((str(field), str(rule)) for field, rule in fields["grants"])
                return Approval(
                    identity=identity,
                    path=str(fields["path"]),
                    loads=fields["loads"] is True,
                    grants=grants,
                    overridden_original=fields.get("overridden_original"),
                    overridden_nested=tuple(fields.get("overridden_nested", ())),
                )
        return None

    def add_approval(self, approval: Approval) -> None:
        """Write `approval`, replacing an earlier approval of the same identity."""
        write_file(
            self._get_path(approval.identity), json.dumps(approval._asdict()).encode(), 0o600
        )

    def remove_approval(self, identity: str) -> bool:
        """Delete the approval of `identity`, and return whether there was one."""
        if exists := os.path.isfile(path := self._get_path(identity)):
            os.unlink(path)
        return exists

    def list_approvals(self) -> list[Approval]:
        """List the approvals, oldest first."""
        names = os.listdir(self._directory) if os.path.isdir(self._directory) else ()
        approvals = filter(None, (self.get_approval(name) for name in names if len(name) == 66))
        return sorted(
            approvals, key=lambda approval: os.path.getmtime(self._get_path(approval.identity))
        )

    def _get_path(self, identity: str) -> str:
        return f"{self._directory}/{to_hex(parse_hash(identity))}"
