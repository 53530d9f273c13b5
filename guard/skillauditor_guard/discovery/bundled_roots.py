"""Search roots that only a scan uses: those bundled with a host or named in its settings."""

import os
import re
import sys
from itertools import islice, takewhile

from skillauditor_guard.discovery.plugins import coerce_to_dict, get_list, read_json_object
from skillauditor_guard.discovery.roots import (
    MAX_SEARCH_DEPTH,
    SearchRoot,
    build_roots,
    get_home_path,
    get_openclaw_home,
    get_path_from_environment,
    list_subdirectory_paths,
    read_file_prefix,
)
lazy from skillauditor.skill.frontmatter import (
    MAX_FRONTMATTER_BYTES,
    InvalidYamlError,
    load_mapping,
)

_SKILLWARE_MAX_LEVELS = 6
_JSON5_TOKEN = r"""//[^\n]*|/\*.*?(?:\*/|$)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\w+|[][:]"""


def find_bundled_roots(host: str, project: str) -> list[SearchRoot]:
    """Return the roots in the installation of `host`, and those that its settings add."""
    if host == "gemini":
        core = "node_modules/@google/gemini-cli-core/dist/src/skills/builtin"
        packages = _find_npm_package("gemini", "@google/gemini-cli")
        return build_roots("bundled", packages, ("bundle/builtin", core))
    if host == "openclaw":
        return _get_openclaw_roots()
    return _get_skillware_roots(project) if host == "skillware" else []


def find_site_packages(project: str) -> list[str]:
    """Return the site-packages directories, without running an interpreter.

    The active environment takes precedence, then the project's, then this process's.
    """
    active = (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"))
    for prefix in filter(None, (*active, f"{project}/.venv", f"{project}/venv")):
        libraries = [*list_subdirectory_paths(f"{prefix}/lib"), f"{prefix}/Lib"]
        candidates = [f"{library}/site-packages" for library in libraries]
        if existing := list(filter(os.path.isdir, candidates)):
            return existing
    return [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]


def _find_npm_package(program: str, name: str) -> list[str]:
    """Return the directory of npm package `name` if it provides `program` on PATH."""
    for directory in filter(os.path.isabs, os.get_exec_path()):
        if os.path.isfile(path := os.path.join(directory, program)):
            prefix, separator, _ = os.path.realpath(path).rpartition(f"/node_modules/{name}/")
            return [prefix + separator[:-1]] if separator else []
    return []


def _get_openclaw_roots() -> list[SearchRoot]:
    home = get_openclaw_home()
    config_path = get_path_from_environment("OPENCLAW_CONFIG_PATH", f"{home}/openclaw.json")
    paths = [os.path.expanduser(str(path)) for path in _read_extra_directories(config_path)]
    for directory in list_subdirectory_paths(f"{home}/extensions"):
        declared = get_list(read_json_object(f"{directory}/openclaw.plugin.json"), "skills")
        paths += [os.path.normpath(f"{directory}/{path}") for path in declared]
    packages = _find_npm_package("openclaw", "openclaw")
    roots = build_roots("bundled", packages, ["skills"], MAX_SEARCH_DEPTH)
    return roots + [SearchRoot(path, "external", MAX_SEARCH_DEPTH) for path in paths]


def _read_extra_directories(path: str) -> list[str]:
    """Return `skills.load.extraDirs` from the JSON5 file at `path`.

    If the file is not also valid JSON, the list is extracted from its tokens.
    """
    if settings := read_json_object(path):
        return get_list(settings, "skills", "load", "extraDirs")
    text, directories = read_file_prefix(path).decode(errors="replace"), []
    tokens = [token for token in re.findall(_JSON5_TOKEN, text, re.S) if token[0] != "/"]
    for index, token in enumerate(tokens):
        if token.strip("\"'") == "extraDirs" and tokens[index + 1 : index + 3] == [":", "["]:
            items = takewhile(lambda item: item[0] in "\"'", islice(tokens, index + 3, None))
            directories += [re.sub(r"\\(.)", r"\1", item[1:-1]) for item in items]
    return directories


def _get_skillware_roots(project: str) -> list[SearchRoot]:
    parents = [project]
    while len(parents) < _SKILLWARE_MAX_LEVELS:
        parents.append(os.path.dirname(parents[-1]))
    skill_paths = os.environ.get("SKILLWARE_SKILL_PATH", "").split(os.pathsep)
    sites = [site for site in find_site_packages(project) if os.path.isdir(f"{site}/skillware")]
    tiers = {
        "external": [path.strip() for path in skill_paths if path.strip()],
        "project": [os.path.join(parent, "skills") for parent in parents],
        "bundled": [f"{site}/skills" for site in sites],
    }
    xdg_home = get_path_from_environment("XDG_CONFIG_HOME", get_home_path(".config"))
    config_home = get_path_from_environment("SKILLWARE_CONFIG_DIR", f"{xdg_home}/skillware")
    nearest = islice(filter(os.path.isfile, (f"{base}/.skillware.yaml" for base in parents)), 1)
    config_files = list(filter(os.path.isfile, [f"{config_home}/config.yaml", *nearest]))
    order = ["project", "external", "bundled"] if config_files else list(tiers)
    for settings in map(_read_yaml, config_files):
        paths = coerce_to_dict(settings.get("paths"))
        tiers["external"][:0] = map(str, get_list(paths, "external"))
        if paths.get("project") not in (None, "auto"):
            tiers["project"] = [str(paths["project"])]
        order = [
            tier for tier in get_list(settings, "resolution", "order") if tier in order
        ] + order
    return [
        SearchRoot(os.path.normpath(os.path.join(project, os.path.expanduser(path))), tier, 2)
        for tier in dict.fromkeys(order)
        for path in tiers[tier]
    ]


def _read_yaml(path: str) -> dict[str, object]:
    try:
        with open(path, "rb") as file:
            return load_mapping(file.read(MAX_FRONTMATTER_BYTES + 1))
    except OSError, InvalidYamlError:
        return {}
