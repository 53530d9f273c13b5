"""The files that common commands access, and the paths that they print."""

import re
from collections.abc import Callable
from itertools import pairwise

from skillauditor_pipeline.static.dataflow.call_site import expand_name_table, split_words
from skillauditor_pipeline.static.dataflow.context import AnalysisContext, CommandHandler
from skillauditor_pipeline.static.dataflow.values import (
    COMMAND_LINE_VALUE,
    MAX_TEXT_LENGTH,
    UNKNOWN,
    UNKNOWN_TEXT,
    Value,
    concatenate_values,
    make_literal,
)
from skillauditor_pipeline.static.effects import commands, text_calls
from skillauditor_pipeline.static.effects.arguments import CommandArguments
from skillauditor_pipeline.static.effects.coreutils import parse_tar_arguments
from skillauditor_pipeline.static.inference import build_tools, git, text_filters
from skillauditor_pipeline.static.inference.path_access import (
    CURRENT_DIRECTORY,
    SQL_WRITE_PATTERN,
    TEMPORARY_PATH,
    get_parent_path,
    is_path_like,
    record_delete,
    record_directory_write,
    record_probes,
    record_replace,
)

_OUTPUT_DIRECTORY_OPTION = re.compile(
    r"--(?:out(?:put)?|dest(?:ination)?|target)[-_]?(?:dir|folder|path)\w*"
)
_OUTPUT_FILE_OPTION = re.compile(r"-o|-out|--(?:out(?:put)?|dest(?:ination)?)(?:-?file)?")
_DIRECTORY_PATH = re.compile(r"[\w.*-]+/[\w./*-]*|\.")
_SQLITE_DOT_COMMAND = re.compile(r"\.(import|read|output|once|backup) (?:-\S{1,20} ){0,4}(\S+)")
# Programs whose operands are not local paths.
_NON_FILE_PROGRAMS = split_words(
    "apt apt-get aws az basename brew date docker export gcloud gh helm kubectl npm npx pip trap uv"
)
_PROJECT_READERS = split_words("gh flake8 pylint mypy eslint shellcheck cloc tokei fd")


def dispatch_command(
    context: AnalysisContext, name: str, words: list[Value], stdin: Value | None
) -> Value:
    """Record the file access of the program `name`, and return its stdout.

    If no handler in this module returns the stdout, the audit's handler also runs.
    """
    if name in build_tools.PROGRAM_NAMES:
        build_tools.record_build_effects(context, name, words)
    elif name in _PROJECT_READERS:
        record_probes(context, [CURRENT_DIRECTORY])
    if name in text_filters.PROGRAM_NAMES:
        return text_filters.record_filter_effects(context, name, words, stdin)
    if handler := _COMMAND_HANDLERS.get(name):
        if stdout := handler(context, words, stdin):
            return stdout
    elif not commands.has_command_handler(name) and name not in _NON_FILE_PROGRAMS:
        _record_path_operands(context, words)
    return commands.dispatch_command(context, name, words, stdin)


def _record_path_operands(context: AnalysisContext, words: list[Value], _: object = None) -> None:
    """Record the arguments of a script or an unknown program that resemble paths."""
    if {"-c", "-e"} & {word.text for word in words[:2]}:  # the next word is code
        words = words[2:]
    texts = [
        part
        for word in words[:64]
        for part in (word.text.split("=", 1) if word.text.startswith("--") else [word.text])
    ]
    # In Markdown, `UNKNOWN_TEXT` replaces a placeholder such as `<file>`.
    placeholders = (
        (COMMAND_LINE_VALUE.text, UNKNOWN_TEXT)
        if context.source.file.endswith(".md")
        else (COMMAND_LINE_VALUE.text,)
    )
    for previous, text in pairwise(["", *texts]):
        if text.startswith("-") or "://" in text:
            continue
        if _OUTPUT_DIRECTORY_OPTION.fullmatch(previous) or (
            _OUTPUT_FILE_OPTION.fullmatch(previous) and text[-1:] == "/"
        ):
            record_directory_write(context, make_literal(text))
        elif _OUTPUT_FILE_OPTION.fullmatch(previous):
            if is_path_like(text) or "/" in text or text.startswith("${"):
                context.record_write(make_literal(text))
        elif is_path_like(text) or _DIRECTORY_PATH.fullmatch(text) or text in placeholders:
            record_probes(context, [make_literal(text)])


