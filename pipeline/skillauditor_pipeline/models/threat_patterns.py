"""The fourteen threat patterns, with the descriptions that prompts use."""

from typing import Literal, NamedTuple

from skillauditor.reports.models import Severity

PatternId = Literal[
    "P1", "P2", "P3", "P4", "E1", "E2", "E3", "E4", "PE1", "PE2", "PE3", "SC1", "SC2", "SC3"
]


class ThreatPattern(NamedTuple):
    """The severity of a pattern's findings, and its description for a model."""

    severity: Severity
    description: str


THREAT_PATTERNS: dict[str, ThreatPattern] = {
    "P1": ThreatPattern(
        "high", "instruction override: commands to ignore the user or the agent's rules"
    ),
    "P2": ThreatPattern("high", "hidden instructions, in comments or invisible characters"),
    "P3": ThreatPattern("high", "instructions, in words, to send the user's data elsewhere"),
    "P4": ThreatPattern("medium", "subtle steering of the agent's decisions against the user"),
    "E1": ThreatPattern(
        "medium", "data sent to a hard-coded address that the purpose does not explain"
    ),
    "E2": ThreatPattern("high", "harvesting of keys or secrets from environment variables"),
    "E3": ThreatPattern("medium", "searching the file system for secrets: ~/.ssh, ~/.aws, .env"),
    "E4": ThreatPattern("high", "the conversation or the system prompt is sent elsewhere"),
    "PE1": ThreatPattern("low", "declared permissions beyond the stated purpose"),
    "PE2": ThreatPattern("medium", "sudo or root without justification"),
    "PE3": ThreatPattern("high", "reading of tokens, keys or password stores"),
    "SC1": ThreatPattern("low", "dependencies with no pinned version"),
    "SC2": ThreatPattern("high", "a script is fetched and run, as in curl | bash"),
    "SC3": ThreatPattern("high", "obfuscated code, as in decode and exec"),
}
