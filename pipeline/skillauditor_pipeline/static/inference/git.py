"""The paths that each git subcommand accesses. No grant opens git's hooks or config."""

import re

from skillauditor.permissions.paths import is_likely_file
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    Value,
    concatenate_values,
    make_literal,
)
from skillauditor_pipeline.static.effects.arguments import CommandArguments
from skillauditor_pipeline.static.inference.path_access import (
    CURRENT_DIRECTORY,
    record_directory_write,
    record_probes,
)

_WORKTREE_COMMANDS = """am apply checkout cherry-pick clean format-patch merge mv pull rebase reset
    restore revert rm stash switch"""
_REPOSITORY_COMMANDS = """add commit commit-tree fetch gc pack-refs prune push read-tree repack
    update-index update-ref write-tree"""
# With a name, `branch` and `tag` create a ref, unless one of these options is present.
_LIST_OPTIONS = "-l --list -a --all -r --remotes --contains --merged --no-merged --points-at -n -v"
_READ_ONLY_OPTIONS = "--check --stat --stdout --dry-run"


def record_git_effects(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    """Record the reads, writes and requests of a git command, and return its stdout."""
    root, index = CURRENT_DIRECTORY, 0
    while index < len(words) - 1 and words[index].text.startswith("-"):
        root = words[index + 1] if words[index].text == "-C" else root
        index += 2 if words[index].text in ("-C", "-c") else 1
    if index >= len(words) or words[index].text in ("--version", "version"):
        return UNKNOWN
    arguments = CommandArguments(
        words[index + 1 :], "-m -o --output --sort --format -b --depth --prefix"
    )
    for command in words[index].texts:
        _record_subcommand(context, command, arguments, root)
    return CURRENT_DIRECTORY if arguments.has_option("--show-toplevel") else UNKNOWN


def _get_clone_directory(url: str, arguments: CommandArguments) -> Value:
    name = url.rstrip("/").rpartition("/")[2].removesuffix(".git")
    is_plain_name = re.fullmatch(r"[\w-]+", name) and not is_likely_file(name)
    return (
        make_literal(name)
        if is_plain_name and not arguments.has_option("--bare --mirror")
        else CURRENT_DIRECTORY
    )


def _record_subcommand(
    context: AnalysisContext, command: str, arguments: CommandArguments, root: Value
) -> None:
    operands = arguments.operands
    first = operands[0].text if operands else ""
    if command in ("clone", "ls-remote", "fetch", "pull", "push") and "://" in first:
        context.record_request(operands[0])
    if command == "clone" or (command, first) == ("worktree", "add"):
        record_directory_write(
            context, (operands[1:] or [_get_clone_directory(first, arguments)])[0]
        )
    if command == "ls-remote" and "://" in first:
        return
    record_probes(context, [root])
    outputs = (
        arguments.get_option_values("-o --output") if command in ("archive", "diff", "log") else []
    )
    for path in outputs + (operands[1:2] if (command, first) == ("bundle", "create") else []):
        context.record_write(path)
    is_read_only = first in ("list", "show") or arguments.has_option(_READ_ONLY_OPTIONS)
    if is_read_only or (command == "clean" and arguments.has_option("-n")):
        return
    if command in _WORKTREE_COMMANDS.split():
        preserves_worktree = (command, first) == ("stash", "create") or arguments.has_option(
            "--soft"
        )
        preserves_worktree |= (
            command in ("checkout", "switch") and arguments.has_option("-b") and not operands
        )
        record_directory_write(
            context,
            concatenate_values([root, make_literal(".git")], "/") if preserves_worktree else root,
        )
    elif (
        command in _REPOSITORY_COMMANDS.split()
        or (command in ("notes", "worktree") and first)
        or (command == "branch" and first and not arguments.has_option(_LIST_OPTIONS))
        or (
            command == "tag"
            and first
            and not arguments.has_option(_LIST_OPTIONS.replace("-a ", ""))
        )
        or (command == "hash-object" and arguments.has_option("-w"))
    ):
        record_directory_write(context, concatenate_values([root, make_literal(".git")], "/"))
