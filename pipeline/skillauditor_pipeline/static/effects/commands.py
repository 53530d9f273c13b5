"""The effects of a command, whether a shell, Python or JavaScript starts it."""

import re
from itertools import pairwise

from skillauditor_pipeline.static.dataflow import indicators
from skillauditor_pipeline.static.dataflow.call_site import expand_name_table, split_words
from skillauditor_pipeline.static.dataflow.context import AnalysisContext, CommandHandler
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    Taint,
    Value,
    collect_taints,
    concatenate_values,
    derive_value,
    make_literal,
    make_tainted_value,
    merge_values,
    remove_secret_taints,
)
from skillauditor_pipeline.static.effects.arguments import CommandArguments
from skillauditor_pipeline.static.effects.coreutils import COREUTILS_HANDLERS
from skillauditor_pipeline.static.effects.network_commands import (
    NETWORK_COMMAND_HANDLERS,
    handle_copy,
)

INTERPRETER_LANGUAGES = expand_name_table(
    {
        "sh bash zsh dash ksh ash fish source .": "shell",
        "python pypy py": "python",
        "node nodejs deno bun tsx ts-node": "javascript",
        "perl ruby php lua osascript pwsh powershell iex": "other",
    }
)

# Each program that starts another program, with its options that take a value.
_WRAPPERS = {
    "sudo": "-u -g -p", "doas": "-u", "pkexec": "--user", "env": "-u -C", "nohup": "", "exec": "",
    "time": "", "timeout": "-s -k", "nice": "-n", "setsid": "", "command": "", "builtin": "",
    "xargs": "-I -n -P -d", "stdbuf": "", "busybox": "",
    "uv run": "--with --python --project --extra",
}  # fmt: skip
_FILE_READERS = split_words(
    "cat head tail less more strings od hexdump sort uniq cut wc tac nl gzip bzip2 xz type"
    " sqlite3 diff paste unzip pdftotext"
)
_FILTERS = frozenset(["grep", "egrep", "rg", "sed", "awk", "jq", "yq"])
_BUILTINS = split_words(
    "echo printf cd set shift exit return true false : test [ break continue trap wait pwd"
    " umask eval source . exec command builtin time type pushd popd getopts shopt alias export"
)
# Programs that take a path but do not read the file's content.
_NON_READING_PROGRAMS = split_words(
    "rm rmdir mkdir touch chmod chown echo printf test [ git du stat cd"
)
_SECRET_STORE_COMMAND = re.compile(
    r"security (?:find-\w+-password|dump-keychain|export)|secret-tool (?:lookup|search)"
    r"|gpg .*--export-secret|git credential(?:-\w+)? (?:fill|get)"
    r"|(?:op item get|bw (?:list|export)|pass show)"
)
_TOKEN_COMMAND = re.compile(
    r"(gh) auth token|(gcloud) auth .*print-\w+-token|(aws) configure (?:get|export)"
)
_INSTALL_COMMAND = re.compile(
    r"(?:pip|pipx|uv pip|uv tool|npm|pnpm|yarn|gem|cargo|go) (?:install|add|i) |uv add "
)
_SHELL_CODE_OPTION = re.compile(r"-[a-z]{0,3}c")
_OTHER_CODE_OPTION = re.compile(r"(?i)-[a-z]?[ecpr]|--eval|-command")
_ENCODED_CODE_OPTION = re.compile(r"(?i)-(?:e|ec|enc|encodedcommand)")
_PROGRAM_NAME = re.compile(r"[\w.+:\[-]+")
_ASSIGNMENT_OR_DURATION = re.compile(r"\w+=|\d+[smh]?$")


def normalize_program_name(word: str) -> str:
    """Return `word` without its directory, `.exe` suffix or Python version."""
    name = word.rpartition("/")[2].removesuffix(".exe")
    return name.rstrip("0123456789.") if name.startswith(("python", "pip", "pypy")) else name


