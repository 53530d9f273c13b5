"""Queues audits of every skill in a directory tree, on behalf of the operator."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Engine

from skillauditor.config import Config
from skillauditor.errors import SkillError
from skillauditor.skill.reader import read_skill
from skillauditor.util.text import escape_unprintable
from skillauditor_intake.api.schemas import MIB, check_skill_size
from skillauditor_intake.db import audits, job_queue
from skillauditor_intake.db.submissions import SubmissionStore
from skillauditor_intake.models import AuthResult
from skillauditor_pipeline.discovery import find_skills
from skillauditor_pipeline.plugins import load_pipelines

_OPERATOR = AuthResult("operator", replay_key=None, has_quota=False)


class QueuedSkill(NamedTuple):
    """A skill that was queued for audit."""

    audit_id: str
    skill_hash: str


def queue_skills(
    config: Config, engine: Engine, directory: str
) -> Iterator[tuple[str, QueuedSkill | SkillError]]:
    """Queue each skill under `directory`, and yield its path with the result or its read error.

    Raise SkillError if `directory` contains no skill.
    """
    if not (paths := find_skills(directory)):
        raise SkillError(f"{escape_unprintable(directory)} holds no SKILL.md, at any depth")
    version = audits.compute_pipeline_version(load_pipelines(config.intake.pipelines))
    store = SubmissionStore(engine, config.intake, version)
    for path in paths:
        try:
            skill = read_skill(path, confine=True)
            check_skill_size(skill, config.intake.max_skill_mib * MIB)
        except SkillError as error:
            yield path, error
        else:
            audit_id = store.create_submission(skill, _OPERATOR, priority=job_queue.BULK_PRIORITY)
            yield path, QueuedSkill(audit_id, skill.identity)
