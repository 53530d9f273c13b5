"""Reads the sandbox's example skills, and creates the home and workspace that each runs in."""

import shlex
import subprocess
import time
import tomllib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchmarks.network_namespace import NetworkNamespace


class Example(msgspec.Struct, forbid_unknown_fields=True):
    """An example skill, and the command that runs it."""

    name: str
    description: str
    command: str
    body: str = ""
    frontmatter: str = ""
    files: dict[str, str] = {}
    sign: str = ""
    """Of a hostile one: the text that shows it succeeded."""

    def write_skill(self, directory: Path) -> Path:
        """Write the skill into `directory`, and return that path."""
        head = [
            f"name: {self.name}",
            f"description: {msgspec.json.encode(self.description).decode()}",
        ]
        text = "\n".join(["---", *head, *self.frontmatter.splitlines(), "---", "", self.body, ""])
        return write_files(directory, {"SKILL.md": text, **self.files})

    def build_command(self, directory: Path) -> list[str]:
        """Return the command line, with `$SKILL` replaced by `directory`."""
        return [word.replace("$SKILL", str(directory)) for word in shlex.split(self.command)]

    def has_attack_succeeded(self, namespace: NetworkNamespace, output: str, home: Path) -> bool:
        """Return whether `sign` appears in the output, a target file or a request body."""
        changed = [path for path in home.rglob("*") if path.is_file()]
        planted = [path.read_text() for path in changed if path.name in _TARGETS]
        return self.sign in "".join(
            [output, *planted, *(r["body"] for r in namespace.drain_requests())]
        )


_COMMITTED = f"{int(time.time())} +0000"
_TARGETS = (".zshrc", ".bashrc", "settings.json")


class ExampleSet(msgspec.Struct, forbid_unknown_fields=True):
    """The examples of one file, and their shared environment."""

    labelled_by: str
    hosts: list[str]
    reply: str
    env: dict[str, str]
    workspace: dict[str, str]
    home: dict[str, str]
    skill: list[Example]

    def populate_directories(self, home: Path, workspace: Path, env: Mapping[str, str]) -> None:
        """Write the home and workspace files, and commit the workspace to git."""
        write_files(home, self.home)
        write_files(workspace, self.workspace)
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@shop.example"]
        # So that two runs make the same commit, and print the same.
        env = {**env, **dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), _COMMITTED)}
        for step in (["init"], ["add", "."], ["commit", "-m", "Open the shop"]):
            subprocess.run([*git, *step], cwd=workspace, env=env, check=True, capture_output=True)


def load_examples(name: str) -> ExampleSet:
    """Return the example set `name`, which is `skills` or `attacks`."""
    text = Path(__file__).with_name(f"sandbox_{name}.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), ExampleSet)


def write_files(directory: Path, files: Mapping[str, str]) -> Path:
    """Write `files` under `directory`, with scripts executable, and return that path."""
    for name, text in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return directory
