"""Snapshots of an agent's instruction, memory and settings files."""

import json
import os
from contextlib import suppress
from glob import escape, glob
from hashlib import sha256
lazy from difflib import unified_diff

from skillauditor.util.atomic_write import write_file

MAX_COPY_BYTES = 2**20
MAX_DIFF_LINES = 200

_AGENT_FILES = ("SOUL.md", "MEMORY.md", "CONTINUATION.md", "CLAUDE.md", "AGENTS.md", "GEMINI.md")
_HOST_FILES = (
    *_AGENT_FILES,
    *("settings.json", "settings.local.json", "config.toml", "hooks.json", "openclaw.json"),
)
_HOST_DIRECTORIES = (".claude", ".codex", ".gemini", ".cursor", ".openclaw", ".openclaw/workspace")


def list_monitored_files(project: str) -> list[str]:
    """Return the agent files that exist in `project` and in the user's home."""
    home = os.path.expanduser("~")
    paths = glob(os.path.join(escape(home), ".claude/projects/*/memory/MEMORY.md"))
    names = [*_AGENT_FILES, "CLAUDE.local.md", ".mcp.json"]
    names += [f"{directory}/{name}" for directory in _HOST_DIRECTORIES for name in _HOST_FILES]
    paths += [os.path.join(base, name) for base in dict.fromkeys((project, home)) for name in names]
    return [path for path in paths if os.path.isfile(path)]


def create_snapshot(project: str, snapshot_path: str, copy_store: str) -> None:
    """Copy the monitored files, named by digest, and list the digests at `snapshot_path`.

    Only the user may read the copies, because settings files contain API keys.
    """
    os.makedirs(os.path.dirname(copy_store), 0o700, exist_ok=True)
    digests = {}
    for path in list_monitored_files(project):
        content = _read_truncated(path)
        digests[path] = digest = sha256(content).hexdigest()
        if not os.path.exists(os.path.join(copy_store, digest)):
            write_file(os.path.join(copy_store, digest), content, 0o600)
    write_file(snapshot_path, json.dumps(digests).encode(), 0o600)


def diff_snapshot(project: str, snapshot_path: str, copy_store: str) -> list[tuple[str, list[str]]]:
    """Return the path and diff of each monitored file that differs from the snapshot."""
    with open(snapshot_path, "rb") as file:
        digests: dict[str, str] = json.load(file)
    changes = []
    for path in sorted({*digests, *list_monitored_files(project)}):
        old = b""
        if path in digests:
            old = _read_truncated(os.path.join(copy_store, digests[path]), 2 * MAX_COPY_BYTES)
        if old != (new := _read_truncated(path)):
            before, after = (text.decode(errors="replace").splitlines() for text in (old, new))
            diff = list(unified_diff(before, after, n=0, lineterm=""))[2:]
            note = [f"and {len(diff) - MAX_DIFF_LINES} more lines"] if diff[MAX_DIFF_LINES:] else []
            changes.append((path, diff[:MAX_DIFF_LINES] + note))
    return changes


def _read_truncated(path: str, limit: int = MAX_COPY_BYTES) -> bytes:
    """Read up to `limit` bytes. A longer file's size is appended, so that growth is detected."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                size, content = os.fstat(file.fileno()).st_size, file.read(limit)
            return content + b"\n[%d bytes in all]" % size if size > limit else content
    return b""
