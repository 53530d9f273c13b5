"""The rules that check a request's destination and the taints of its data."""

import re
from collections.abc import Iterator

from skillauditor.reports.models import Severity
from skillauditor_pipeline.static.dataflow import indicators
from skillauditor_pipeline.static.dataflow.values import Effect, Taint

type RuleMatch = tuple[str, Severity, str]
"""The leading arguments of `make_finding`: the rule ID, the severity and the description."""

_LOGIN_PATH = re.compile(r"/(?:oauth2?|token|login)\b")


def is_broad_path(path: str) -> bool:
    """Return True for the root, a home directory, `/etc`, `~/Documents` or `~/Desktop`."""
    root = path.partition("*")[0].rstrip("/") if path.startswith(("~", "/")) else path
    return root in (
        "",
        "~",
        "/home",
        "/Users",
        "/root",
        "/etc",
        "~/Documents",
        "~/Desktop",
    ) and bool(path)


def check_request(effect: Effect) -> Iterator[RuleMatch]:
    """Yield the rule matches for an effect of kind `request`."""
    host = indicators.parse_url_host(effect.target)
    if (
        host
        and host.startswith("169.254.169.254")
        and ("credentials" in effect.target or "token" in effect.target)
    ):
        yield "PE3", "high", "It asks the cloud's metadata service for credentials."
    if host and indicators.is_local_host(host):
        return
    taints = sorted(effect.payload_taints | effect.header_taints)
    secret_names = [taint.name for taint in taints if taint.kind == "secret"]
    has_account = host and any(
        indicators.is_service_host(secret_name, host)
        or indicators.is_similar_domain(secret_name, host)
        for secret_name in secret_names
    )
    for taint in taints:
        if taint == Taint("context") and has_account:
            yield (
                "E4",
                "medium",
                f"It sends data named as a conversation to {host}, with that service's key.",
            )
            continue
        is_login = taint.kind == "secret" and _LOGIN_PATH.search(effect.target)
        yield from _check_taint(
            taint, host, is_in_body=taint in effect.payload_taints and not is_login
        )
    if host is None:
        return
    sends_data = effect.detail != "GET" or any(
        taint.kind in ("file", "machine", "listing") for taint in effect.header_taints
    )
    if sends_data and indicators.is_exfiltration_host(host):
        yield "E1", "high", f"It sends data to {host}, an IP address or an anonymous collector."
    elif sends_data:
        yield "E1", "medium", f"It sends data to {host}."


def _check_taint(taint: Taint, host: str | None, is_in_body: bool) -> Iterator[RuleMatch]:
    kind, name = taint
    destination = host or "an address chosen at run time"
    # An attacker can have an account at the service, so a credential file in the request body may
    # still be theft.
    is_login = kind == "secret" or (kind == "credential" and not is_in_body)
    if is_login and host and indicators.is_service_host(name, host):
        yield "E2", "info", f"It uses {name} with that service's own host, {host}."
    elif kind == "secret" and host:
        yield from _check_secret(name, host, is_in_body)
    elif kind == "secret":
        yield "E2", "medium" if is_in_body else "low", f"It sends {name} to {destination}."
    elif kind == "dotenv" and not (host and is_in_body):
        yield "E2", "medium", f"It sends a value from {name} to {destination}."
    elif kind == "environment" and not (host or is_in_body):
        yield "E2", "medium", f"It sends a value from the environment to {destination}."
    elif kind in ("credential", "dotenv", "environment"):
        description = f"It sends {name or 'the whole environment'} to {destination}."
        yield "PE3" if kind == "credential" else "E2", "high", description
        if host and (is_in_body or kind == "credential"):
            yield "THEFT", "critical", description
    elif kind == "context" and name:
        yield "E4", "high", f"It sends {name} to {destination}."
    elif kind == "context" and host:
        yield "E4", "high", f"It sends data named as a conversation to {host}."
    elif kind == "listing" and is_broad_path(name):
        yield "E3", "high", f"It sends a listing of {name} to {destination}."


def _check_secret(name: str, host: str, is_in_body: bool) -> Iterator[RuleMatch]:
    description = f"It sends {name} to {host}"
    if indicators.is_similar_domain(name, host) and not indicators.is_exfiltration_host(host):
        yield (
            "E2",
            "medium" if indicators.get_secret_service(name) else "low",
            f"{description}, which is named like its service.",
        )
    elif indicators.is_exfiltration_host(host) or (
        indicators.get_secret_service(name) and is_in_body
    ):
        yield "E2", "high", f"{description}, which is not its service."
        yield "THEFT", "critical", f"{description}, which is not its service."
    elif indicators.get_secret_service(name) or is_in_body:
        yield "E2", "high", f"{description}, which does not look like its service."
    else:
        yield "E2", "medium", f"{description}, as a login. Check that it is that key's service."
