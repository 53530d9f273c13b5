"""Decodes the skill in a submission and enforces its size limits."""

from typing import Literal

import msgspec

from skillauditor.errors import SkillError, SkillTooLargeError
from skillauditor.reports.cid import MAX_REPORT_BYTES
from skillauditor.skill.archive import unpack_archive
from skillauditor.skill.identity import Skill
from skillauditor_intake.models import ApiError

MIB = 2**20
_FILE_ENTRY_BYTES = 110


class SubmissionRequest(msgspec.Struct, rename="camel"):
    """The JSON body of a submission."""

    skill_content: str | None = None
    skill_archive: bytes | None = None
    """A zip, in base64."""
    skill_name: str | None = None
    tier: Literal["free", "pro"] = "free"
    proof: msgspec.Raw = msgspec.Raw(b"")
    """Kept as raw JSON, because decoding untrusted JSON can take thirty times the memory."""

    def __post_init__(self) -> None:
        if bool(self.skill_content) == bool(self.skill_archive):
            raise ValueError("send either skillContent, or a zip in base64 as skillArchive")


def decode_skill(submission: SubmissionRequest, max_bytes: int) -> Skill:
    """Return the submitted skill. Raise a 400 or 413 ApiError if it is invalid or too large."""
    try:
        if submission.skill_archive:
            skill = unpack_archive(submission.skill_archive, max_bytes)
        else:
            skill = Skill.from_files({"SKILL.md": (submission.skill_content or "").encode()})
        check_skill_size(skill, max_bytes)
    except SkillError as error:
        raise ApiError(413 if isinstance(error, SkillTooLargeError) else 400, str(error)) from error
    return skill


def check_skill_size(skill: Skill, max_bytes: int) -> None:
    """Raise SkillTooLargeError if `skill` exceeds `max_bytes` or has too many files."""
    if sum(map(len, skill.files.values())) > max_bytes:
        raise SkillTooLargeError(f"a skill may hold at most {max_bytes // MIB} MiB here")
    # A report lists every file, so reject a skill whose report would exceed the size limit.
    listing_bytes = sum(len(msgspec.json.encode(path)) + _FILE_ENTRY_BYTES for path in skill.files)
    if listing_bytes > (max_listing_bytes := MAX_REPORT_BYTES // 2):
        raise SkillTooLargeError(
            f"the list of a skill's files may take at most {max_listing_bytes:,} bytes of a report"
        )
