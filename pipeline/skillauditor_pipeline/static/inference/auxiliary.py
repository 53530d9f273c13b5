"""Line-by-line analysis of Makefiles and of awk, jq, Perl and Ruby scripts."""

import posixpath
import re

from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import UNKNOWN_TEXT, make_literal
from skillauditor_pipeline.static.inference.text_filters import record_filter_script_effects

MAX_LINE_LENGTH = 2000

_FILE_NAME = r"""(?:["']([^"'$#]*)["'])?"""
_FILE_WRITE = re.compile(
    rf"""\bopen\b[^,]{{1,40}}, *["']>>?(?::[^"']*["'], *|["'], *|){_FILE_NAME}"""
    rf"""|\b(?:File\.write|mkdir(?:_p)?|make_path)[ (] *{_FILE_NAME}"""
    rf"""|\b(?:File|CSV)\.open\({_FILE_NAME}[^,]{{0,200}}, *["'][wa]"""
)
_FILE_READ = re.compile(
    rf"""\bopen\b[^,]{{1,40}}, *["']<(?::[^"']*["'], *|["'], *|){_FILE_NAME}"""
    rf"""|\b(?:(?:File|CSV)\.(?:read\w*|foreach)|Dir\.\w+|glob)[ (] *{_FILE_NAME}|<>()"""
)
_BACKTICK_COMMAND = re.compile(r"`([^`]+)`|\bqx[({]([^)}]+)")
_MAKE_VARIABLE = re.compile(r"(?<!\$)\$(?:\([^()]*\)|[@<^*])")


def analyze_auxiliary_file(context: AnalysisContext) -> None:
    """Record the effects of the source of `context`, if its file type is supported."""
    name = posixpath.basename(context.source.file)
    extension = "mk" if name.lower() == "makefile" else name.rpartition(".")[2]
    if extension not in ("mk", "awk", "jq", "pl", "rb"):
        return
    for row, full_line in enumerate(context.source.text.split("\n")):
        context.row, line = row, full_line[:MAX_LINE_LENGTH]
        if line.lstrip().startswith("#"):
            continue
        if extension in ("awk", "jq"):
            record_filter_script_effects(context, extension, line)
        elif extension != "mk":
            _analyze_script_line(context, line)
        elif line.startswith("\t"):
            recipe = _MAKE_VARIABLE.sub(UNKNOWN_TEXT, line.lstrip("\t@-+ ")).replace("$$", "$")
            context.evaluate_code("shell", make_literal(recipe))


def _analyze_script_line(context: AnalysisContext, line: str) -> None:
    for pattern, record_access in (
        (_FILE_WRITE, context.record_write),
        (_FILE_READ, context.record_read),
    ):
        for names in pattern.findall(line):
            record_access(make_literal("".join(names) or UNKNOWN_TEXT))
    for commands in _BACKTICK_COMMAND.findall(line):
        context.record_effect("program", "sh", detail="sh")
        context.evaluate_code("shell", make_literal("".join(commands)))
