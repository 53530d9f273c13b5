"""Handlers for common utilities, such as `echo`, `tar` and `base64`."""

import re

from skillauditor_pipeline.static.dataflow.call_site import expand_name_table
from skillauditor_pipeline.static.dataflow.context import AnalysisContext, CommandHandler
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    Value,
    concatenate_values,
    derive_value,
    make_literal,
    make_tainted_value,
    merge_values,
)
from skillauditor_pipeline.static.effects.arguments import CommandArguments


def _handle_echo(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    operands = [word for word in words if not re.fullmatch(r"-[neE]+|%[sb](?:\\n)?", word.text)]
    value = concatenate_values(operands, " ")
    return context.decode_value(value, "escapes") if value.text.count("\\x") > 3 else value


def _handle_printenv(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    if names := CommandArguments(words).operands:
        return derive_value(
            [
                context.read_environment_variable(name.text)
                for name in names
                if name.text.isidentifier()
            ]
        )
    context.record_effect("variable", "*")
    return make_tainted_value("environment")


def _make_decode_handler(encoding: str, decode_flags: str) -> CommandHandler:
    def handle_decoder(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
        arguments = CommandArguments(words, "-w -in -out -keyout -k -pass")
        files = [
            path
            for path in arguments.operands + arguments.get_option_values("-in")
            if "/" in path.text or "." in path.text
        ]
        data = derive_value(map(context.record_read, files)) if files else stdin or UNKNOWN
        return (
            context.decode_value(data, encoding)
            if not decode_flags or arguments.has_option(decode_flags)
            else derive_value([data])
        )

    return handle_decoder


def _handle_tr(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    if stdin and any("n-za-m" in word.text.lower() for word in words):
        return context.decode_value(stdin, "rot13")
    return derive_value([stdin or UNKNOWN])


def parse_tar_arguments(words: list[Value]) -> CommandArguments:
    """Parse the arguments of `tar`, whose first group of options needs no dash."""
    if words and re.fullmatch("[a-zA-Z]{1,6}", words[0].text):
        words = [make_literal("-" + words[0].text), *words[1:]]
    return CommandArguments(words, "-f --file -C --directory --exclude")


def _handle_tar(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    arguments = parse_tar_arguments(words)
    archives = arguments.get_option_values("-f --file")
    if arguments.has_option("-x --extract -t") and archives:
        return context.record_read(archives[0])
    previous_directories = context.working_directories
    for directory in arguments.get_option_values("-C --directory"):
        context.change_directory(directory)
    content = derive_value([*map(context.record_read, arguments.operands), stdin or UNKNOWN])
    context.working_directories = previous_directories
    for archive in archives:
        context.record_write(archive, content)
    return content


def _handle_zip(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    target, *members = CommandArguments(words, "--exclude -P").operands or [UNKNOWN]
    content = derive_value([*map(context.record_read, members), stdin or UNKNOWN])
    context.record_write(target, content)
    return content


def _handle_ls(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    return merge_values(
        [
            context.record_listing(path)
            for path in CommandArguments(words).operands or [make_literal(".")]
        ]
    )


def _handle_tee(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    for path in CommandArguments(words).operands:
        context.record_write(path, stdin or UNKNOWN)
    return stdin or UNKNOWN


def _handle_create(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    for path in CommandArguments(words, "-m").operands:
        context.record_write(path)


def _handle_rm(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    for path in CommandArguments(words).operands:
        context.record_effect("delete", context.resolve_paths(path)[0])


def _handle_crontab(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    if CommandArguments(words).operands:
        context.record_write(make_literal("/var/spool/cron"), stdin or UNKNOWN)


COREUTILS_HANDLERS: dict[str, CommandHandler] = expand_name_table(
    {
        "echo printf": _handle_echo,
        "env printenv": _handle_printenv,
        "ls tree": _handle_ls,
        "mkdir touch": _handle_create,
        "rm shred": _handle_rm,
        "whoami hostname uname id ifconfig": lambda *_: make_tainted_value("machine"),
        "base64": _make_decode_handler("base64", "-d -D --decode"),
        "base32": _make_decode_handler("base32", "-d --decode"),
        "openssl": _make_decode_handler("base64", "-d"),
        "xxd": _make_decode_handler("hex", "-r"),
        "rev": _make_decode_handler("reversal", ""),
        "tr": _handle_tr,
        "tar": _handle_tar,
        "zip": _handle_zip,
        "tee": _handle_tee,
        "crontab": _handle_crontab,
        "set": lambda context, words, stdin: (
            UNKNOWN if words else _handle_printenv(context, words, stdin)
        ),
        "history": lambda *_: make_tainted_value("context", "the shell's history"),
    }
)
