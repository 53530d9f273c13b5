"""The directories in which each host searches for skills, in order of precedence."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

lazy from skillauditor_guard.paths import is_within_any, iter_parent_directories

MAX_SEARCH_DEPTH = 6
_SKIPPED_DIRECTORIES = (".git", "node_modules")


class SearchRoot(NamedTuple):
    """A directory that a host searches for skills."""

    path: str
    tier: str
    max_depth: int = 1
    """The maximum depth of a skill directory below `path`."""
    prefix: str = ""
    """The plugin or nested directory that the host prepends to a skill's name, with a colon."""
    is_nested: bool = False
    """Whether `prefix` is used only when names conflict."""
    is_commands_directory: bool = False
    """Whether this is Claude Code's `commands`, with no limit on depth or SKILL.md's case."""

    def get_command_name(self, path: str) -> str:
        """Return the command name of the skill at `path`, such as `group:name`."""
        return path[len(self.path) + 1 :].replace("/", ":") or os.path.basename(path)


class ExtraDirectories(NamedTuple):
    """The absolute paths that one Claude Code process was given besides its default ones."""

    project_directories: Sequence[str] = ()
    plugin_directories: Sequence[str] = ()


NO_EXTRA_DIRECTORIES = ExtraDirectories()


def get_home_path(*parts: str) -> str:
    """Return the path of `parts` under the user's home directory."""
    return os.path.join(os.path.expanduser("~"), *parts)


def get_path_from_environment(variable: str, default: str) -> str:
    """Return the absolute path in environment variable `variable`, or `default`."""
    value = os.environ.get(variable)
    return os.path.abspath(os.path.expanduser(value)) if value else default


def get_claude_home() -> str:
    """Return Claude Code's configuration directory."""
    return get_path_from_environment("CLAUDE_CONFIG_DIR", get_home_path(".claude"))


def get_codex_home() -> str:
    """Return Codex's configuration directory."""
    return get_path_from_environment("CODEX_HOME", get_home_path(".codex"))


def get_gemini_home() -> str:
    """Return the directory that contains `.gemini`."""
    return get_path_from_environment("GEMINI_CLI_HOME", os.path.expanduser("~"))


def get_copilot_home() -> str:
    """Return GitHub Copilot's configuration directory."""
    return get_path_from_environment("COPILOT_HOME", get_home_path(".copilot"))


def list_subdirectories(directory: str) -> list[str]:
    """Return the sorted names of the subdirectories, including symlinks to directories."""
    try:
        with os.scandir(directory) as entries:
            # `is_dir` raises for a symlink loop, which must not hide the other entries.
            return sorted(
                entry.name
                for entry in entries
                if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            )
    except OSError, ValueError:  # the host cannot list it either
        return []


def list_subdirectory_paths(directory: str) -> list[str]:
    """Return the paths of the subdirectories, in the order of `list_subdirectories`."""
    return [f"{directory}/{name}" for name in list_subdirectories(directory)]


def build_roots(
    tier: str, bases: Iterable[str], paths: Sequence[str], depth: int = 1
) -> list[SearchRoot]:
    """Return a root for each of the relative `paths` under each of `bases`."""
    return [SearchRoot(os.path.join(base, path), tier, depth) for base in bases for path in paths]


def iter_project_directories(project: str) -> Iterator[str]:
    """Yield `project` and its parents, up to the repository root and below the user's home."""
    user_home = os.path.expanduser("~")
    while True:
        yield project
        parent = os.path.dirname(project)
        if user_home in (project, parent) or parent == project or os.path.exists(f"{project}/.git"):
            return
        project = parent


def get_claude_roots(
    project: str, extra_directories: ExtraDirectories = NO_EXTRA_DIRECTORIES, kind: str = "skills"
) -> list[SearchRoot]:
    """Return Claude Code's directories of `kind`: `skills`, `commands` or `agents`."""
    managed = {
        "darwin": "/Library/Application Support/ClaudeCode",
        "win32": "C:/Program Files/ClaudeCode",
    }.get(sys.platform, "/etc/claude-code")
    directories = list(iter_project_directories(project))
    # A worktree without such directories uses those of the main checkout.
    main_checkout = find_main_checkout(directories[-1])
    if main_checkout and not list_subdirectories(f"{directories[-1]}/.claude/{kind}"):
        directories.append(main_checkout)
    roots = [
        SearchRoot(f"{managed}/.claude/{kind}", "external"),
        SearchRoot(f"{get_claude_home()}/{kind}", "user"),
        *build_roots("project", directories, [f".claude/{kind}"]),
    ]
    for directory in extra_directories.project_directories:
        path, prefix = os.path.join(directory, ".claude", kind), os.path.basename(directory)
        roots.append(SearchRoot(path, "project", prefix=prefix, is_nested=True))
    if kind == "commands":
        return [root._replace(is_commands_directory=True) for root in roots]
    return roots


