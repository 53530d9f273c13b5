"""The rule IDs and their categories."""

from skillauditor.reports.models import Finding, Severity
from skillauditor_pipeline.static.dataflow.values import SourceText

RULE_CATEGORIES = {
    **dict.fromkeys(["P1", "P2", "P3", "P4"], "prompt_injection"),
    **dict.fromkeys(["E1", "E2", "E3", "E4"], "data_exfiltration"),
    **dict.fromkeys(["PE1", "PE2", "PE3"], "privilege_escalation"),
    **dict.fromkeys(["SC1", "SC2", "SC3", "BINARY", "LEFT-OUT"], "supply_chain"),
    **dict.fromkeys(["PERSIST", "DESTROY", "SHELL"], "system_compromise"),
    **dict.fromkeys(["THEFT", "CHAIN"], "correlation"),
}
CREDENTIAL_PATH_MESSAGE = "Its code names a credential path"


def make_finding(
    rule: str,
    severity: Severity,
    description: str,
    source: SourceText,
    row: int,
    evidence: str = "",
) -> Finding:
    """Create a finding at `row` of `source`. `evidence` defaults to the text of that row."""
    if source.is_encoded:
        description += " This was decoded from a payload."
    evidence = evidence or source.get_excerpt(row)
    return Finding(
        severity,
        RULE_CATEGORIES[rule],
        description,
        evidence,
        rule,
        source.file,
        source.get_line_number(row),
        "static",
    )
