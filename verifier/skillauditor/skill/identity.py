r"""A skill's identity: one SHA-256 over every file's path and content.

For a directory with no excluded entries, the identity equals

    { printf '\377skill-v1\n'; find . -type f | cut -c3- | LC_ALL=C sort |
      xargs -d '\n' sha256sum; } | sha256sum

docs/formats.md is the specification.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Literal, NamedTuple
lazy from unicodedata import normalize

from skillauditor.errors import SkillError, SkillTooLargeError
from skillauditor.util.text import escape_unprintable

MAX_FILES = 5_000
MAX_BYTES = 256 * 2**20
MAX_DEPTH = 32
# Bounds the walk over directories and excluded files, which `MAX_FILES` does not count.
MAX_ENTRIES = 4 * MAX_FILES

IGNORED_FILE_NAMES = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})
BYTECODE_DIRECTORY = "__pycache__"
GIT_DIRECTORY = ".git"
NESTED_MAIN_SUFFIXES = ("/skill.md", "/manifest.yaml")
"""The lowercase path endings that can make a subdirectory a skill."""

type AnomalyKind = Literal[
    "link", "procfs", "name", "file", "directory", "os-file", "git-config", "git-repository"
]


class Anomaly(NamedTuple):
    """An entry that the identity does not cover, and that can change what a skill executes."""

    path: str
    """As spelled on disk: relative to the skill's root, or absolute in a link farm's target."""
    kind: AnomalyKind
    detail: str = ""
    """A link's target, a git config key, the file that refers to `.git`, or the `procfs` path."""


class Skill(NamedTuple):
    """A skill's bytes, read once."""

    identity: str
    """`0x` and 64 hex digits."""
    files: Mapping[str, bytes]
    """Content by relative path."""
    digests: Mapping[str, str]
    """SHA-256 in hex, by relative path."""
    bytecode_paths: tuple[str, ...] = ()
    """The entries of `__pycache__` directories, which Python runs but the identity excludes."""
    anomalies: tuple[Anomaly, ...] = ()
    farm_target: str | None = None
    """The directory that every file links to, if the skill was read from a link farm."""
    installed: Skill | None = None
    """The copy as it was read, if `files` are the audited bytes restored from it."""

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], bytecode_paths: tuple[str, ...] = ()) -> Skill:
        """Hash `files`, whose paths must have passed through `normalize_path`."""
        digests = {path: sha256(content).hexdigest() for path, content in files.items()}
        if len(files) == 1 and files.get("SKILL.md", b"\xff")[:1] != b"\xff":
            return cls("0x" + digests["SKILL.md"], files, digests, bytecode_paths)
        return cls(compute_listing_identity(digests), files, digests, bytecode_paths)

    def recompute_identity(self) -> Skill:
        """Validate and hash `files` again, because a caller can construct any `Skill`."""
        files: dict[str, bytes] = {}
        total_bytes = 0
        for name, content in self.files.items():
            total_bytes += len(content)
            check_file_limits(files, path := normalize_path(name), total_bytes)
            files[path] = bytes(content)
        return Skill.from_files(files, self.bytecode_paths)._replace(anomalies=self.anomalies)

    @property
    def has_unhashed_content(self) -> bool:
        """Whether caches or anomalies bar this copy from claiming its identity."""
        return bool(self.bytecode_paths or self.anomalies)

    @property
    def as_installed(self) -> Skill:
        """The copy as it was read, before any difference was undone."""
        return self.installed or self

    @property
    def main(self) -> str:
        """The path of the file that describes the skill."""
        path = "SKILL.md" if "SKILL.md" in self.files else find_main_file(self.files)
        if path is None:
            raise SkillError("the skill has no SKILL.md")
        return path


def compute_listing_identity(digests: Mapping[str, str]) -> str:
    """Hash the sorted listing of `digests`."""
    # Code points sort as their UTF-8 bytes do.
    lines = "".join([f"{digests[path]}  {path}\n" for path in sorted(digests)])
    return "0x" + sha256(b"\xffskill-v1\n" + lines.encode()).hexdigest()


def is_listing_of_identity(digests: Mapping[str, str], identity: str) -> bool:
    """Return whether the untrusted file list `digests` hashes to `identity`."""
    # Otherwise one entry could inject further lines into the listing.
    if any("\n" in path or len(digest) != 64 for path, digest in digests.items()):
        return False
    is_single_file = digests.keys() == {"SKILL.md"} and identity == "0x" + digests["SKILL.md"]
    return is_single_file or identity == compute_listing_identity(digests)


def normalize_path(path: str) -> str:
    """Return `path` in Unicode NFC, as the listing spells it.

    Raises:
        SkillError: `path` is not UTF-8, or contains a line break or a backslash.
    """
    if "\n" in path or "\r" in path or "\\" in path:
        raise SkillError(
            f"the file name '{escape_unprintable(path)}' holds a line break or a backslash"
        )
    if path.isascii():
        return path
    try:
        path.encode()
    except UnicodeEncodeError as error:
        raise SkillError(f"the file name '{escape_unprintable(path)}' is not UTF-8") from error
    return normalize("NFC", path)


def check_file_limits(files: Mapping[str, bytes], path: str, total_bytes: int) -> None:
    """Raise `SkillError` if `files` has `path` already, or adding `path` exceeds a limit."""
    if path in files:
        raise SkillError(
            f"two files are both named '{escape_unprintable(path)}' (compared in Unicode NFC)"
        )
    if len(files) >= MAX_FILES:
        raise SkillTooLargeError(f"a skill may have at most {MAX_FILES:,} files")
    if total_bytes > MAX_BYTES:
        raise SkillTooLargeError(
            f"a skill may hold at most 256 MiB; '{escape_unprintable(path)}' exceeds that"
        )


def make_depth_error(path: str) -> SkillTooLargeError:
    """Create the error for a `path` that is deeper than `MAX_DEPTH`."""
    return SkillTooLargeError(
        f"a skill may have at most {MAX_DEPTH} levels; '{escape_unprintable(path)}' is deeper"
    )


def make_entry_limit_error() -> SkillTooLargeError:
    """Create the error for a skill with more than `MAX_ENTRIES` entries."""
    return SkillTooLargeError(
        f"a skill may have at most {MAX_FILES:,} files, and {MAX_ENTRIES:,} entries in all"
    )


def find_main_file(names: Iterable[str]) -> str | None:
    """Find SKILL.md in any letter case, else a Skillware manifest, in a root's file `names`."""
    present = set(names)
    if "SKILL.md" in present:
        return "SKILL.md"
    if case_variants := [name for name in present if name.lower() == "skill.md"]:
        return min(case_variants)
    if "manifest.yaml" in present and present & {"skill.py", "instructions.md"}:
        return "manifest.yaml"
    return None
