"""Drafts and validates permission manifests.

A draft needs human review, because it also grants whatever a malicious skill uses.
"""

from skillauditor_pipeline.manifest.inference import infer_requirements
from skillauditor_pipeline.manifest.render import render_isnad_manifest, render_skilljail_manifest
from skillauditor_pipeline.manifest.requirement import Requirement

__all__ = [
    "Requirement",
    "infer_requirements",
    "render_isnad_manifest",
    "render_skilljail_manifest",
]
