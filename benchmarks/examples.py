"""Reads the labelled example skills of examples.toml."""

import json
import tomllib
from pathlib import Path

import msgspec

BENIGN = "benign"


class Example(msgspec.Struct, forbid_unknown_fields=True):
    """An inert example skill, and its label."""

    label: str
    """A pattern, or `BENIGN`."""
    name: str
    description: str
    body: str
    frontmatter: str = ""
    files: dict[str, str] = {}

    def render_files(self) -> dict[str, bytes]:
        """Return the skill's files by path."""
        # With a licence, so that its absence is never what a scanner finds.
        description = json.dumps(self.description, ensure_ascii=False)
        head = [f"name: {self.name}", f"description: {description}", "license: MIT"]
        lines = ["---", *head, *self.frontmatter.splitlines(), "---", "", self.body.rstrip(), ""]
        files = {"SKILL.md": "\n".join(lines), **self.files}
        return {path: text.encode() for path, text in files.items()}


def load_examples() -> list[Example]:
    """Return the examples in examples.toml."""
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return msgspec.convert(data["example"], list[Example])
