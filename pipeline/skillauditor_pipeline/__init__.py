"""Audit pipelines. A plugin needs only what is exported here (docs/pipelines.md)."""

from skillauditor.reports.models import Dimensions, Finding, Stage, Unexamined, Usage
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.interface import Assessment, Pipeline

__all__ = [
    "Assessment",
    "Dimensions",
    "Finding",
    "Pipeline",
    "Skill",
    "Stage",
    "Unexamined",
    "Usage",
]
