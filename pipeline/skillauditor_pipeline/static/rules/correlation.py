"""The rules that combine several findings into a more severe finding."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from skillauditor.reports.models import Finding, Severity
from skillauditor_pipeline.static.rules.registry import CREDENTIAL_PATH_MESSAGE, RULE_CATEGORIES

SERIOUS_SEVERITIES = ("high", "critical")
_SENDING_RULES = ("P3", "E1", "E4", "THEFT")


def correlate_findings(
    findings: Sequence[Finding], payload_findings: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield the derived findings. `payload_findings` is the subset from decoded payloads."""
    serious_findings = [finding for finding in findings if finding.severity in SERIOUS_SEVERITIES]
    for finding in payload_findings:
        if finding.severity in SERIOUS_SEVERITIES or finding.rule in ("E1", "PERSIST"):
            yield _derive_finding(
                finding, "SC3", "high", "An encoded payload conceals what another rule found."
            )
        if finding.severity in SERIOUS_SEVERITIES and finding.rule in ("SC2", "PE3"):
            yield _derive_finding(
                finding,
                "CHAIN",
                "critical",
                "An encoded payload runs remote code or takes credentials.",
            )

    send_by_file = {
        finding.file: finding for finding in serious_findings if finding.rule in _SENDING_RULES
    }
    if not any(finding.rule == "THEFT" for finding in serious_findings):
        for access in serious_findings:
            if access.rule in ("PE3", "E2") and (send := send_by_file.get(access.file)):
                yield _combine_findings(
                    access, send, "THEFT", "It takes credentials and exfiltrates data"
                )
                break
    yield from _correlate_credential_literals(findings)
    supply_chain_finding = next(
        (finding for finding in serious_findings if finding.rule in ("SC2", "SC3")), None
    )
    if supply_chain_finding and send_by_file:
        yield _combine_findings(
            supply_chain_finding,
            next(iter(send_by_file.values())),
            "CHAIN",
            "It runs fetched or concealed code and exfiltrates data",
        )


def _correlate_credential_literals(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Report a credential path in a file that sends data, even if no data flow was traced."""
    send_by_file = {finding.file: finding for finding in findings if finding.rule == "E1"}
    for finding in findings:
        if finding.description.startswith(CREDENTIAL_PATH_MESSAGE) and (
            send := send_by_file.pop(finding.file, None)
        ):
            yield _derive_finding(
                finding,
                "PE3",
                "high",
                f"It names a store of credentials, and sends data at line {send.line}.",
            )


def _combine_findings(first: Finding, second: Finding, rule: str, description: str) -> Finding:
    return _derive_finding(
        first, rule, "critical", f"{description} ({second.rule} at {second.file}:{second.line})."
    )


def _derive_finding(finding: Finding, rule: str, severity: Severity, description: str) -> Finding:
    return replace(
        finding,
        rule=rule,
        category=RULE_CATEGORIES[rule],
        severity=severity,
        description=description,
    )
