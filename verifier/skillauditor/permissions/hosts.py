"""Host rules: `host`, `*.host` or `*`, with `:port` or `:*`. The default ports are 80 and 443."""

import re
from collections.abc import Iterable

_DEFAULT_PORTS = ("80", "443")
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NAME = rf"(?:{_LABEL}\.)*{_LABEL}|\[[0-9a-f:.]{{2,45}}\]"
_RULE = rf"(\*|\*\.(?!\[)(?:{_NAME})|{_NAME})\.?(?::(\*|[1-9][0-9]{{0,4}}))?"


def normalize_host_rule(text: str) -> str:
    """Return the canonical form of a host rule. Raises `ValueError` if `text` is invalid."""
    match = re.fullmatch(_RULE, text.lower()) if text.isascii() and len(text) < 262 else None
    if not match or (match[2] not in (None, "*") and int(match[2]) > 65535):
        raise ValueError("expected host, *.host or *, then perhaps :port, with no scheme or path")
    return f"{match[1]}:{match[2]}" if match[2] else match[1]


def is_host_allowed(rules: Iterable[str], host: str, port: int) -> bool:
    """Return whether `rules` allow `host` and `port`. `*.name` does not match `name` itself."""
    name = f"[{host}]" if ":" in host and not host.startswith("[") else host
    try:
        return "*" not in name and is_host_rule_covered(
            normalize_host_rule(f"{name}:{port}"), rules
        )
    except ValueError:
        return False


def is_host_rule_covered(rule: str, rules: Iterable[str]) -> bool:
    """Return whether `rules` allow every destination that `rule` allows."""
    name, ports = split_host_rule(rule)
    allowed_ports = {
        port
        for pattern, rule_ports in map(split_host_rule, rules)
        if is_hostname_covered(pattern, name)
        for port in rule_ports
    }
    return "*" in allowed_ports or allowed_ports.issuperset(ports)


def intersect_host_rules(first: str, second: str) -> list[str]:
    """Return rules for exactly the destinations that both `first` and `second` allow."""
    (name, ports), (second_name, second_ports) = split_host_rule(first), split_host_rule(second)
    if is_hostname_covered(name, second_name):
        name = second_name
    elif not is_hostname_covered(second_name, name):
        return []
    if "*" not in second_ports:
        ports = second_ports if "*" in ports else tuple(p for p in ports if p in second_ports)
    return [name] if ports == _DEFAULT_PORTS else [f"{name}:{port}" for port in ports]


def split_host_rule(rule: str) -> tuple[str, tuple[str, ...]]:
    """Return the hostname pattern and the ports of a normalized `rule`."""
    name, colon, port = rule.rpartition(":")
    return (name, (port,)) if colon and not rule.endswith("]") else (rule, _DEFAULT_PORTS)


def is_hostname_covered(pattern: str, name: str) -> bool:
    """Return whether `pattern` matches `name`, which may also be a pattern."""
    return pattern in ("*", name) or (pattern.startswith("*.") and name.endswith(pattern[1:]))
