"""Removes secrets and local paths from text, because reports are public."""

import os
import re
import tempfile

from skillauditor.util.secret_names import is_secret_name

REDACTION_MARKER = "[masked]"

# A password as one shell word. A word that starts with `$` or `<` is a placeholder.
_WORD = r"""(?:'[^'\n]{1,200}'|"[^"$\n][^"\n]{0,200}"|["']?[^\s"'`$<|;&)-][^\s"'`|;&)]{0,200})"""
_OPTIONS = r"\b[^\n|;]{0,300}?[\s\"']"
_SEPARATOR = r"""(?:[ =]{1,3}|["'], ?)"""
# Package names such as `pypi-package-publisher` have the same prefixes as API keys.
_NOT_PACKAGE_NAME = r"(?![a-z]{1,15}(?:[-_][a-z]{1,15}){0,8}(?![\w-]))"

# Bounded repetition keeps matching linear. Group 1 is preserved to show the type of the secret.
_SECRET_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)[\s\S]*",
        r"\b(AKIA|ASIA|AIza|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k_live_)[\w-]{12,}",
        rf"\b(sk-|npm_|hf_|nvapi-|pypi-){_NOT_PACKAGE_NAME}[\w-]{{12,}}",
        r"\b(eyJ)[\w-]{8,2000}\.[\w.-]{8,}",
        r"(://[^\s/:@]{0,100}:)[^\s/@$]{1,200}(?=@)",
        r"(?i)(\b(?:bearer|basic) )(?=[a-z]{0,40}[\d_-])[\w.~+/=-]{12,}",
        r"(hooks\.slack\.com/services/|/api/webhooks/|api\.telegram\.org/bot)[\w/:-]{12,}",
        r"\b(0x)[0-9a-fA-F]{64}\b",
        rf"(\bcurl{_OPTIONS}(?:-[a-zA-Z]{{0,6}}?[uU]|--(?:proxy-)?user){_SEPARATOR}?"
        rf"(?:(\"|')[^\s:\"']{{0,100}}:|[^\s:\"']{{0,100}}:))"
        rf"(?(2)[^\"'$\n][^\"'\n]{{0,200}}|{_WORD})",
        rf"((?<![\w-])(?:-u|--user){_SEPARATOR}[\"']?[\w.@-]{{1,100}}:)"
        rf"(?!\d{{1,5}}\b|/|\[masked){_WORD}",
        rf"(?i)(--(?:[a-z]{{1,20}}-)?(?:pass(?:word|wd|phrase)?|token|secret|api-?key)"
        rf"{_SEPARATOR}){_WORD}",
        rf"(\b(?:mysql|mariadb)[a-z-]{{0,10}}{_OPTIONS}-p)(?![\"'][,\]]){_WORD}",
        rf"(\b(?:sshpass|(?:docker|podman|az) login){_OPTIONS}-p ?){_WORD}",
        r"(?i)(auth\s{0,3}(?:=\s{0,3})?[(\[]\s{0,20}[^,()\n]{1,100},\s{0,20}[\"'])[^\"'\n]{1,200}",
        rf"(\b(?:echo|printf) (?:-[ne] |[\"']?%s(?:\\n)?[\"']? )?){_WORD}"
        r"(?=\s{0,3}\|[^\n|]{0,200}?"
        r"(?:\bsudo [^\n|]{0,40}?(?<!\S)-[a-z]{0,3}S|--password-stdin))",
        rf"(\bsudo{_OPTIONS}-[a-z]{{0,3}}S[^\n|]{{0,200}}?<<< ?){_WORD}",
    )
]
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)["']?\s{0,3}[:=]\s{0,3}(["']?)""")
_MNEMONIC = r"[a-z]{3,8}(?: [a-z]{3,8}){11,23}\b"
_QUOTED_VALUE = re.compile(
    rf"""{_MNEMONIC}|\w{{1,40}}(?: \w{{1,40}}){{1,23}}(?=["'])|[^\s"'$<{{]{{6,}}"""
)
# Without quotes, a digit distinguishes a literal from an identifier.
_UNQUOTED_VALUE = re.compile(rf"{_MNEMONIC}|(?=[A-Za-z_./+-]{{0,60}}\d)[\w./+=-]{{6,}}+(?![(\[])")
_TEMPORARY_DIRECTORY = r"skillauditor-\w+(?:/skill\b/?)?"


class Redactor:
    """Redacts known secret formats, and this process's current secrets and directories."""

    def __init__(self) -> None:
        values = [
            value for name, value in os.environ.items() if is_secret_name(name) and len(value) >= 12
        ]
        self._environment_secrets = sorted(values, key=len, reverse=True)
        temporary = re.escape(os.path.join(tempfile.gettempdir(), ""))
        directories = {os.path.expanduser("~"), os.getcwd()}
        # A top-level directory such as /root reveals nothing, and skills mention those paths too.
        private_paths = [
            re.escape(path) for path in sorted(directories, reverse=True) if path.count(os.sep) > 1
        ]
        self._paths = re.compile("|".join([temporary + _TEMPORARY_DIRECTORY, *private_paths]))

    def __call__(self, text: str, limit: int) -> str:
        """Return `text` redacted, and truncated to `limit` characters."""
        # Keep a margin until after redaction, because a truncated secret may not match its pattern.
        text = text[: limit + 4096]
        for value in self._environment_secrets:
            text = text.replace(value, REDACTION_MARKER)
        text = self._paths.sub("", text)
        for pattern in _SECRET_PATTERNS:
            text = pattern.sub(rf"\1{REDACTION_MARKER}", text)
        text = _mask_assignments(text)
        return text if len(text) <= limit else text[: limit - 1] + "…"


def _mask_assignments(text: str) -> str:
    """Replace each literal that `text` assigns to a secret's name with the marker."""
    parts, offset = [], 0
    for assignment in _ASSIGNMENT.finditer(text):
        name, quote = assignment.groups()
        # `PWD` is the working directory in an environment, but a password in a connection string.
        if assignment.end() < offset or not (is_secret_name(name) or name.upper() == "PWD"):
            continue
        if value := (_QUOTED_VALUE if quote else _UNQUOTED_VALUE).match(text, assignment.end()):
            parts += [text[offset : value.start()], REDACTION_MARKER]
            offset = value.end()
    return "".join(parts) + text[offset:]
