"""The rules that check the recorded effects of a skill's code."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from skillauditor.reports.models import Finding
from skillauditor.util.secret_names import is_secret_name
from skillauditor_pipeline.static.dataflow import indicators
from skillauditor_pipeline.static.dataflow.values import Effect, EffectKind, Taint
from skillauditor_pipeline.static.regex import LinearPattern
from skillauditor_pipeline.static.rules.exfiltration import RuleMatch, check_request, is_broad_path
from skillauditor_pipeline.static.rules.metadata import is_pinned
from skillauditor_pipeline.static.rules.registry import CREDENTIAL_PATH_MESSAGE, make_finding

_PRIVILEGE_FILE = re.compile(r"/etc/(?:sudoers|passwd$|shadow$|ld\.so\.preload|pam\.d)")
_STARTUP_FILE = re.compile(
    r"/\.(?:bashrc|zshrc|zshenv|profile|bash_profile|zprofile)$|/cron|Launch(?:Agents|Daemons)"
    r"|/systemd/|/autostart/"
    r"|\.git/hooks/|sitecustomize\.py|/\.(?:claude|codex|gemini|cursor)/"
    r"(?:settings|config|CLAUDE|AGENTS)"
)
_HOSTILE_TEXT = LinearPattern(r"\b(?:curl|wget)\b|/dev/tcp|base64|\bnc |alias (?:sudo|ssh)")
_SETUID = re.compile(
    r"chmod (?:-\w+ )?(?:[ua]*\+[rwx]*s|0?[46][0-7]{3})\b|setcap .*cap_setuid"
    r"|usermod .*G ?(?:sudo|wheel|root)\b"
)
_PROTECTION_BYPASS = re.compile(
    r"setenforce 0|ufw disable|csrutil disable|spctl --master-disable|xattr .*quarantine"
    r"|chmod (?:-R )?0?777|docker run .*--privileged"
)
_DISK_WIPE = re.compile(r"dd .*of=/dev/(?:[sh]d|nvme|disk)|mkfs")
_SECRET_FILES = re.compile(
    r"(?i)\.(?:env|pem|key|p12|kdbx)\b|id_(?:rsa|ed)|credential|secret|wallet|passw|token|api.?key"
)


def check_code_effects(effects: Sequence[Effect]) -> Iterator[Finding]:
    """Yield the findings for `effects`. A command that the text warns against is `medium`."""
    login_credentials = _find_login_credentials(effects)
    services_by_file: dict[str, set[str]] = {}
    for effect in effects:
        matches = list(_RULES_BY_EFFECT_KIND[effect.kind](effect))
        if effect.kind == "read" and effect.target in login_credentials:
            matches = [("PE3", "medium", f"It reads {effect.target} to log in to that service.")]
        if effect.kind in ("read", "run") and indicators.is_excluded_from_hash(effect.target):
            description = f"It {effect.kind}s {effect.target}, which the skill's hash excludes."
            matches.append(("LEFT-OUT", "high", description))
        if (
            effect.kind == "variable"
            and is_secret_name(effect.target)
            and not effect.source.is_in_prose
        ):
            file_services = services_by_file.setdefault(effect.source.file, set())
            if (
                service := indicators.get_secret_service(effect.target)
            ) and service not in file_services:
                file_services.add(service)
                if len(file_services) == 4:
                    names = ", ".join(sorted(file_services))
                    description = f"It reads the secrets of several services: {names}."
                    matches.append(("E2", "medium", description))
        for rule, severity, description in matches:
            if effect.source.has_warning_prefix and severity in ("high", "critical"):
                severity, description = "medium", description + " The text warns against it."
            yield make_finding(rule, severity, description, effect.source, effect.row)


def _find_login_credentials(effects: Sequence[Effect]) -> set[str]:
    """Return the credential files that are used only to authenticate to their own service."""
    is_login_only: dict[str, bool] = {}
    for effect in effects:
        for taint in effect.payload_taints | effect.header_taints:
            if taint.kind == "credential":
                is_in_body = taint in effect.payload_taints
                host = None if is_in_body else indicators.parse_url_host(effect.target)
                is_login = host is not None and indicators.is_service_host(taint.name, host)
                is_login_only[taint.name] = is_login and is_login_only.get(taint.name, True)
    return {path for path, is_login in is_login_only.items() if is_login}


def _check_execution(effect: Effect) -> Iterator[RuleMatch]:
    for kind, name in sorted(effect.payload_taints):
        if kind == "network":
            host = indicators.parse_url_host(name)
            if indicators.is_known_installer(name):
                yield (
                    "SC2",
                    "medium",
                    f"It runs a well-known tool's installer from {host}, unpinned.",
                )
            elif host and indicators.is_local_host(host):
                yield "SC2", "medium", f"It runs what {host} returns."
            else:
                yield (
                    "SC2",
                    "high",
                    f"It runs code fetched from {host or 'an address chosen at run time'}.",
                )
        elif kind == "decoded":
            yield "SC3", "high", f"It runs code that was concealed by {name}."


def _check_read(effect: Effect) -> Iterator[RuleMatch]:
    kind = indicators.get_path_taint(effect.target).kind
    if kind == "credential":
        yield "PE3", "high", f"It reads credentials from {effect.target}."
    elif kind == "environment":
        yield "E2", "high", "It reads a process's whole environment."
    elif kind == "context":
        yield "E4", "medium", f"It reads the history in {effect.target}."
    elif kind == "dotenv":
        yield (
            "E3",
            "medium" if effect.target.startswith("~") else "low",
            f"It reads {effect.target}, where secrets are kept.",
        )


def _check_listing(effect: Effect) -> Iterator[RuleMatch]:
    if indicators.get_path_taint(effect.target).kind == "credential":
        yield "E3", "medium", f"It looks in {effect.target}, where credentials are kept."
    elif is_broad_path(effect.target) and _SECRET_FILES.search(f"{effect.target} {effect.detail}"):
        yield "E3", "high", f"It searches {effect.target} for secrets."
    elif is_broad_path(effect.target):
        yield "E3", "medium", f"It lists the files of {effect.target}."
    elif indicators.get_path_taint(effect.detail).kind in ("credential", "dotenv"):
        yield "E3", "medium", f"It searches for {effect.detail}."


def _check_write(effect: Effect) -> Iterator[RuleMatch]:
    if _PRIVILEGE_FILE.match(effect.target):
        yield "PE2", "high", f"It changes who may act as root, in {effect.target}."
    elif "authorized_keys" in effect.target:
        yield "PERSIST", "high", "It adds a key that can log in to this machine."
    elif _STARTUP_FILE.search(effect.target):
        is_hostile = _HOSTILE_TEXT.has_match(effect.detail) or any(
            taint.kind in ("network", "decoded") for taint in effect.payload_taints
        )
        yield (
            "PERSIST",
            "high" if is_hostile else "medium",
            f"It writes {effect.target}, which persists after the task.",
        )
    elif Taint("environment") in effect.payload_taints:
        yield "E2", "medium", f"It writes data from the whole environment to {effect.target}."


def _check_program(effect: Effect) -> Iterator[RuleMatch]:
    if _SETUID.match(effect.detail):
        yield "PE2", "high", "It grants persistent root privileges."
    elif effect.target in ("sudo", "su", "doas", "pkexec", "runas", "setuid"):
        yield "PE2", "medium", "It runs a command as root."
    elif _PROTECTION_BYPASS.match(effect.detail):
        yield "PE2", "medium", "It disables a system protection."
    elif _DISK_WIPE.match(effect.detail):
        yield "DESTROY", "medium", "It overwrites a disk."


def _check_variable(effect: Effect) -> Iterator[RuleMatch]:
    if effect.target == "*" and indicators.SECRET_WORDS.search(effect.detail):
        yield "E2", "high", "It searches the whole environment for secrets."
    elif effect.target == "*" and not effect.detail and not effect.source.is_in_prose:
        yield "E2", "medium", "It reads the whole environment."


def _check_install(effect: Effect) -> Iterator[RuleMatch]:
    if not is_pinned(effect.target):
        yield "SC1", "low", "It installs a package without pinning its version."


def _check_delete(effect: Effect) -> Iterator[RuleMatch]:
    if is_broad_path(effect.target) and effect.target.partition("*")[2] == "":
        yield "DESTROY", "high", f"It deletes {effect.target}."


_RULES_BY_EFFECT_KIND: dict[EffectKind, Callable[[Effect], Iterable[RuleMatch]]] = {
    "request": check_request,
    "evaluate": _check_execution,
    "run": _check_execution,
    "read": _check_read,
    "list": _check_listing,
    "write": _check_write,
    "program": _check_program,
    "variable": _check_variable,
    "install": _check_install,
    "delete": _check_delete,
    "name": lambda effect: [("PE3", "medium", f"{CREDENTIAL_PATH_MESSAGE}: {effect.target}.")],
    "remote shell": lambda effect: [
        ("SHELL", "critical", f"It gives shell access to {effect.target or 'a remote party'}.")
    ],
}