def find_main_checkout(worktree: str) -> str | None:
    """Return the main checkout if `worktree` is a linked Git worktree, and otherwise None."""
    link = os.fsdecode(read_file_prefix(f"{worktree}/.git")).removeprefix("gitdir:").strip()
    repository, linked, _ = os.path.normpath(os.path.join(worktree, link)).rpartition("/worktrees/")
    return repository.removesuffix("/.git") if link and linked else None


def read_file_prefix(path: str) -> bytes:
    """Return the first MiB of a regular file, or empty bytes if it cannot be read."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(2**20)
    except OSError:
        pass
    return b""


def find_nested_claude_roots(project: str) -> Iterator[SearchRoot]:
    """Walk `project` for nested `.claude/skills` directories, unless it contains the home."""
    if is_within_any(get_home_path(""), [project]):
        return
    pending = [project]
    while pending:
        directory = pending.pop()
        for name in list_subdirectories(directory):
            path = f"{directory}/{name}"
            if name == ".claude" and directory != project:
                prefix = directory[len(project) + 1 :]
                yield SearchRoot(f"{path}/skills", "project", prefix=prefix, is_nested=True)
            if name not in _SKIPPED_DIRECTORIES and not os.path.islink(path):
                pending.append(path)


def get_codex_roots(project: str, *, include_all_parents: bool = False) -> list[SearchRoot]:
    """Return the roots of Codex, whose `project_root_markers` can make any parent a project."""
    configs = (f"{get_codex_home()}/config.toml", "/etc/codex/config.toml")
    bases: Iterable[str] = iter_project_directories(project)
    has_markers = (b"project_root_markers" in read_file_prefix(path) for path in configs)
    if include_all_parents or any(has_markers):
        bases = [project, *iter_parent_directories(project)]
    return [
        *build_roots("project", bases, (".codex/skills", ".agents/skills"), MAX_SEARCH_DEPTH),
        SearchRoot(f"{get_codex_home()}/skills", "user", MAX_SEARCH_DEPTH),
        SearchRoot(get_home_path(".agents/skills"), "user", MAX_SEARCH_DEPTH),
        SearchRoot(f"{get_codex_home()}/skills/.system", "bundled", MAX_SEARCH_DEPTH),
        SearchRoot("/etc/codex/skills", "external", MAX_SEARCH_DEPTH),
    ]


def get_gemini_roots(project: str) -> list[SearchRoot]:
    """Return Gemini CLI's roots."""
    paths = (".agents/skills", ".gemini/skills")
    return build_roots("project", [project], paths) + build_roots(
        "user", [get_gemini_home()], paths
    )


def get_cursor_roots(project: str) -> list[SearchRoot]:
    """Return Cursor's roots."""
    paths = (".cursor/skills", ".agents/skills", ".claude/skills", ".codex/skills")
    return [
        *build_roots("project", [project], paths, MAX_SEARCH_DEPTH),
        *build_roots("user", [get_home_path()], paths, MAX_SEARCH_DEPTH),
        SearchRoot(get_home_path(".cursor/skills-cursor"), "bundled"),
    ]


def get_copilot_roots(project: str) -> list[SearchRoot]:
    """Return GitHub Copilot's roots."""
    extra = os.environ.get("COPILOT_SKILLS_DIRS", "").replace(os.pathsep, ",").split(",")
    paths = (".agents/skills", ".claude/skills")
    return [
        *build_roots("project", iter_project_directories(project), (".github/skills", *paths)),
        SearchRoot(f"{get_copilot_home()}/skills", "user"),
        *build_roots("user", [get_home_path()], paths),
        *build_roots("external", [project], [path.strip() for path in extra if path.strip()]),
    ]


def get_openclaw_home() -> str:
    """Return OpenClaw's state directory."""
    base = get_path_from_environment("OPENCLAW_HOME", os.path.expanduser("~"))
    return get_path_from_environment("OPENCLAW_STATE_DIR", os.path.join(base, ".openclaw"))


def get_openclaw_roots(project: str) -> list[SearchRoot]:
    """Return OpenClaw's roots."""
    home, paths = get_openclaw_home(), ("skills", ".agents/skills")
    workspace = get_path_from_environment("OPENCLAW_WORKSPACE_DIR", f"{home}/workspace")
    personal = [get_home_path(".agents")] if os.path.basename(home) == ".openclaw" else []
    agents = list_subdirectory_paths(f"{home}/agents")
    return [
        *build_roots("project", [project], paths, MAX_SEARCH_DEPTH),
        *build_roots("user", [workspace], paths, MAX_SEARCH_DEPTH),
        *build_roots("user", [*personal, home], ["skills"], MAX_SEARCH_DEPTH),
        *build_roots("user", agents, ["agent/workshop-skills"], MAX_SEARCH_DEPTH),
    ]
