"""Check a root `.git`, which the identity excludes, against what git itself writes."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice

from skillauditor.skill.anomalies import check_os_entry, read_file_prefix
from skillauditor.skill.identity import GIT_DIRECTORY, IGNORED_FILE_NAMES, MAX_ENTRIES, Anomaly
from skillauditor.skill.paths import crosses_procfs, is_link_entry
lazy from skillauditor.skill.file_types import has_newline_neutral_format

_MAX_CONFIG_BYTES = 2**16
_MAX_POINTER_BYTES = 4096

_OBJECT_ID = "[0-9a-f]{38,64}"
_WORKTREE_ENTRY = (
    r"(ORIG_|FETCH_|logs/)?HEAD|AUTO_MERGE|COMMIT_EDITMSG|index|config\.worktree"
    r"|logs/|refs/|info/(sparse-checkout)?"
)
# The paths that cloning, fetching and committing create. A directory ends with `/`.
_REPOSITORY_ENTRY = re.compile(
    rf"({_WORKTREE_ENTRY}|config|description|packed-refs|shallow|branches/|info/(exclude|refs)"
    r"|hooks/([a-z0-9-]+\.sample)?"
    rf"|(lfs/)?objects/([0-9a-f]{{2}}/)*({_OBJECT_ID})?|lfs/(tmp/)?"
    rf"|objects/pack/(pack-{_OBJECT_ID}\.(pack|idx|rev|promisor|keep|bitmap|mtimes))?"
    r"|objects/pack/multi-pack-index|objects/info/(packs|commit-graph)?"
    rf"|objects/info/commit-graphs/(commit-graph-chain|graph-{_OBJECT_ID}\.graph)?"
    r"|reftable/(tables\.list|[0-9a-fx-]+\.(ref|log))?"
    rf"|worktrees/([\w.-]+/({_WORKTREE_ENTRY}|commondir|gitdir|locked)?)?"
    # A recursive glob can select a ref with a file extension, so `_is_inert_ref` checks those.
    r"|(logs/)?refs/(?!.*\.(?!lock$)[A-Za-z][A-Za-z0-9]+$)[\w./@+#=-]*)(\.lock)?"
)
_PATH_REFERENCE = re.compile(rb"(?<![\w-])\.git/\w")

_SECTION = re.compile(r'\[([A-Za-z]+)(?: "([^"\\]*)")?\]')
_ASSIGNMENT = re.compile(r"([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=[ \t]*(.*))?")
# No quote, line continuation, command-line option or `helper::address` transport.
_PLAIN_VALUE = re.compile(r'--no-tags|(?!-|[\w+.-]*::)(?:[^"\\]|\\\\)*')
# Keys that name no program and no further file, by section. `*` stands for a subsection.
_INERT_KEYS = {
    "core": (
        *("repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase"),
        *("precomposeunicode", "symlinks", "autocrlf", "sparsecheckout", "sparsecheckoutcone"),
    ),
    "extensions": ("objectformat", "refstorage", "worktreeconfig"),
    "remote.*": ("url", "fetch", "tagopt", "promisor", "partialclonefilter", "gh-resolved"),
    "branch.*": ("remote", "merge", "rebase", "vscode-merge-base"),
    "pull": ("rebase", "ff"),
    "submodule": ("active",),
    "user": ("name", "email"),
    "index": ("sparse",),
    "lfs": ("repositoryformatversion",),
}


def check_git_entry(
    entry: os.DirEntry[str], files: Mapping[str, bytes], accept_ds_store: bool
) -> list[Anomaly]:
    """Return the anomalies of the root `.git` directory or file of the skill with `files`."""
    if not entry.is_dir():
        return _check_pointer(entry.path)
    if is_link_entry(entry):
        return [Anomaly(GIT_DIRECTORY, "git-repository")]
    # Even the files that git writes hold free text, so no audited file may refer to one.
    for path, content in files.items():
        if b".git/" in content and _PATH_REFERENCE.search(content):
            return [Anomaly(GIT_DIRECTORY, "git-repository", path)]
    return _check_repository(entry.path, GIT_DIRECTORY, accept_ds_store)


def _check_pointer(location: str) -> list[Anomaly]:
    """Check the repository that the `.git` file of a submodule or a linked worktree selects."""
    pointer = os.fsdecode(read_file_prefix(location, _MAX_POINTER_BYTES)).rstrip("\r\n")
    if not pointer.startswith("gitdir: "):
        return []
    path = pointer.removeprefix("gitdir: ")
    repository = os.path.join(os.path.dirname(location), path)
    if crosses_procfs(repository):  # git would resolve it to another repository
        return [Anomaly(GIT_DIRECTORY, "git-repository")]
    if os.path.basename(os.path.dirname(path)) == "worktrees":
        if read_file_prefix(f"{repository}/commondir", _MAX_POINTER_BYTES) != b"../..\n":
            return [Anomaly(GIT_DIRECTORY, "git-repository")]
        repository = path = os.path.realpath(f"{repository}/../..")
    return _check_repository(repository, path) if os.path.isdir(repository) else []


def _check_repository(
    location: str, git_directory: str, accept_ds_store: bool = True
) -> list[Anomaly]:
    """Check the repository at `location`, whose path from the skill's root is `git_directory`."""
    anomalies = []
    entries = list(islice(_iter_entries(location), MAX_ENTRIES))
    for path, entry in entries:
        full_path = f"{git_directory}/{path.removesuffix('/')}"
        is_regular = path.endswith("/") or entry.is_file(follow_symlinks=False)
        if entry.name in IGNORED_FILE_NAMES and not entry.is_dir():
            anomalies += check_os_entry(entry, full_path, accept_ds_store)
        elif not (is_regular and (_REPOSITORY_ENTRY.fullmatch(path) or _is_inert_ref(path, entry))):
            # The remedy for a "file" moves it, which can corrupt a repository unless it is a hook.
            is_own_hook = git_directory == GIT_DIRECTORY and path.startswith("hooks/")
            anomalies.append(Anomaly(full_path, "file" if is_own_hook else "git-repository"))
        elif path == "config" or entry.name == "config.worktree":
            config = read_file_prefix(entry.path, _MAX_CONFIG_BYTES + 1)
            keys = _find_rejected_keys(config, is_external=git_directory != GIT_DIRECTORY)
            anomalies += [Anomaly(full_path, "git-config", key) for key in dict.fromkeys(keys)]
    return anomalies if len(entries) < MAX_ENTRIES else [Anomaly(GIT_DIRECTORY, "git-repository")]


