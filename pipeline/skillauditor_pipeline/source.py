"""Read a report's `source` from the git checkout that contains a skill."""

import hashlib
import logging
import os
import re
import subprocess
from unicodedata import normalize
from urllib.parse import urlsplit

from skillauditor.errors import ConfigError, SkillError
from skillauditor.reports.models import Source
from skillauditor.skill.identity import BYTECODE_DIRECTORY, IGNORED_FILE_NAMES, Skill
from skillauditor.util.text import escape_unprintable

logger = logging.getLogger(__name__)

GIT_TIMEOUT_SECONDS = 60

_SCP_ADDRESS = re.compile(r"([^/@:]+@[\w.-]+):/?(.+)")
_INDIRECT_MODES = ("120000", "160000")  # a link and a submodule


def sanitize_url(url: str) -> str:
    """Return a repository's URL without its credentials, query and fragment.

    Raises:
        ConfigError: `url` is not an HTTPS or SSH URL. The message does not quote it.
    """
    if address := _SCP_ADDRESS.fullmatch(url):
        url = f"ssh://{address[1]}/{address[2]}"
    invalid_error = ConfigError(
        "--source must be a git URL such as https://git.example/team/skills"
    )
    try:
        parts = urlsplit(url)
        _ = parts.port  # an unescaped password can pose as a port
    except ValueError:  # its message can quote a password
        raise invalid_error from None
    host, path = parts.netloc.rpartition("@")[2].lower(), parts.path.rstrip("/")
    # After an unescaped `/` in a credential, the rest of it can parse as a query or a fragment.
    is_remote = (
        parts.scheme in ("https", "ssh") and host and "@" not in parts.query + parts.fragment
    )
    if not (is_remote and re.fullmatch(r"/[\w./~%+-]+", path)):
        raise invalid_error
    user = "git@" if (parts.scheme, parts.username) == ("ssh", "git") else ""
    return f"{parts.scheme}://{user}{host}{path}"


def read_source(url: str, directory: str, skill: Skill) -> Source:
    """Return the source of `skill`, which was read from `directory` in a checkout of `url`.

    Raises:
        SkillError: `directory` is not in a git checkout, or `skill` differs from its commit.
        ConfigError: `url` is invalid, or git cannot be run.
    """
    commit = _run_git(directory, "rev-parse", "--verify", "HEAD^{commit}")
    if path := _find_uncommitted_path(directory, commit, skill):
        raise SkillError(
            f"cannot record the source of {escape_unprintable(directory)}: "
            f"{escape_unprintable(path)} differs from commit {commit[:12]}; "
            "commit or discard the change, or omit --source"
        )
    ref = _run_git(directory, "rev-parse", "--symbolic-full-name", "HEAD")
    if not ref.startswith("refs/"):  # a detached HEAD
        options = ("--count=1", "--format=%(refname)", f"--points-at={commit}")
        ref = _run_git(directory, "for-each-ref", *options, "refs/tags")
    prefix = _run_git(directory, "rev-parse", "--show-prefix")
    return Source(
        url=sanitize_url(url), path=prefix.removesuffix("/") or ".", commit=commit, ref=ref or None
    )


def _find_uncommitted_path(directory: str, commit: str, skill: Skill) -> str | None:
    """Compare blob hashes, because `git status` would run the checkout's filters and monitor."""
    algorithm = "sha1" if len(commit) == 40 else "sha256"
    remaining = dict(skill.files)
    for entry in filter(None, _run_git(directory, "ls-tree", "-rz", commit).split("\0")):
        header, _, name = entry.partition("\t")
        (mode, _, object_id), path = header.split(), normalize("NFC", name)
        *parents, basename = path.split("/")
        if mode in _INDIRECT_MODES:  # the commit has no blob for their content
            for file in [file for file in remaining if f"{file}/".startswith(f"{path}/")]:
                del remaining[file]
        elif basename not in IGNORED_FILE_NAMES and BYTECODE_DIRECTORY not in parents:
            content = remaining.pop(path, None)
            if content is None:
                return path
            if (
                hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()
                != object_id
            ):
                return path
    return min(remaining.keys() - {".git"}, default=None)


def _run_git(directory: str, *arguments: str) -> str:
    # GIT_DIR would select another repository, and a partial clone must not fetch.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
    logger.debug("running git %s in %r", arguments[0], directory)
    try:
        process = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", "-C", directory, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(
            f"cannot run git for --source: {escape_unprintable(str(error))}"
        ) from error
    if process.returncode:
        cause = escape_unprintable(process.stderr.decode(errors="replace").strip())
        raise SkillError(
            f"--source needs a git checkout at {escape_unprintable(directory)}: {cause}"
        )
    return process.stdout.decode(errors="replace").removesuffix("\n")
