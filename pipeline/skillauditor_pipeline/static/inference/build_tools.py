"""The writes of build tools: the whole project, unless the arguments show otherwise."""

from skillauditor_pipeline.static.dataflow.call_site import expand_name_table
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import Value, make_literal
from skillauditor_pipeline.static.effects.arguments import CommandArguments
from skillauditor_pipeline.static.inference.path_access import (
    CURRENT_DIRECTORY,
    get_parent_path,
    record_directory_write,
    record_probes,
)

_COMPILERS = ("cc", "gcc", "g++", "clang")
# The subcommands that only read, or that write outside the project.
_NON_WRITING_SUBCOMMANDS = expand_name_table(
    {
        "npm pnpm yarn": "config info list login ls outdated search show view whoami why",
        "cargo": "install search uninstall version",
        "go": "doc env install list version vet",
        "uv": "cache self",
        "make npx javac pytest ruff black prettier patch": "",
    }
)
PROGRAM_NAMES = frozenset([*_COMPILERS, *_NON_WRITING_SUBCOMMANDS])


def record_build_effects(context: AnalysisContext, name: str, words: list[Value]) -> None:
    """Record the directories that the build tool `name` reads and writes."""
    arguments = CommandArguments(words, "-C -o")
    if len(words) == 1 and arguments.has_option("--version --help"):
        return
    if name in _COMPILERS and (outputs := arguments.get_option_values("-o")):
        record_probes(context, [CURRENT_DIRECTORY])
        # Grant the parent directory: a linker unlinks its output first, and the sandbox would
        # create a path without an extension as a directory.
        for path in outputs:
            record_directory_write(context, get_parent_path(path))
    elif _is_project_unmodified(name, arguments):
        record_probes(context, [CURRENT_DIRECTORY])
    elif name == "uv" and _is_registry_install(arguments):
        record_probes(context, [CURRENT_DIRECTORY])
        record_directory_write(context, make_literal(".venv"))
    else:
        record_directory_write(
            context,
            ((arguments.get_option_values("-C") if name == "make" else []) or [CURRENT_DIRECTORY])[
                0
            ],
        )


def _is_project_unmodified(name: str, arguments: CommandArguments) -> bool:
    command = arguments.operands[0].text if arguments.operands else ""
    if name in ("npm", "pnpm") and arguments.has_option("-g --global"):
        return True
    if name in ("black", "prettier") and arguments.has_option("--check"):
        return True
    if name == "cargo" and arguments.has_option("--path"):  # it builds in `target`
        return False
    return command in _NON_WRITING_SUBCOMMANDS.get(name, "").split()


def _is_registry_install(arguments: CommandArguments) -> bool:
    """Return True for `pip install` without a local path, which would be built in place."""
    texts = [operand.text for operand in arguments.operands]
    is_local = arguments.has_option("-e --editable --target") or any(
        text.startswith((".", "${")) for text in texts
    )
    return texts[:2] == ["pip", "install"] and not is_local
