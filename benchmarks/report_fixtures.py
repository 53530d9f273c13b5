"""Gives a node a report for each stamp of `EmitterChain.generate_stamps`."""

from collections.abc import Iterator

from msgspec.structs import replace

from benchmarks.chain import make_skill_hash
from skillauditor import Skill
from skillauditor.reports.models import FileEntry, Finding, encode_report
from skillauditor_indexer.db import bulk, tables
from skillauditor_indexer.server import database
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit

_SKILL = b"---\nname: tidy-table\ndescription: Aligns the columns of Markdown tables.\n---\n"
_FINDINGS = tuple(
    Finding("low", "scope", "Reads a file that the description does not name.", f"open(part_{n})")
    for n in range(3)
)


def insert_reports(database_url: str, stamps: int) -> None:
    """Insert the reports directly, because no report hashes to a synthetic digest."""
    with database.open_transaction(database.create_database_engine(database_url)) as db:
        db.exec_driver_sql("TRUNCATE reports")
        bulk.copy_rows(db, tables.reports, _generate_rows(stamps))
        db.exec_driver_sql("ANALYZE reports")


def _generate_rows(stamps: int) -> Iterator[tuple[object, ...]]:
    template = run_audit(
        Skill.from_files({"SKILL.md": _SKILL}), {"static": load_pipeline("static")}
    )
    metadata = (template.skill_name, template.skill_version, template.skill_description)
    for n, skill in enumerate(map(make_skill_hash, range(stamps))):
        files = (FileEntry("SKILL.md", skill.hex(), len(_SKILL)),)
        body = encode_report(
            replace(template, skill_hash=f"0x{skill.hex()}", files=files, findings=_FINDINGS)
        )
        digest = bytes(255 - byte for byte in skill)  # as Emitter.sol makes it
        yield digest, n, 1, None, None, body, skill, *metadata, None
