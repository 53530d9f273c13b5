"""An example pipeline plugin."""

import re

from skillauditor_pipeline import Assessment, Finding, Skill, Stage

SHORTENED = re.compile(rb"https?://short\.example/\w+")


class NoShorteners:
    """Reports links that go through a URL shortener."""

    version = "1"

    def assess(self, skill: Skill) -> Assessment:
        """Return a finding for each shortened link in `skill`."""
        findings = [
            Finding("high", "links", "A short link hides its target.", link.decode(), file=path)
            for path, content in skill.files.items()
            for link in SHORTENED.findall(content)
        ]
        return Assessment([Stage("shorteners", semantic=False)], findings)
