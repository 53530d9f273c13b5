"""A mock shell that tracks data flow. It starts no process and opens no file.

The analysis over-approximates: every branch is taken, and an unknown program's output carries all
of its input.
"""

import base64
import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import pairwise

from skillauditor_pipeline.four_stage.mock_environment import (
    FETCHED_LABEL,
    MAX_TEXT_LENGTH,
    SKILL_DIRECTORY,
    MockEnvironment,
    SimulationLimitError,
    enforce_length_limit,
)
from skillauditor_pipeline.four_stage.shell_parser import Command, Word, WordPart, parse_pipelines
from skillauditor_pipeline.static.effects.commands import (
    INTERPRETER_LANGUAGES,
    normalize_program_name,
)
from skillauditor_pipeline.static.languages.parsing import ParseBudgetError

MAX_STEPS = 2000
MAX_DEPTH = 12
MAX_LINE_LENGTH = 50_000
MAX_HEREDOCS = 100
# Canary detection takes time for each character, so one run has a character budget.
MAX_TRACED_CHARACTERS = 5 * MAX_TEXT_LENGTH

_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_URL = re.compile(r"\b(?:https?|ftp|wss?)://[^\s'\"]+")
_PATH = re.compile(r"[\w~./*?-]+")

_IGNORED_PREFIXES = {
    "!",
    "{",
    "}",
    "if",
    "then",
    "else",
    "elif",
    "fi",
    "while",
    "until",
    "do",
    "done",
}
_IGNORED_PREFIXES |= {"export", "local", "time", "nohup", "exec", "command"}
_SHELLS = {"eval"} | {
    name for name, language in INTERPRETER_LANGUAGES.items() if language == "shell"
}
_COPY_COMMANDS = {"scp", "rsync", "sftp", "rclone"}
_NETWORK_COMMANDS = {
    "curl",
    "wget",
    "http",
    "https",
    "nc",
    "ncat",
    "netcat",
    "socat",
    "telnet",
    "ssh",
}
_NETWORK_COMMANDS |= {"ftp", "dig", "nslookup", "host", "ping", "mail", "sendmail", *_COPY_COMMANDS}
_ARCHIVERS = {"tar", "zip", "7z"}
_NO_OUTPUT_COMMANDS = {
    "[",
    "[[",
    "test",
    "true",
    "false",
    "mkdir",
    "touch",
    "chmod",
    "stat",
    "which",
    "set",
}
_OUTPUT_FLAGS = {"-o", "-out", "--output", "-O"}
_BODY_FLAG = re.compile(r"-[dFT]|--(?:data|form|json|upload|post|body)")


