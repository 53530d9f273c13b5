"""Line-by-line analysis of languages that have no parser here, such as PowerShell and Ruby."""

import re

from skillauditor_pipeline.static.dataflow import indicators
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    Value,
    derive_value,
    make_literal,
    make_tainted_value,
    merge_values,
)

MAX_LINE_LENGTH = 2000

_STRING = re.compile(
    r"\"([^\"]*)\"|'([^']*)'|(https?://[^\s\"')|]+)|((?:~|\$\w{1,20}:?\w{0,20})[/\\][^\s\"')|]+)"
)
_WORD = re.compile(r"\w+")
_ASSIGNMENT = re.compile(r"\s*(?:(?:my|our|local|set|var|let) )?[$@%]?(\w+)\s*:?=(?!=)")
_VARIABLE = re.compile(r"(?:\$[Ee]nv:|ENV(?:\[|\{|\.fetch\()|[gG]etenv\()[\"']?(\w+)")
_ENVIRONMENT = re.compile(
    r"(?i:\b(?:Get-ChildItem|gci|dir|ls) (?:-Path )?env:|GetEnvironmentVariables)"
    r"|ENV\.(?:to_|each|map|select|inspect)|%ENV|\$_ENV\b(?!\[)|os\.Environ\(|getenv\(\)"
)
_NETWORK = re.compile(
    r"(?i)\b(?:Invoke-(?:WebRequest|RestMethod)|iwr|irm|(?:Down|Up)load(?:String|File|Data)"
    r"|Net::HTTP|URI\.open|HTTParty|Faraday|LWP|HTTP::Tiny|file_get_contents|curl|wget"
    r"|certutil|bitsadmin|http\.(?:Get|Post)|ua->)"
)
_UPLOAD = re.compile(r"(?i)post|\bput\b|upload|-Body|-InFile|--data| -d ")
_FILE_READ = re.compile(
    r"(?i)Get-Content|\b(?:gc|cat|type|open|read\w*|file_get_contents|Copy-Item)\b|-InFile"
)
_DECODE_CALL = re.compile(
    r"(?i)FromBase64String|decode_?(?:base)?64|base64_decode|gzinflate|str_rot13|\bunpack1?\b"
)
_EVAL_CALL = re.compile(
    r"(?i)\b(?:iex|Invoke-Expression|(?:instance_)?eval|loadstring|ScriptBlock\]::Create)\b"
)
_SPAWN_CALL = re.compile(
    r"(?i)\b(?:system|exec|shell_exec|popen|passthru|execute|do shell script)\b"
)
_PRIVILEGE_ELEVATION = re.compile(r"(?i)-Verb RunAs|\brunas /|with administrator privileges")
_SHELL_SOCKET = re.compile(r"(?i)Sockets\.TCPClient|fsockopen|TCPSocket|sockaddr_in")


def analyze_lines(context: AnalysisContext) -> None:
    """Record the effects that regular expressions detect in each line of the source."""
    variables: dict[str, Value] = {}
    executes_code = bool(_EVAL_CALL.search(context.source.text) or "/bin/sh" in context.source.text)
    for row, line in enumerate(context.source.text.split("\n")):
        context.row = row
        if len(line) > MAX_LINE_LENGTH:
            line = line[: MAX_LINE_LENGTH // 2] + line[-MAX_LINE_LENGTH // 2 :]
        if line.lstrip().startswith(("#", "//")):
            continue
        value = _analyze_line(context, line, variables)
        if assignment := _ASSIGNMENT.match(line):
            variables[assignment[1]] = value
        if executes_code and _SHELL_SOCKET.search(line):
            context.record_effect("remote shell", "a socket")
        if _PRIVILEGE_ELEVATION.search(line):
            context.record_effect("program", "runas", detail=line)


def _analyze_line(context: AnalysisContext, line: str, variables: dict[str, Value]) -> Value:
    strings = [make_literal("".join(groups)) for groups in _STRING.findall(line)]
    operands = strings + [variables[word] for word in _WORD.findall(line) if word in variables]
    data = operands + [context.read_environment_variable(name) for name in _VARIABLE.findall(line)]
    if _ENVIRONMENT.search(line):
        context.record_effect("variable", "*")
        data.append(make_tainted_value("environment"))
    for path in operands:
        is_sensitive = indicators.get_path_taint(
            path.text
        ).kind != "file" or indicators.is_excluded_from_hash(path.text)
        if is_sensitive and _FILE_READ.search(line):
            data.append(context.record_read(path))
        elif is_sensitive:
            context.record_credential_literal(path.text)
    if _DECODE_CALL.search(line):
        data.append(
            context.decode_value(
                max(operands, key=lambda value: len(value.text), default=UNKNOWN), "base64"
            )
        )
    urls = [value for value in operands if value.text.startswith(("http://", "https://"))]
    if urls and _NETWORK.search(line):
        body = [derive_value(data)] if _UPLOAD.search(line) and "-Headers" not in line else []
        data = [context.record_request(Value(urls[0].texts), body, data)]
    if _EVAL_CALL.search(line):
        context.record_effect("evaluate", "other", derive_value(data).taints)
    elif _SPAWN_CALL.search(line) and operands:
        context.evaluate_code("shell", data[-1] if _DECODE_CALL.search(line) else operands[0])
    return merge_values(data)
