"""Helpers that record the access that a file operation requires."""

import posixpath
import re
from collections.abc import Iterable

from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import UNKNOWN_TEXT, Value

CURRENT_DIRECTORY = Value((".",))
TEMPORARY_PATH = Value((f"/tmp/{UNKNOWN_TEXT}",))
SQL_WRITE_PATTERN = re.compile(
    r"(?i)\b(?:(?:create|drop|alter) (?:\w+ )?(?:table|index|view)"
    r"|(?:insert|replace) (?:\w+ ){0,2}into"
    r"|update \S{1,99} set|delete from|vacuum|executescript|to_sql)\b|\.(?:import|backup|commit)\b"
)

_PATH = re.compile(r"(?:~|\.\.?)/\S*|[\w./*${}-]*[\w*}]\.[A-Za-z]\w{0,7}")


def is_path_like(text: str) -> bool:
    """Return True if `text` has the syntax of a file path."""
    return (
        len(text) < 300
        and text != UNKNOWN_TEXT
        and bool(_PATH.fullmatch(text))
        and not text.startswith("-")
    )


def get_parent_path(path: Value) -> Value:
    """Return the parent directory of each possible value of `path`."""

    def get_parent(text: str) -> str:
        is_variable = "/" not in text and text.startswith("${")  # may include directories
        return text if is_variable else posixpath.dirname(text.rstrip("/")) or "."

    return Value(tuple(map(get_parent, path.texts)))


def get_sibling_path(path: Value) -> Value:
    """Return a path that represents any file in the directory of `path`."""
    return Value(tuple(f"{text}/{UNKNOWN_TEXT}" for text in get_parent_path(path).texts))


def record_probes(context: AnalysisContext, paths: Iterable[Value]) -> None:
    """Record that each of `paths` is tested for existence or may be read."""
    for path in paths:
        for text in context.resolve_paths(path):
            if text not in ("", "-"):
                context.record_effect("probe", text)


def record_directory_write(context: AnalysisContext, directory: Value) -> None:
    """Record that `directory` is created or receives new files."""
    context.record_write(
        Value(tuple(f"{text}/" for text in context.resolve_paths(directory))), is_resolved=True
    )


def record_replace(context: AnalysisContext, path: Value) -> None:
    """Record a write of `path` and its directory, as a rename or a journal file requires."""
    context.record_write(path)
    context.record_write(get_sibling_path(path))


def record_delete(context: AnalysisContext, path: Value) -> None:
    """Record the deletion of `path`."""
    for text in context.resolve_paths(path):
        context.record_effect("delete", text)


def record_home_paths(context: AnalysisContext, value: Value) -> None:
    """Record the `~/` paths in an assigned value, which a class or another module may access."""
    for text in value.texts:
        if text.startswith("~/"):
            context.record_effect("home", text)
