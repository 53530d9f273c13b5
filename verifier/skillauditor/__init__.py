"""Check offline that the exact bytes of an agent skill were audited and not revoked."""

from skillauditor.config import Config, load_config
from skillauditor.errors import SkillAuditorError
from skillauditor.policy import Policy
from skillauditor.result import Result, SkillRejected
from skillauditor.skill.identity import Skill
from skillauditor.skill.reader import read_skill
from skillauditor.verifier import Verifier

__all__ = [
    "Config",
    "Policy",
    "Result",
    "Skill",
    "SkillAuditorError",
    "SkillRejected",
    "Verifier",
    "load_config",
    "read_skill",
]
