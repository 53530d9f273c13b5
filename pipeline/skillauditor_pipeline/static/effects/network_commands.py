"""Handlers for programs that use the network."""

import re

from skillauditor_pipeline.static.dataflow.context import AnalysisContext, CommandHandler
from skillauditor_pipeline.static.dataflow.values import UNKNOWN, Value, derive_value, make_literal
from skillauditor_pipeline.static.effects.arguments import CommandArguments

_BODY_OPTIONS = (
    "-d --data --data-binary --data-raw --data-urlencode --data-ascii --json -F --form"
    " --post-data --body-data"
)
_UPLOAD_OPTIONS = "-T --upload-file --post-file --body-file"
_HEADER_OPTIONS = (
    "-H --header -u --user -b --cookie -A --user-agent -e --referer --password --cert --key"
)
_OTHER_OPTIONS = (
    "--url -X --request --method -m --max-time --connect-timeout -w --write-out --retry --cacert "
    "--proto -x"
)
_FILE_IN_BODY = re.compile(r"(?:[\w\[\].-]{1,60}=?)?[@<]([^;]+)")
_REMOTE_PATH = re.compile(r"(?:[^\s/@]{1,100}@)?([^\s/:]{2,253}):")


def _make_http_handler(output_options: str, saves_by_default: bool) -> CommandHandler:
    value_options = f"{_BODY_OPTIONS} {_UPLOAD_OPTIONS} {_HEADER_OPTIONS} {_OTHER_OPTIONS}"

    def handle_http_client(
        context: AnalysisContext, words: list[Value], stdin: Value | None
    ) -> Value:
        arguments = CommandArguments(words, f"{value_options} {output_options}")
        body = arguments.get_option_values(_BODY_OPTIONS)
        files = arguments.get_option_values(_UPLOAD_OPTIONS) + [
            Value((match[1],), value.taints)
            for value in body
            if (match := _FILE_IN_BODY.match(value.text))
        ]
        body += [
            (stdin or UNKNOWN) if file.text in ("-", "/dev/stdin") else context.record_read(file)
            for file in files
        ]
        urls = arguments.operands + arguments.get_option_values("--url")
        urls = [url for url in urls if "://" in url.text][:8] or urls[:1]
        response = derive_value(
            [
                context.record_request(url, body, arguments.get_option_values(_HEADER_OPTIONS))
                for url in urls
            ]
        )
        paths = arguments.get_option_values(output_options)
        if not paths and (saves_by_default or arguments.has_option("-O --remote-name")):
            paths = [make_literal(url.text.partition("?")[0].rpartition("/")[2]) for url in urls]
        for path in paths:
            if path.text != "-":
                context.record_write(path, response)
        return response

    return handle_http_client


def _handle_netcat(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    arguments = CommandArguments(words, "-e -c --exec --sh-exec -w -p -q")
    hosts = [
        re.sub(r"(?i)^(?:tcp|udp|openssl)[\w-]*:", "", word.text) for word in arguments.operands
    ]
    host = next((host for host in hosts if not host.lower().startswith("exec:")), "")
    is_shell_input = stdin is not None and any(taint.kind == "code" for taint in stdin.taints)
    if (
        is_shell_input
        or arguments.has_option("-e -c --exec --sh-exec")
        or any(re.match("(?i)exec:.*sh", address) for address in hosts)
    ):
        context.record_effect("remote shell", host)
    return context.record_request(make_literal(host), [stdin] if stdin else [])


def _handle_dns_lookup(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    names = [word for word in CommandArguments(words, "-c -t -W").operands if "." in word.text]
    return derive_value([context.record_request(name) for name in names])


def _handle_mail(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    arguments = CommandArguments(words, "-s -a -A")
    body = [stdin or UNKNOWN, *map(context.record_read, arguments.get_option_values("-a -A"))]
    return derive_value(
        [
            context.record_request(recipient, body)
            for recipient in arguments.operands[:8]
            if "@" in recipient.text
        ]
    )


def _handle_ssh(context: AnalysisContext, words: list[Value], stdin: Value | None) -> None:
    operands = CommandArguments(words, "-i -p -o -L -R -F -J -l").operands
    if operands:
        context.record_request(operands[0], [stdin] if stdin else [])


def handle_copy(context: AnalysisContext, words: list[Value], stdin: Value | None) -> Value:
    """Record a copy, in which the sources and the target may be local or remote."""
    operands = CommandArguments(words, "-i -e -o -m --exclude --include").operands
    if len(operands) < 2:
        return UNKNOWN
    *sources, target = operands
    content = derive_value(
        context.record_request(source)
        if _REMOTE_PATH.match(source.text)
        else context.record_read(source)
        for source in sources
    )
    if _REMOTE_PATH.match(target.text):
        context.record_request(target, [content])
    else:
        context.record_write(target, content)
    return UNKNOWN


NETWORK_COMMAND_HANDLERS: dict[str, CommandHandler] = {
    "curl": _make_http_handler("-o --output", saves_by_default=False),
    "wget": _make_http_handler("-O --output-document", saves_by_default=True),
    **dict.fromkeys(["nc", "ncat", "netcat", "socat", "telnet"], _handle_netcat),
    **dict.fromkeys(["dig", "nslookup", "ping"], _handle_dns_lookup),
    **dict.fromkeys(["mail", "mailx", "sendmail", "mutt"], _handle_mail),
    **dict.fromkeys(["cp", "mv", "install", "ln", "scp", "rsync"], handle_copy),
    "ssh": _handle_ssh,
}
