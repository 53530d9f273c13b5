"""Parses Isnad's `permissions.json`. Its `provenance` is unauthenticated, so it is ignored."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from skillauditor.permissions import validators
from skillauditor.permissions.hosts import normalize_host_rule
from skillauditor.permissions.model import ANY, ManifestError, Permissions, sort_unique
from skillauditor.permissions.paths import normalize_path_rule
from skillauditor.permissions.sensitive_paths import classify_path
from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable

_SECTIONS = ("filesystem", "network", "environment_variables", "capabilities")


def parse_permissions(data: bytes) -> Permissions:
    """Parse an Isnad manifest. Raises `ManifestError` if it is invalid.

    The format cannot name programs, so it allows all of them. A path inside a sensitive class
    implicitly declares that class.
    """
    sections = validators.require_mapping(
        load_document(data)["permissions"], "permissions", *_SECTIONS
    )
    fs = validators.require_mapping(
        sections.get("filesystem"), "filesystem", "read", "write", "restricted"
    )
    net = validators.require_mapping(sections.get("network"), "network", "allowlist")
    env = validators.require_mapping(
        sections.get(_SECTIONS[2]), _SECTIONS[2], "required", "optional"
    )
    validators.parse_entries(sections.get("capabilities"), "capabilities", str)
    reads, writes, denied = (
        validators.parse_entries(fs.get(key), f"filesystem.{key}", normalize_path_rule)
        for key in ("read", "write", "restricted")
    )
    required, optional = (
        validators.parse_entries(
            env.get(key), f"{_SECTIONS[2]}.{key}", validators.validate_variable_name
        )
        for key in ("required", "optional")
    )
    classes = [classify_path(rule, "read") for rule in reads]
    classes += [classify_path(rule, "write") for rule in writes]
    return Permissions(
        read=reads,
        write=writes,
        denied=denied,
        hosts=validators.parse_entries(
            net.get("allowlist"), "network.allowlist", normalize_host_rule
        ),
        programs=(ANY,),
        shell=True,
        env=sort_unique(required + optional),
        required_env=required,
        declared=sort_unique(name for names in classes for name in names),
        source="isnad",
    )


def load_document(data: bytes) -> dict[str, Any]:
    """Decode the JSON and validate its top-level fields. Raises `ManifestError` if invalid."""
    try:
        document = json.loads(
            validators.decode_manifest(data), object_pairs_hook=validators.require_unique_keys
        )
    except (ValueError, RecursionError) as error:
        raise ManifestError(f"it is not valid JSON: {escape_unprintable(str(error))}") from error
    allowed_keys = (
        "$schema",
        "schema_version",
        "skill_id",
        "content_hash",
        "permissions",
        "provenance",
    )
    fields = validators.require_mapping(document, "the manifest", *allowed_keys)
    version = fields.get("schema_version")
    if not isinstance(version, str) or version.partition(".")[0] != "1":
        raise ManifestError('schema_version must be "1.0.0", or another 1.x')
    if not isinstance(fields.get("skill_id"), str) or "permissions" not in fields:
        raise ManifestError("it needs a skill_id and permissions")
    for key, value in validators.require_mapping(
        fields.get("content_hash"), "content_hash"
    ).items():
        if not isinstance(value, str) or not re.fullmatch(r"sha256:[0-9a-fA-F]{64}", value):
            raise ManifestError(
                f"content_hash.{escape_unprintable(key, 60)} must be sha256: and 64 hex digits"
            )
    return fields


def find_content_hash_errors(data: bytes, skill: Skill) -> Iterator[str]:
    """Yield the errors in `content_hash`, whose keys are `skill_md` or paths in `skill`."""
    hashes = load_document(data).get("content_hash") or {}
    if "skill_md" not in hashes:
        yield f"content_hash.skill_md is missing; it is sha256:{skill.digests[skill.main]}"
    for key, value in hashes.items():
        path = skill.main if key == "skill_md" else key
        key_path = f"content_hash.{escape_unprintable(key, 60)}"
        if path not in skill.files:
            yield f"{key_path} names no file of the skill"
            continue
        # Git may have changed the line endings on checkout.
        lf_digest = sha256(skill.files[path].replace(b"\r\n", b"\n")).hexdigest()
        if value[7:].lower() not in (skill.digests[path], lf_digest):
            yield (
                f"{key_path} does not match {escape_unprintable(path)}, "
                f"which is sha256:{skill.digests[path]}"
            )