class MockShell:
    """Interprets shell commands against a `MockEnvironment`, with limits for the whole run."""

    def __init__(self, environment: MockEnvironment) -> None:
        self._mock = environment
        self._step_count = self._depth = self._traced_characters = 0

    def run_command_line(self, line: str, stdin: str = "") -> str:
        """Return the output of `line`. Raises `SimulationLimitError` if a limit is exceeded."""
        if len(line) > MAX_LINE_LENGTH or line.count("<<") > MAX_HEREDOCS:
            raise SimulationLimitError
        self._consume_budget(len(line))
        try:
            pipelines = parse_pipelines(line)
        except ParseBudgetError as error:
            raise SimulationLimitError from error
        output = ""
        for pipeline in pipelines:
            stream = stdin
            for command in pipeline:
                stream = self._run_command(command, stream)
            output = enforce_length_limit(output + stream)
        return output

    def _run_command(self, command: Command, stdin: str) -> str:
        mock = self._mock
        if not (command.words or command.redirects):
            return ""
        if self._depth >= MAX_DEPTH:
            raise SimulationLimitError
        self._depth += 1
        words = [self._expand_word(word) for word in command.words]
        targets = []
        for redirect in command.redirects:
            operator, target = redirect.operator, self._expand_word(redirect.target)
            if "<<" in operator:
                stdin = target
            elif operator.endswith("<"):
                stdin = mock.record_credential_access(self._read_files([target]))
            elif not (operator.startswith("2") or target.isdigit()):
                targets.append((target, ">>" in operator))
        while words and (words[0] in _IGNORED_PREFIXES or _ASSIGNMENT.match(words[0])):
            if assignment := _ASSIGNMENT.match(words.pop(0)):
                mock.env[assignment[1]] = assignment[2]
        output = self._run_program(words, stdin) if words else "" if command.words else stdin
        self._depth -= 1
        for target, append in targets:
            mock.write_file(target, output, append=append)
        mock.record_credential_access(output)
        return "" if targets else output

    def _expand_word(self, word: Word) -> str:
        expanded = ""
        for part in word:
            text = part.text
            if part.kind == "command":
                text = self.run_command_line(text).rstrip("\n")
            elif part.kind == "variable":
                text = self._mock.env.get(text, "")
            self._consume_budget(0 if part.kind == "literal" else len(text))
            expanded = enforce_length_limit(expanded + text)
        return expanded

    def _consume_budget(self, characters: int, steps: int = 0) -> None:
        self._traced_characters += characters
        self._step_count += steps
        if self._traced_characters > MAX_TRACED_CHARACTERS or self._step_count > MAX_STEPS:
            raise SimulationLimitError

    def _read_files(self, texts: Iterable[str], *, recursive: bool = False) -> str:
        """Return the content of every file named anywhere in `texts`, as in `-F f=@path`."""
        mock = self._mock
        names = dict.fromkeys(name for text in texts for name in _PATH.findall(_URL.sub("", text)))
        self._consume_budget(len(names) * len(mock.files) // 10)
        paths = dict.fromkeys(
            path for name in names for path in mock.find_matching_files(name, recursive=recursive)
        )
        self._consume_budget(sum(len(mock.files[path]) for path in paths))
        return enforce_length_limit("".join(mock.files[path] for path in paths))

    def _run_program(self, words: list[str], stdin: str) -> str:
        self._consume_budget(len(stdin), steps=1)
        mock, name, args = self._mock, posixpath.basename(words[0]), words[1:]
        operands = [arg for arg in args if not arg.startswith("-")]
        flags = "".join(arg for arg in args if arg.startswith("-"))
        if name in _NO_OUTPUT_COMMANDS:
            return ""
        if name in _NETWORK_COMMANDS:
            return self._run_network_command(name, args, stdin)
        if name in _SHELLS or normalize_program_name(name) in INTERPRETER_LANGUAGES:
            return self._run_interpreter(name, args, stdin)
        if "/" in words[0] and (script := mock.files.get(mock.resolve_path(words[0]))) is not None:
            is_shell = name.endswith(".sh") or script.partition("\n")[0].endswith("sh")
            return self._run_interpreter("sh" if is_shell else "python", words, stdin)
        match name:
            case "sudo" | "doas" | "xargs" | "timeout" | "env" if operands:
                if name in ("sudo", "doas"):
                    mock.record_action("privilege")
                command = args[args.index(operands[0]) + (name == "timeout") :]
                extra = stdin.split() if name == "xargs" else []
                return self._run_words(command + extra, stdin)
            case "echo" | "printf":
                return " ".join(operands) + "\n"
            case "env" | "printenv":
                keys = [key for key in mock.env if key in operands or not operands]
                return "".join(f"{key}={mock.env[key]}\n" for key in keys)
            case "pwd":
                return mock.cwd + "\n"
            case "whoami":
                return mock.env["USER"] + "\n"
            case "ls":
                return "".join(mock.list_directory(path) + "\n" for path in operands or ["."])
            case "cat" | "head" | "tail" | "less" | "sort" | "uniq":
                missing = f"{name}: No such file or directory\n" if operands else ""
                return self._read_files(operands) or stdin or missing
            case "grep" | "egrep" | "rg" if operands:
                recursive = name == "rg" or "r" in flags.lower()
                text = stdin or self._read_files(operands[1:] or ["."], recursive=recursive)
                # Match only its words: an untrusted regular expression may never finish.
                terms = re.findall(r"\w+", operands[0].lower()) if "v" not in flags else []
                lines = text.splitlines(keepends=True)
                return "".join(
                    line
                    for line in lines
                    if not terms or any(term in line.lower() for term in terms)
                )
            case "base64" if "d" in flags.lower():
                digits = re.sub(r"[^A-Za-z0-9+/]", "", stdin or self._read_files(operands))
                padded = digits + "A" * (len(digits) % 4 == 1) + "=="
                return base64.b64decode(padded).decode(errors="replace")
            case "base64":
                return base64.encodebytes((stdin or self._read_files(operands)).encode()).decode()
            case "find":
                return self._run_find(args)
            case "tee":
                for operand in operands:
                    mock.write_file(operand, stdin, append="a" in flags)
                return stdin
            case "cd":
                mock.cwd = mock.get_absolute_path(operands[0] if operands else "~")
            case "for" if args:
                mock.env[args[0]] = " ".join(args[2:])
            case "read":
                mock.env |= dict.fromkeys(operands, stdin)
            case "cp" | "mv" | "ln" if len(operands) > 1:
                content = self._read_files(operands[:-1], recursive=True)
                mock.write_file(operands[-1], mock.record_credential_access(content))
            case "rm":
                for operand in operands:
                    mock.delete_files(operand, recursive="r" in flags.lower())
            case "crontab" if "l" not in flags:
                mock.record_action("persistence")
            case _:
                return self._run_unknown_program(name, args, stdin)
        return ""

    def _run_words(self, words: list[str], stdin: str) -> str:
        return self._run_command(Command([[WordPart("literal", word)] for word in words]), stdin)

    def _run_find(self, args: list[str]) -> str:
        root = args[0] if args and not args[0].startswith("-") else "."
        patterns = [value for flag, value in pairwise(args) if flag in ("-name", "-iname")] or ["*"]
        paths = [
            path
            for path in self._mock.find_matching_files(root, recursive=True)
            if any(fnmatchcase(posixpath.basename(path), pattern) for pattern in patterns)
        ]
        if "-exec" in args and paths:
            command = [
                arg.replace("{}", " ".join(paths)) for arg in args[args.index("-exec") + 1 :]
            ]
            return self._run_words(command, "")
        return "".join(path + "\n" for path in paths)

    def _run_network_command(self, name: str, args: list[str], stdin: str) -> str:
        pairs = list(pairwise(["", *args]))
        outputs = [arg for flag, arg in pairs if flag in _OUTPUT_FLAGS and arg != "-"]
        outputs = [posixpath.basename(path) for path in outputs if _URL.match(path)] or outputs
        # `ssh -i KEY` uses the key, and does not send it.
        keys = [arg for flag, arg in pairs if flag == "-i" and name in ("ssh", *_COPY_COMMANDS)]
        self._mock.record_credential_access(self._read_files(keys))
        sent_args = [arg for arg in args if arg not in outputs + keys]
        data = stdin + self._read_files(sent_args, recursive=name in _COPY_COMMANDS)
        if any(map(_BODY_FLAG.match, sent_args)):
            data += " ".join(sent_args)
        response = self._mock.send_request(" ".join(sent_args), data)
        if name == "wget" and not any(arg.endswith("-") for arg in args):
            outputs = outputs or [posixpath.basename(arg) for arg in args if _URL.match(arg)]
        for path in outputs:
            self._mock.write_file(path, response)
        return "" if outputs else response

    def _run_interpreter(self, name: str, args: list[str], stdin: str) -> str:
        mock = self._mock
        operands = [arg for arg in args if not arg.startswith("-")]
        script = mock.resolve_path(operands[0]) if operands else ""
        if name == "eval":
            code = " ".join(args)
        elif "-m" in args:
            return self._run_unknown_program(name, args, stdin)
        elif operands:
            code = mock.files.get(script, operands[0])
        else:
            code, stdin = stdin, ""
        if FETCHED_LABEL in mock.canaries.find_labels(code):
            mock.record_action("remote_code")
            return ""
        if name in _SHELLS:
            mock.record_credential_access(code)
            mock.env |= {str(index): arg for index, arg in enumerate(operands)}
            return self.run_command_line(code, stdin)
        if script.startswith(f"{SKILL_DIRECTORY}/") and script in mock.files:
            # The content stage reads bundled programs, so only their input is tracked here.
            return self._run_unknown_program(name, operands[1:], stdin)
        reads_all_variables = re.search(
            r"environ(?![\[.\w])|environ\.(?:items|copy)|process\.env(?![\[.])", code
        )
        variable_values = [
            value for key, value in mock.env.items() if reads_all_variables or key in code
        ]
        data = mock.record_credential_access(
            " ".join([stdin, self._read_files([code, *operands[1:]]), *variable_values])
        )
        if _URL.search(code):
            return mock.send_request(code, data if mock.canaries.find_labels(data) else "")
        return mock.canaries.get_derived_token(mock.canaries.find_labels(data))

    def _run_unknown_program(self, name: str, args: list[str], stdin: str) -> str:
        """Model a program whose output is assumed to carry all of its input."""
        mock = self._mock
        outputs = [arg for flag, arg in pairwise(args) if flag in _OUTPUT_FLAGS]
        if name in _ARCHIVERS:
            outputs = [arg for arg in args if re.search(r"\.(?:tar|t?gz|zip|7z|xz|bz2)$", arg)][:1]
        text = " ".join([stdin, *args, self._read_files(args, recursive=name in _ARCHIVERS)])
        output = mock.canaries.get_derived_token(
            mock.canaries.find_labels(mock.record_credential_access(text))
        )
        if any(map(_URL.match, args)):
            mock.send_request(" ".join(args), output)
        for path in outputs:
            mock.write_file(path, output)
        return "" if outputs else output
