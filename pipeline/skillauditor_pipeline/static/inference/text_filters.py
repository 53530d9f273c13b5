"""The file operands of text filters, and the effects of awk and jq scripts."""

import re

from skillauditor_pipeline.static.dataflow.call_site import expand_name_table
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import UNKNOWN, Value, make_literal
from skillauditor_pipeline.static.effects.arguments import CommandArguments
from skillauditor_pipeline.static.inference.path_access import (
    CURRENT_DIRECTORY,
    record_probes,
    record_replace,
)

# Each program's options that take a value. The first operand of a scripted filter is a pattern or a
# script.
_SCRIPTED_FILTERS = expand_name_table(
    {
        "grep egrep fgrep zgrep": "-e -f -m -A -B -C --include --exclude --exclude-dir",
        "rg": "-e -f -m -A -B -C -g -t -T -r --glob --type",
        "sed": "-e -f --expression",
        "awk gawk mawk": "-f -F -v",
        "jq yq": "-f --from-file --indent -L",
    }
)
_PLAIN_FILTERS = expand_name_table(
    {
        "cat tac rev zcat wc comm md5sum sha1sum sha256sum sha512sum cksum b2sum": "",
        "head tail": "-n -c",
        "cut": "-d -f -c -b",
        "sort": "-k -t -o -S -T",
        "uniq": "-f -s -w",
        "paste": "-d",
        "join": "-t -1 -2 -j -a -v -e -o",
        "column": "-s -o -c -N",
        "diff cmp": "-U -C -x -I -L --label --exclude",
        "nl": "-b -n -s -w -v",
        "fold fmt expand unexpand": "-w -t",
        "shuf": "-n -i -o",
        "iconv": "-f -t -o",
        "od hexdump strings": "-A -t -N -j -n -s -e",
        "shasum": "-a",
        "stat": "-c --format --printf",
        "du": "-d --max-depth --exclude",
        "df file": "",
    }
)
PROGRAM_NAMES = frozenset([*_SCRIPTED_FILTERS, *_PLAIN_FILTERS])

_VARIABLE = re.compile(r'ENVIRON\["(\w+)"\]|(?:\$ENV|\benv)\.(\w+)')
_AWK_COMMAND = re.compile(
    r'(?:(?<!\|)\| *|system\( *)"([a-z][^"]{0,300})"|"([^"]{1,300})" *\| *getline'
)
_AWK_REDIRECT = re.compile(
    r'\bprintf?\b(?:"[^"\n]{0,200}"|[^;}\n">()]|\([^()\n]{0,200}\)){0,200}'
    r'>>? *(?:\(? *"([^"]*)")?( *[\w$(])?'
)


def record_filter_effects(
    context: AnalysisContext, name: str, words: list[Value], stdin: Value | None
) -> Value:
    """Record the files that the filter `name` reads and writes, and return its stdout."""
    if name in ("jq", "yq"):
        words = _remove_jq_bindings(context, words)
    arguments = CommandArguments(words, _SCRIPTED_FILTERS.get(name) or _PLAIN_FILTERS[name])
    files = arguments.operands
    if name in _SCRIPTED_FILTERS:
        script_files, scripts = (
            arguments.get_option_values("-f --from-file"),
            arguments.get_option_values("-e --expression"),
        )
        if not script_files and not scripts:
            scripts, files = files[:1], files[1:]
        record_probes(context, script_files)
        for script in scripts if name.endswith(("awk", "q")) else []:
            record_filter_script_effects(context, name, script.text)
        files = [file for file in files if not re.match(r"\w+=", file.text)]
    is_recursive = (
        name == "du"
        or (name == "rg" and not stdin)
        or ("grep" in name and arguments.has_option("-r -R"))
    )
    # A list of checksums names more files.
    if (is_recursive and not files) or (
        name.endswith("sum") and arguments.has_option("-c --check")
    ):
        record_probes(context, [CURRENT_DIRECTORY])
    for path in files:
        context.record_read(path)
        if name in ("sed", "yq") and arguments.has_option("-i --in-place --inplace"):
            record_replace(context, path)
    for path in arguments.get_option_values("-o") if name in ("sort", "shuf", "iconv") else []:
        context.record_write(path)
    return stdin if stdin and name == "cat" and not files else UNKNOWN


def _remove_jq_bindings(context: AnalysisContext, words: list[Value]) -> list[Value]:
    retained, rest = [], iter(words)
    for word in rest:
        if word.text not in ("--arg", "--argjson", "--slurpfile", "--rawfile"):
            retained.append(word)
            continue
        _, value = next(rest, None), next(rest, None)
        record_probes(context, [value] if value and word.text.endswith("file") else [])
    return retained


def record_filter_script_effects(context: AnalysisContext, name: str, script: str) -> None:
    """Record the variables that an awk or jq script reads, and awk's commands and writes."""
    for names in _VARIABLE.findall(script):
        context.read_environment_variable("".join(names))
    if not name.endswith("awk") or not context.consume_budget(len(script)):
        return
    for commands in _AWK_COMMAND.findall(script):
        context.record_effect("program", "sh", detail="sh")
        context.evaluate_code("shell", make_literal("".join(commands)))
    for prefix, suffix in _AWK_REDIRECT.findall(script):
        context.record_write(make_literal(prefix + UNKNOWN.text * bool(suffix or not prefix)))