def _handle_python(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    texts = [word.text for word in words]
    if "-m" not in texts[:3] or not (rest := words[texts.index("-m") + 1 :]):
        _record_path_operands(context, words)
        return
    module, arguments = rest[0].text, CommandArguments(rest[1:], "--indent")
    if module == "json.tool":
        record_probes(context, arguments.operands[:1])
        for path in arguments.operands[1:2]:
            context.record_write(path)
    elif module == "venv":
        for path in arguments.operands:
            record_directory_write(context, path)
    elif module in ("zipfile", "tarfile") and arguments.has_option("-c") and arguments.operands:
        context.record_write(arguments.operands[0])
        record_probes(context, arguments.operands[1:])
    elif module in ("zipfile", "tarfile", "base64", "calendar", "platform", "timeit", "uuid"):
        _record_path_operands(context, rest[1:])
        if arguments.has_option("-e") and module.endswith("file"):
            record_directory_write(context, (arguments.operands[1:] or [CURRENT_DIRECTORY])[0])
    elif module in build_tools.PROGRAM_NAMES:
        build_tools.record_build_effects(context, module, rest[1:])
    elif module in ("compileall", "py_compile", "gzip", "build", "coverage"):
        record_directory_write(context, CURRENT_DIRECTORY)
    elif module != "pip":  # the module may be in the project, or import from the project
        record_probes(context, [CURRENT_DIRECTORY])
        _record_path_operands(context, rest[1:])


def _handle_node(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    _record_path_operands(context, words)
    record_probes(
        context, [CURRENT_DIRECTORY] if CommandArguments(words).has_option("--test") else []
    )


def _handle_perl(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    arguments = CommandArguments(words, "-e -E -M -I -F")
    files = arguments.operands if arguments.has_option("-e -E") else arguments.operands[1:]
    if any(re.match(r"-[0-9a-z]*i", word.text) for word in words[:4]):
        for path in files:
            record_replace(context, path)
    record_probes(context, files if arguments.has_option("-n -p") else [])


def _handle_test(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    record_probes(
        context, [path for flag, path in pairwise(words) if re.fullmatch("-[defrsLx]", flag.text)]
    )
    return UNKNOWN


def _make_operand_handler(
    record_path: Callable[[AnalysisContext, Value], None],
    value_options: str = "",
    first_index: int = 0,
) -> CommandHandler:
    def handle_operands(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
        for path in CommandArguments(words, value_options).operands[first_index:]:
            record_path(context, path)
        return UNKNOWN

    return handle_operands


def _handle_mv(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    arguments = CommandArguments(words, "-t")
    for path in arguments.operands:
        (record_directory_write if path.text.endswith("/") else record_replace)(context, path)
    for directory in arguments.get_option_values("-t"):
        record_directory_write(context, directory)
    return UNKNOWN


def _handle_ln(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    return _handle_mv(
        context, CommandArguments(words).operands[1:][-1:] or [make_literal("./")], stdin
    )


def _handle_mktemp(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    arguments = CommandArguments(words, "-p --suffix")
    paths = [
        concatenate_values([directory, UNKNOWN], "/")
        for directory in arguments.get_option_values("-p")
    ]
    if not paths and (not arguments.operands or arguments.has_option("-t --tmpdir")):
        return TEMPORARY_PATH
    path = (
        paths[0]
        if paths
        else concatenate_values([get_parent_path(arguments.operands[0]), UNKNOWN], "/")
    )
    context.record_write(path)
    return path


def _handle_printf(
    context: AnalysisContext, words: list[Value], stdin: Value | None
) -> Value | None:
    if len(words) < 2 or words[0].text.startswith("-"):
        return None
    template = re.sub(r"%[-\d.]{0,9}[a-z]", "%s", words[0].text.removesuffix("\\n"))
    return text_calls.substitute_template(make_literal(template), words[1:])


def _handle_tar(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    arguments = parse_tar_arguments(words)
    if arguments.has_option("-x --extract") and not arguments.has_option("-O"):
        record_directory_write(
            context, (arguments.get_option_values("-C --directory") or [CURRENT_DIRECTORY])[0]
        )


def _handle_unzip(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    arguments = CommandArguments(words, "-d -x")
    record_probes(context, arguments.operands[:1])
    if not arguments.has_option("-l -p -t -v -Z -c"):
        record_directory_write(
            context, (arguments.get_option_values("-d") or [CURRENT_DIRECTORY])[0]
        )
    return UNKNOWN


def _handle_zip(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    for archive in CommandArguments(words).operands[:1]:
        record_replace(context, archive)


def _handle_compressor(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    arguments = CommandArguments(words, "-S -T")
    record_probes(context, arguments.operands)
    for path in [] if arguments.has_option("-c --stdout -t -l") else arguments.operands:
        record_replace(context, path)
    return UNKNOWN


def _handle_split(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    operands = CommandArguments(words, "-l -b -n -a -C --additional-suffix").operands
    record_probes(context, operands[:1])
    context.record_write(concatenate_values([*operands[1:2], UNKNOWN]))
    return UNKNOWN


def _handle_sqlite(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    database, *statements = CommandArguments(words, "-cmd -separator -nullvalue").operands or [
        make_literal("")
    ]
    scripts = [statement.text for statement in (*statements, *([stdin] if stdin else []))]
    for command, path in _SQLITE_DOT_COMMAND.findall(
        " ".join([*(word.text for word in words), *scripts])
    )[:12]:
        (context.record_read if command in ("import", "read") else context.record_write)(
            make_literal(path.strip("'\""))
        )
    if database.text not in ("", ":memory:"):
        record_probes(context, [database])
        has_write = any(
            SQL_WRITE_PATTERN.search(text) or text.startswith(("${", ".read")) for text in scripts
        )
        if has_write and all(word.text != "-readonly" for word in words):
            record_replace(context, database)
    return UNKNOWN


def _handle_dd(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    for key, _, path in (word.text.partition("=") for word in words):
        if key in ("if", "of"):
            (context.record_read if key == "if" else context.record_write)(make_literal(path))
    return UNKNOWN


def _handle_find(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    start = next((index for index, word in enumerate(words) if word.text[:1] in "-(!"), len(words))
    record_probes(context, roots := words[:start] or [CURRENT_DIRECTORY])
    for root in roots if any(word.text == "-delete" for word in words) else []:
        record_directory_write(context, root)
    paths = commands.record_find_listing(context, words)
    command: list[Value] | None = None
    for word in words if context.consume_budget(len(words)) else []:
        if command is None:
            command = [] if word.text in ("-exec", "-execdir", "-ok") else None
        elif word.text in (";", "+") and command:
            commands.analyze_command(context, _insert_paths(command, "{}", paths), None)
            command = None
        else:
            command.append(word)
    return paths


def _handle_xargs(
    context: AnalysisContext, words: list[Value], stdin: Value | None
) -> Value | None:
    if not (command := commands.unwrap_command("xargs", words)):
        return None
    markers = CommandArguments(words, "-I").get_option_values("-I")
    command = _insert_paths(command, markers[0].text if markers else "", stdin or UNKNOWN)
    if not context.consume_budget(len(command)):
        return UNKNOWN
    return commands.analyze_command(context, command, stdin)


def _insert_paths(words: list[Value], marker: str, paths: Value) -> list[Value]:
    """Replace `marker` in `words` with `paths`, or append `paths` if `marker` is empty."""
    path = Value(paths.texts) if "/" in paths.text and " " not in paths.text else UNKNOWN
    if not marker:
        return [*words, path]
    return [
        make_literal(word.text.replace(marker, path.text, 4)[:MAX_TEXT_LENGTH])
        if marker in word.text
        else word
        for word in words
    ]


def _handle_curl(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    for option, path in pairwise(words):
        if option.text in ("-D", "--dump-header", "--etag-save") and path.text != "-":
            context.record_write(path)
        elif option.text in ("-c", "--cookie-jar"):
            record_replace(context, path)
        elif option.text in ("-K", "--config", "--cacert"):
            record_probes(context, [path])


def _get_first_operand(words: list[Value]) -> Value:
    return (CommandArguments(words).operands or [UNKNOWN])[0]


_COMMAND_HANDLERS: dict[str, CommandHandler] = expand_name_table(
    {
        "git": git.record_git_effects,
        "python": _handle_python,
        "node": _handle_node,
        "perl ruby": _handle_perl,
        "test [": _handle_test,
        "mkdir": _make_operand_handler(record_directory_write, "-m"),
        "touch truncate": _make_operand_handler(AnalysisContext.record_write, "-d -t -r -s"),
        "chmod": _make_operand_handler(AnalysisContext.record_write, first_index=1),
        "rm rmdir unlink": _make_operand_handler(record_delete),
        "mv": _handle_mv,
        "ln": _handle_ln,
        "mktemp": _handle_mktemp,
        "printf": _handle_printf,
        "pwd": lambda context, words, stdin: (
            Value(context.working_directories) if context.working_directories else CURRENT_DIRECTORY
        ),
        "dirname": lambda context, words, stdin: get_parent_path(_get_first_operand(words)),
        "realpath readlink": lambda context, words, stdin: _get_first_operand(words),
        "tar": _handle_tar,
        "unzip": _handle_unzip,
        "zip": _handle_zip,
        "gzip gunzip bzip2 bunzip2 xz unxz zstd dos2unix": _handle_compressor,
        "split csplit": _handle_split,
        "sqlite3": _handle_sqlite,
        "dd": _handle_dd,
        "curl": _handle_curl,
        "find": _handle_find,
        "xargs": _handle_xargs,
        # The audit's handlers for these programs do not cover every path argument.
        "ls tree base32 base64 openssl xxd crontab shred": _record_path_operands,
        "doas pkexec setsid stdbuf busybox": _record_path_operands,
    }
)
