"""Finds a skill's declared requirements that this machine lacks, without running any code."""

import os
import re
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

lazy from packaging.requirements import Requirement

from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.discovery.bundled_roots import find_site_packages
from skillauditor_guard.discovery.plugins import coerce_to_dict, get_list
lazy from skillauditor.skill.frontmatter import parse_metadata

MAX_DECLARED_REQUIREMENTS = 100
_REQUIRES = re.compile(rb"""(?:^|[{,])[ \t]*["']?require(?:s|ments)["']?[ \t]*:""", re.M)
_OPENCLAW_KEYS = ("openclaw", "clawdbot", "clawdis")


class MissingRequirements(NamedTuple):
    """The names of the missing variables, programs and packages, escaped for display."""

    variables: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()


NO_MISSING_REQUIREMENTS = MissingRequirements()


class RequirementChecker:
    """Checks requirements against the environment, PATH and the project's site-packages."""

    def __init__(self, project: str) -> None:
        self._project = project

    def find_missing_requirements(self, skill: Skill) -> MissingRequirements:
        """Return the requirements of `skill` that are not met."""
        if not (declarations := _parse_declarations(skill)):
            return NO_MISSING_REQUIREMENTS
        variables, requirements = [], []
        for fields in declarations:
            variables += _list_required_variables(fields.get("env_vars"))
            requirements += [
                requirement
                for requirement in _list_strings(fields.get("requirements"))
                if not self._is_satisfied(requirement)
            ]
            metadata = coerce_to_dict(fields.get("metadata"))
            for section in (metadata, *map(metadata.get, _OPENCLAW_KEYS)):
                requires = coerce_to_dict(coerce_to_dict(section).get("requires"))
                variables += _list_strings(requires.get("env"))
                requirements += [
                    name for name in _list_strings(requires.get("bins")) if not _is_on_path(name)
                ]
                if (alternatives := _list_strings(requires.get("anyBins"))) and not any(
                    map(_is_on_path, alternatives)
                ):
                    requirements.append(" or ".join(alternatives))
        unset = [name for name in variables if not os.environ.get(escape_unprintable(name))]
        return MissingRequirements(_format_names(unset), _format_names(requirements))

    def _is_satisfied(self, declared: str) -> bool:
        try:
            requirement = Requirement(declared[:300])
            if requirement.marker and not requirement.marker.evaluate():
                return True
            version = self._versions.get(_normalize_package_name(requirement.name))
            if version is None:
                return requirement.name in sys.stdlib_module_names
            return requirement.specifier.contains(version, prereleases=True)
        except ValueError, KeyError, RecursionError:  # an invalid requirement cannot be met
            return False

    @cached_property
    def _versions(self) -> dict[str, str]:
        versions: dict[str, str] = {}
        for site in find_site_packages(self._project):
            for entry in os.listdir(site) if os.access(site, os.R_OK) else ():
                stem, suffix = os.path.splitext(entry)
                if suffix in (".dist-info", ".egg-info"):
                    name, version, *_ = *stem.split("-"), "0"
                    versions.setdefault(_normalize_package_name(name), version)
        return versions


def _parse_declarations(skill: Skill) -> list[Mapping[str, Any]]:
    """Parse the Skillware manifest, and the frontmatter only if needed, since YAML is slow."""
    main = skill.main
    content = skill.files[main]
    head = content[: content.find(b"\n---", 4) + 1] if main != "manifest.yaml" else b""
    has_declarations = b"env_vars" in head or (b"require" in head and _REQUIRES.search(head))
    if not has_declarations and "manifest.yaml" not in skill.files:
        return []

    parts = [skill] if has_declarations else []
    if "manifest.yaml" in skill.files:
        parts.append(
            Skill.from_files({"manifest.yaml": skill.files["manifest.yaml"], "skill.py": b""})
        )
    return [parse_metadata(part).fields for part in parts]


def _list_required_variables(declared: object) -> list[str]:
    if not isinstance(declared, dict):
        return _list_strings(declared)
    optional = ("false", "no", "off")
    return _list_strings(
        [
            name
            for name, options in declared.items()
            if str(coerce_to_dict(options).get("required")).lower() not in optional
        ]
    )


def _list_strings(value: object) -> list[str]:
    return [
        item.strip()
        for item in get_list(value)[:MAX_DECLARED_REQUIREMENTS]
        if isinstance(item, str)
    ]


def _is_on_path(program: str) -> bool:
    """Search PATH without `shutil.which`, whose module imports three compression libraries."""
    paths = (os.path.join(directory, program) for directory in os.get_exec_path())
    return program.isprintable() and any(
        os.access(path, os.X_OK) and os.path.isfile(path) for path in paths
    )


def _normalize_package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _format_names(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(escape_unprintable(name, 80) for name in names))
