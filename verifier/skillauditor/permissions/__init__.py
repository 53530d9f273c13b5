"""Parses and evaluates a skill's permissions, in any manifest format (docs/permissions.md).

This package performs no I/O, and imports YAML only for a manifest that needs it.
"""

from skillauditor.permissions.hosts import is_host_allowed
from skillauditor.permissions.manifests import has_manifest, parse_manifest, read_skill_permissions
from skillauditor.permissions.model import (
    ANY,
    ManifestError,
    Permissions,
    PermissionSource,
    intersect_permissions,
)
from skillauditor.permissions.paths import expand_path_rule, is_glob, is_path_covered
from skillauditor.permissions.sensitive_paths import (
    FORBIDDEN_PROGRAMS,
    SENSITIVE_CLASSES,
    Access,
    classify_path,
)
from skillauditor.permissions.suggestions import PermissionKind, suggest_manifest_entry

__all__ = [
    "ANY",
    "FORBIDDEN_PROGRAMS",
    "SENSITIVE_CLASSES",
    "Access",
    "ManifestError",
    "PermissionKind",
    "PermissionSource",
    "Permissions",
    "classify_path",
    "expand_path_rule",
    "has_manifest",
    "intersect_permissions",
    "is_glob",
    "is_host_allowed",
    "is_path_covered",
    "parse_manifest",
    "read_skill_permissions",
    "suggest_manifest_entry",
]
