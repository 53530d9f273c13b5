"""Finds the skill directories of the hosts' plugins and extensions."""

import json
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from skillauditor_guard.discovery.roots import (
    MAX_SEARCH_DEPTH,
    NO_EXTRA_DIRECTORIES,
    ExtraDirectories,
    SearchRoot,
    get_claude_home,
    get_codex_home,
    get_copilot_home,
    get_gemini_home,
    get_home_path,
    get_path_from_environment,
    list_subdirectories,
    list_subdirectory_paths,
)

PluginNameFilter = Callable[[str], bool]

_MANIFEST_DIRECTORIES = (".codex-plugin", ".claude-plugin", ".cursor-plugin", ".")
_MIGRATED_COMMANDS = ".codex-plugin/migrated-command-skills"  # Codex converts commands to these


class Plugin(NamedTuple):
    """An installed plugin, with the manifests that may declare more component directories."""

    directory: str
    name: str
    manifests: list[dict[str, Any]]


def find_plugin_roots(
    host: str,
    name_filter: PluginNameFilter = bool,
    extra_directories: ExtraDirectories = NO_EXTRA_DIRECTORIES,
) -> Iterator[SearchRoot]:
    """Yield the roots of the plugins whose name passes `name_filter`, even disabled ones."""
    if host == "claude":
        for plugin in find_claude_plugins(name_filter, extra_directories):
            yield from _iter_claude_roots(plugin)
    elif host == "gemini":
        base = os.path.join(get_gemini_home(), ".gemini/extensions")
        for directory in list_subdirectory_paths(base):
            install = read_json_object(f"{directory}/.gemini-extension-install.json")
            source = install.get("source") if install.get("type") == "link" else directory
            yield SearchRoot(f"{source}/skills", "external")
    elif host in ("codex", "cursor"):
        base = get_codex_home() if host == "codex" else get_home_path(".cursor")
        for _, name, directory in _iter_cached_plugins(f"{base}/plugins/cache"):
            paths = [f"{directory}/{location}/plugin.json" for location in _MANIFEST_DIRECTORIES]
            manifests = list(map(read_json_object, paths))
            names = [str(fields["name"]) for fields in manifests if "name" in fields] + [name]
            if any(map(name_filter, names)):
                plugin = Plugin(directory, names[0], [*manifests, {"skills": _MIGRATED_COMMANDS}])
                yield from _iter_skill_roots(plugin, MAX_SEARCH_DEPTH)
    elif host == "copilot":
        for marketplace in list_subdirectory_paths(f"{get_copilot_home()}/installed-plugins"):
            for directory in list_subdirectory_paths(marketplace):
                manifest = read_json_object(f"{directory}/plugin.json")
                yield from _iter_skill_roots(Plugin(directory, "", [manifest]), 1)


def find_embedded_plugin_roots(roots: list[SearchRoot]) -> Iterator[SearchRoot]:
    """Yield the roots of the Claude Code plugins that are stored in a skills directory."""
    for root in roots:
        for name in list_subdirectories(root.path):
            if fields := _read_claude_manifest(f"{root.path}/{name}"):
                plugin = Plugin(f"{root.path}/{name}", str(fields.get("name", name)), [fields])
                yield from (inner._replace(tier=root.tier) for inner in _iter_claude_roots(plugin))


def read_json_object(path: str) -> dict[str, Any]:
    """Return the JSON object in the file at `path`, or an empty dict if there is none."""
    if not os.path.isfile(path):
        return {}
    try:
        with open(path, "rb") as file:
            return coerce_to_dict(json.loads(file.read()))
    except OSError, ValueError, RecursionError:
        return {}


def coerce_to_dict(value: object) -> dict[str, Any]:
    """Return `value` if it is a dict, and otherwise an empty dict."""
    return value if isinstance(value, dict) else {}


def get_list(value: object, *keys: str) -> list[Any]:
    """Return the list at the nested `keys` of `value`, wrapping a single truthy item."""
    for key in keys:
        value = coerce_to_dict(value).get(key)
    return value if isinstance(value, list) else [value] if value else []


def find_claude_plugins(
    name_filter: PluginNameFilter, extra_directories: ExtraDirectories
) -> Iterator[Plugin]:
    """Yield the Claude Code plugins whose name passes `name_filter`."""
    base = get_path_from_environment("CLAUDE_CODE_PLUGIN_CACHE_DIR", f"{get_claude_home()}/plugins")
    for store in (base, *_get_path_list("CLAUDE_CODE_PLUGIN_SEED_DIR")):
        yield from _iter_stored_plugins(store, name_filter)
    for path in (*extra_directories.plugin_directories, *_get_path_list("CLAUDE_CODE_PLUGIN_DIRS")):
        # `path` may be a plugin or a directory of plugins.
        for directory in (path, *filter(_read_claude_manifest, list_subdirectory_paths(path))):
            fields = _read_claude_manifest(directory)
            if name_filter(name := str(fields.get("name", os.path.basename(directory)))):
                yield Plugin(directory, name, [fields])