def _is_inert_ref(path: str, entry: os.DirEntry[str]) -> bool:
    """Return whether `path` is a ref or a reflog that is not a program, despite its extension."""
    if not re.fullmatch(r"(logs/)?refs/[\w./@+#=-]+", path) or entry.name.lower() == "skill.md":
        return False
    content = read_file_prefix(entry.path, _MAX_POINTER_BYTES).decode(errors="replace")
    if path.startswith("refs/"):
        return bool(re.fullmatch(rf"{_OBJECT_ID}\n", content))
    # Two leading object ids are a syntax error in these source formats, but not in a shell.
    return has_newline_neutral_format(path) and bool(re.match(rf"({_OBJECT_ID} ){{2}}", content))


def _iter_entries(repository: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each entry with its relative path, and descend only into the accepted directories."""
    pending = [(repository, "")]
    while pending:
        directory, prefix = pending.pop()
        with os.scandir(directory) as entries:
            for entry in entries:
                is_directory = entry.is_dir(follow_symlinks=False) and not entry.is_junction()
                path = prefix + entry.name + "/" * is_directory
                yield path, entry
                if is_directory and _REPOSITORY_ENTRY.fullmatch(path):
                    pending.append((entry.path, path))


def _find_rejected_keys(config: bytes, *, is_external: bool) -> list[str]:
    """List the keys that are not known to be inert, with "" for a key that cannot be printed."""
    if len(config) > _MAX_CONFIG_BYTES:
        return [""]
    rejected_keys: list[str] = []
    section, subsection = "", None
    for raw_line in config.decode(errors="replace").split("\n"):
        line = raw_line.strip(" \t\r")
        if not line or line.startswith(("#", ";")):
            continue
        if header := _SECTION.fullmatch(line):
            section, subsection = header[1].lower(), header[2]
            continue
        if not (assignment := _ASSIGNMENT.fullmatch(line)):
            return [*rejected_keys, ""]
        name, value = assignment[1].lower(), assignment[2] or ""
        scope = section if subsection is None else f"{section}.*"
        is_inert = name in _INERT_KEYS.get(scope, ()) or (
            is_external and (scope, name) == ("core", "worktree")
        )
        if is_inert and _PLAIN_VALUE.fullmatch(value):
            continue
        if subsection is None:
            rejected_keys.append(f"{section}.{name}")
        else:  # a subsection can be a URL with credentials
            is_printable = re.fullmatch(r"[\w./-]+", subsection)
            rejected_keys.append(f"{section}.{subsection}.{name}" if is_printable else "")
    return rejected_keys