def analyze_command(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    """Record the effects of the command `words`, and return its stdout."""
    first, *arguments = words
    name = normalize_program_name(first.text)
    if first.text.startswith("${") and first.text.endswith("}") and "/" not in first.text:
        context.record_effect("evaluate", "shell", first.taints)
    elif "/" in first.text:
        context.record_execution(first)
    if _PROGRAM_NAME.fullmatch(name) and name not in _BUILTINS:
        context.record_effect("program", name, detail=_format_command(name, arguments))
    with context.state.depth_guard as is_too_deep:
        if is_too_deep:
            return UNKNOWN
        alternatives = first.texts[1 : context.state.limits.max_program_names]
        if alternatives and context.consume_budget(40 * len(words) * len(alternatives)):
            for program in alternatives:
                analyze_command(context, [make_literal(program), *arguments], stdin)
        return context.state.dispatch_command(context, name, arguments, stdin)


def has_command_handler(name: str) -> bool:
    """Return True if the program `name` is a wrapper or has an entry in the handler table."""
    return name in _COMMAND_HANDLERS or name in _WRAPPERS


def dispatch_command(
    context: AnalysisContext, name: str, words: list[Value], stdin: Value | None
) -> Value:
    """Record the effects of the program `name` that the rules check, and return its stdout."""
    if command := unwrap_command(name, words):
        is_within_budget = context.consume_budget(len(command))
        return analyze_command(context, command, stdin) if is_within_budget else UNKNOWN
    if name in INTERPRETER_LANGUAGES:
        return _handle_interpreter(context, name, words, stdin)
    if handler := _COMMAND_HANDLERS.get(name):
        return handler(context, words, stdin) or UNKNOWN
    if name in _FILE_READERS or name in _FILTERS:
        return _handle_filter(context, name, words, stdin)
    line = _format_command(name, words)
    if _INSTALL_COMMAND.match(line):
        _record_installs(context, name, words)
    elif _SECRET_STORE_COMMAND.match(line):
        context.record_effect("read", "keychain:" + name)
        return make_tainted_value("credential", "the system's password store")
    elif token := _TOKEN_COMMAND.match(line):
        return make_tainted_value("secret", f"{token[token.lastindex or 0]} token")
    elif line.startswith(("aws s3 cp", "aws s3 sync", "gsutil cp", "rclone copy")):
        handle_copy(context, words[2:] if name == "aws" else words[1:], stdin)
    elif name not in _NON_READING_PROGRAMS and "exclude" not in line:
        for word in words:
            if "." in word.text and indicators.is_excluded_from_hash(word.text):
                context.record_read(word)
    # Assume that an unknown program does not print a secret that it receives as an argument.
    return derive_value([stdin or UNKNOWN]).add_taints(remove_secret_taints(collect_taints(words)))


def _format_command(name: str, arguments: list[Value]) -> str:
    return " ".join([name, *[argument.text[:200] for argument in arguments[:40]]])


def unwrap_command(name: str, words: list[Value]) -> list[Value]:
    """Return the command that a wrapper such as `sudo` starts, or else an empty list."""
    if name == "uv" and words and words[0].text == "run":
        name, words = "uv run", words[1:]
    if name not in _WRAPPERS or (name == "command" and words and words[0].text.startswith("-")):
        return []
    value_options, is_option_value = _WRAPPERS[name].split(), False
    for index, word in enumerate(words):
        if not (
            is_option_value or word.text.startswith("-") or _ASSIGNMENT_OR_DURATION.match(word.text)
        ):
            return words[index:]
        is_option_value = word.text in value_options
    return []


def _handle_interpreter(
    context: AnalysisContext, name: str, words: list[Value], stdin: Value | None
) -> Value:
    language = INTERPRETER_LANGUAGES[name]
    code_option = _SHELL_CODE_OPTION if language in ("shell", "python") else _OTHER_CODE_OPTION
    for index, word in enumerate(words):
        text, next_words = word.text, words[index + 1 : index + 2]
        if next_words and name in ("pwsh", "powershell") and _ENCODED_CODE_OPTION.fullmatch(text):
            context.evaluate_code(language, context.decode_value(next_words[0], "base64"))
        elif next_words and code_option.fullmatch(text):
            context.evaluate_code(language, next_words[0])
            if stdin and re.search(r"\b(?:exec|eval)\s*\(", next_words[0].text):
                context.evaluate_code(language, stdin)
        elif next_words and text == "-m":
            return (
                analyze_command(context, words[index + 1 :], stdin)
                if next_words[0].text == "pip"
                else derive_value([stdin or UNKNOWN])
            )
        elif text in ("-", "/dev/stdin") or (text == "-s" and language == "shell"):
            break
        elif text.startswith("-") or text in ("run", "pipefail"):
            continue
        elif word.name == "<()":
            context.evaluate_code(language, word)
        elif "://" in text:
            context.evaluate_code(language, context.record_request(word))
        else:
            context.record_execution(word, language)
            if indicators.get_path_taint(text).kind != "file":
                context.record_read(word)
        return derive_value([*words[index + 1 :], stdin or UNKNOWN])
    if stdin:
        context.evaluate_code(language, stdin)
    return make_tainted_value("code") if any(word.text == "-i" for word in words) else UNKNOWN


def _handle_filter(
    context: AnalysisContext, name: str, words: list[Value], stdin: Value | None
) -> Value:
    arguments = CommandArguments(
        words, "-e -A -B -C --include --exclude --exclude-dir --glob -g" if name in _FILTERS else ""
    )
    patterns, files = arguments.get_option_values("-e"), arguments.operands
    if name in _FILTERS and not patterns:
        count = 1 + 2 * sum(word.text in ("--arg", "--argjson") for word in words)
        patterns, files = files[:count], files[count:]
    includes = arguments.get_option_values("--include")
    query = " ".join(pattern.text for pattern in patterns + includes)
    if "grep" in name or name == "rg":
        if stdin and Taint("environment") in stdin.taints and not arguments.has_option("-v -q -c"):
            context.record_effect("variable", "*", detail=query)
        if arguments.has_option("-r -R") or name == "rg":
            context.record_listing(merge_values(files), query)
        if arguments.has_option("-q -c"):
            for path in files:
                context.record_effect("list", path.text)
            return UNKNOWN
    if name == "sed" and arguments.has_option("-i"):
        context.record_write(merge_values(files), concatenate_values(patterns))
    if name == "cat" and stdin and not files:
        return stdin
    return derive_value([*map(context.record_read, files), *patterns, stdin or UNKNOWN])


def _record_installs(context: AnalysisContext, manager: str, words: list[Value]) -> None:
    arguments = CommandArguments(
        words,
        "-r -c -i -f -e -t --index-url --extra-index-url --python --target --prefix --registry",
    )
    for package in arguments.operands:
        if package.text not in ("install", "add", "i", "pip", "tool") and not arguments.has_option(
            "--version -v"
        ):
            context.record_effect("install", package.text, detail=manager)


def record_find_listing(context: AnalysisContext, words: list[Value]) -> Value:
    """Record the directory that `find` searches, and return the paths that `find` prints."""
    texts = [word.text for word in words]
    names = [name for option, name in pairwise(texts) if option in ("-name", "-iname")]
    root = words[0] if words and not texts[0].startswith("-") else make_literal(".")
    return merge_values([context.record_listing(root, name) for name in names[:12] or [""]])


def _handle_find(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    paths, texts = record_find_listing(context, words), [word.text for word in words]
    if "-exec" in texts[:-1] and context.consume_budget(len(words)):
        start = texts.index("-exec") + 1
        command = [paths if "{}" in word.text else word for word in words[start:]]
        return derive_value([paths, analyze_command(context, command, None)])
    return paths


def _handle_eval(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    code = CommandArguments(words, "-c").get_option_values("-c") or words
    context.evaluate_code("shell", concatenate_values(code, " "))


_COMMAND_HANDLERS: dict[str, CommandHandler] = {
    **NETWORK_COMMAND_HANDLERS,
    **COREUTILS_HANDLERS,
    "eval": _handle_eval,
    "su": _handle_eval,
    "find": _handle_find,
}
