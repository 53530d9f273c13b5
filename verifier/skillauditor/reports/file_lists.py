"""The file list of a report, in the form that the mirror caches. It imports no report model."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

_MALFORMED_BODY_ERRORS = (ValueError, TypeError, AttributeError, LookupError, RecursionError)


class AuditedFileList(NamedTuple):
    """An audited skill's files according to a report. It is untrusted until it is hashed."""

    identity: str
    digests: Mapping[str, str]
    frontmatter_by_path: Mapping[str, str]
    """Each SKILL.md's frontmatter as written."""
    sources: Sequence[Mapping[str, str]] = ()
    """The `source` of each report that a trusted auditor stamped. The caller authenticates it."""


class FileListRow(NamedTuple):
    """One row of the file list cache."""

    report_digest: bytes
    skill: str
    name: str
    main_digest: str
    """The digest of SKILL.md."""
    body: str
    """JSON: the digests, the frontmatter and, if the report has a source, the report's text."""

    def parse_file_list(self) -> AuditedFileList | None:
        """Return the file list, or None if `body` is malformed."""
        with suppress(*_MALFORMED_BODY_ERRORS):
            digests, frontmatter, *_ = json.loads(self.body)
            # Raises unless every value is a valid string.
            "".join([self.skill, *digests, *digests.values(), *frontmatter.values()]).encode()
            return AuditedFileList(self.skill, digests, frontmatter)
        return None

    def get_source(self) -> dict[str, str] | None:
        """Return the report's `source`, if the cached report hashes to `report_digest`.

        An imported row is unauthenticated, and the skill's identity does not cover a source.
        """
        with suppress(*_MALFORMED_BODY_ERRORS):
            data = json.loads(self.body)[2].encode(errors="surrogateescape")
            if sha256(data).digest() == self.report_digest:
                source = json.loads(data)["source"]
                return {key: value for key, value in source.items() if isinstance(value, str)}
        return None