def get_component_paths(plugin: Plugin, kind: str) -> list[str]:
    """Return the default directory for components of `kind`, and those that manifests declare."""
    declared = [path for fields in plugin.manifests for path in get_list(fields, kind)]
    paths = [kind, *(path for path in declared if isinstance(path, str))]
    return [os.path.normpath(os.path.join(plugin.directory, path)) for path in paths]


def _get_path_list(variable: str) -> list[str]:
    paths = filter(None, map(str.strip, os.environ.get(variable, "").split(os.pathsep)))
    return [os.path.abspath(os.path.expanduser(path)) for path in paths]


def _read_claude_manifest(directory: str) -> dict[str, Any]:
    return read_json_object(f"{directory}/.claude-plugin/plugin.json")


def _iter_stored_plugins(base: str, name_filter: PluginNameFilter) -> Iterator[Plugin]:
    installs_by_key = coerce_to_dict(
        read_json_object(f"{base}/installed_plugins.json").get("plugins")
    )
    installed = [
        (key.partition("@")[2], key.partition("@")[0], path)
        for key in installs_by_key
        for install in map(coerce_to_dict, get_list(installs_by_key, key))
        if isinstance(path := install.get("installPath"), str) and os.path.isdir(path)
    ]
    # The cache keeps old versions, which the host no longer loads.
    keys = {(marketplace, name) for marketplace, name, _ in installed}
    installed += [row for row in _iter_cached_plugins(f"{base}/cache") if row[:2] not in keys]
    catalogs: dict[str, dict[str, Any]] = {}
    for marketplace, directory, catalog in _iter_local_marketplaces(base):
        catalogs[marketplace] = catalog
        plugin_root = str(coerce_to_dict(catalog.get("metadata")).get("pluginRoot", "."))
        installed += [
            (marketplace, str(entry.get("name")), os.path.normpath(path))
            for entry in map(coerce_to_dict, get_list(catalog, "plugins"))
            if isinstance(source := entry.get("source"), str)
            for path in (os.path.join(directory, start, source) for start in (".", plugin_root))
        ]
    for marketplace, name, directory in dict.fromkeys(installed):
        fields = _read_claude_manifest(directory)
        if name_filter(name) or name_filter(str(fields.get("name", ""))):
            if marketplace not in catalogs:
                file = f"{base}/marketplaces/{marketplace}/.claude-plugin/marketplace.json"
                catalogs[marketplace] = read_json_object(file)
            entries = get_list(catalogs[marketplace], "plugins")
            entries = [entry for entry in entries if coerce_to_dict(entry).get("name") == name]
            yield Plugin(directory, str(fields.get("name", name)), [fields, *entries])


def _iter_local_marketplaces(base: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each local marketplace's name, directory and catalog. Its plugins are not cached."""
    for name, marketplace in read_json_object(f"{base}/known_marketplaces.json").items():
        source = coerce_to_dict(coerce_to_dict(marketplace).get("source"))
        path = os.path.expanduser(str(source.get("path")))
        if source.get("source") == "directory":
            yield name, path, read_json_object(f"{path}/.claude-plugin/marketplace.json")
        elif source.get("source") == "file":
            directory = os.path.dirname(path).removesuffix("/.claude-plugin")
            yield name, directory, read_json_object(path)


def _iter_cached_plugins(cache: str) -> Iterator[tuple[str, str, str]]:
    """Yield the marketplace, name and directory of each cached plugin version."""
    for marketplace in list_subdirectories(cache):
        for name in list_subdirectories(f"{cache}/{marketplace}"):
            for directory in list_subdirectory_paths(f"{cache}/{marketplace}/{name}"):
                yield marketplace, name, directory


def _iter_skill_roots(plugin: Plugin, depth: int) -> Iterator[SearchRoot]:
    yield SearchRoot(plugin.directory, "external", max_depth=0, prefix=plugin.name)
    for path in get_component_paths(plugin, "skills"):
        yield SearchRoot(path, "external", max_depth=depth, prefix=plugin.name)


def _iter_claude_roots(plugin: Plugin) -> Iterator[SearchRoot]:
    yield from _iter_skill_roots(plugin, 1)
    for path in get_component_paths(plugin, "commands"):
        yield SearchRoot(
            path, "external", max_depth=1, prefix=plugin.name, is_commands_directory=True
        )
