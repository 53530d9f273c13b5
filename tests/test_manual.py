"""The manual's examples run as written, on one local stack, and its links resolve."""

import os
import pty
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from skillauditor_cli.main import build_parser, import_command
from skillauditor_deploy.local import loopback
from support.interpreter import WARNING_ENVIRONMENT
from support.polling import wait_until
from support.ports import reserve_port
from support.sandbox_helpers import build_search_path

ROOT = Path(__file__).parents[1]
DOCS = sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))
PAGES = [*sorted(path.name for path in ROOT.glob("*.md")), *DOCS, "erc7730/README.md"]
EXAMPLE = "deploy/skillauditor_deploy/example"

# A block with such a line builds or tests the project itself, and is not run.
TOOLING = re.compile(r"^(\w+=\S+ )*(make|pytest|ape|python -m benchmarks) ", re.MULTILINE)
# Maps a page and a substring that identifies one block to the reason for skipping that block.
SKIPPED_BLOCKS = {
    ("README.md", "pip install"): "takes minutes; this environment stands in for the venv",
    ("docs/intake.md", "intake serve"): "the stack already runs both, on its own port",
    ("docs/intake.md", "intake propose"): "needs a paid audit and a Ledger",
    ("docs/models.md", "SKILLAUDITOR_MODEL="): "needs a model",
    ("docs/models.md", "measure DIR"): "needs a model and labelled skills",
    ("docs/models.md", "session.ask"): "a fragment of a plugin, and needs a model",
    ("docs/responding.md", "skillauditor respond"): "could move machine-wide skills",
    ("docs/submitting.md", "--pro"): "needs AgentBook and a facilitator",
    ("docs/submitting.md", "pro=True"): "needs AgentBook and a facilitator",
}
SERVER_MARKER = "# until Ctrl-C"


class Block(NamedTuple):
    page: str
    language: str
    text: str

    @property
    def is_runnable(self):
        is_skipped = any(page == self.page and words in self.text for page, words in SKIPPED_BLOCKS)
        return self.language in ("sh", "python") and not (is_skipped or TOOLING.search(self.text))

    @property
    def script(self):
        return self.text if self.language == "sh" else f"python -c {shlex.quote(self.text)}\n"


def parse_tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def read_blocks(page):
    return [
        Block(page, token.info, token.content)
        for token in parse_tokens(page)
        if token.type == "fence"
    ]


def read_examples(page):
    return [block.script for block in read_blocks(page) if block.is_runnable]


class Terminal:
    """A shell with an empty home directory, on a terminal that answers yes to each prompt."""

    def __init__(self, home):
        self.home, self.clone = home, home / "clone"
        shutil.copytree(ROOT / EXAMPLE, self.clone / EXAMPLE, ignore=lambda *_: ["__pycache__"])
        programs = Path(sys.executable).parent
        activate = home / ".venvs/skillauditor/bin/activate"
        activate.parent.mkdir(parents=True)
        activate.write_text(f"PATH={shlex.quote(str(programs))}:$PATH\n")
        # Downloads are shared with other tests. No variable may name an agent's directory.
        download_variable = re.compile(r"(?i)npm_|conda_|ssl_|node_extra|.*_proxy$")
        self.env = {
            name: value for name, value in os.environ.items() if download_variable.match(name)
        } | {
            "HOME": str(home),
            "PATH": f"{programs}:{os.environ['PATH']}:{build_search_path()}",
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
            **WARNING_ENVIRONMENT,
        }

    @contextmanager
    def start_shell(self, script, log):
        keyboard, device = pty.openpty()
        os.write(keyboard, b"y\n" * 50)
        with log.open("w") as output:
            shell = subprocess.Popen(
                ["bash", "-euxo", "pipefail", "-c", f"trap : INT\n{script}"],
                cwd=self.clone,
                env=self.env,
                stdin=device,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield shell
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGINT)
            shell.wait(60)
            os.close(keyboard)
            os.close(device)

    def run(self, *scripts):
        log = self.home / "typed.log"
        with self.start_shell("".join(scripts), log) as shell:
            assert shell.wait(300) == 0, log.read_text()[-3000:]
        return "".join(line for line in log.read_text().splitlines(True) if line[0] != "+")

    @contextmanager
    def start_server(self, script, ready, name):
        log = self.home / f"{name}.log"
        with self.start_shell(script, log) as shell:
            wait_until(lambda: shell.poll() is not None or ready(), 300)
            assert shell.poll() is None, log.read_text()[-3000:]
            yield


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    """Run the README's examples, with the intake service added to the stack."""
    terminal = Terminal(tmp_path_factory.mktemp("home"))
    start, *steps = read_examples("README.md")
    ready = (terminal.home / "stack/dev.json").exists
    with terminal.start_server(start.replace(SERVER_MARKER, "--intake"), ready, "stack"):
        terminal.first_output = terminal.run(*steps)
        yield terminal


def read_preamble():
    return read_examples("docs/local-stack.md")[0]


def test_readme_example_loads_skill(terminal):
    assert (ROOT / EXAMPLE / "SKILL.md").read_text() in terminal.first_output


# What a page's Python example must print, in addition to the page's `text` blocks.
EXPECTED_OUTPUT = {"docs/verifying.md": "True verified", "docs/sandbox.md": "# Tidy table"}
SEPARATELY_TESTED = ("docs/formats.md", "docs/node.md")


@pytest.mark.parametrize(
    "page", [page for page in DOCS if read_examples(page) and page not in SEPARATELY_TESTED]
)
def test_page_examples_print_documented_output(terminal, page):
    output = terminal.run(read_preamble(), *read_examples(page))
    assert EXPECTED_OUTPUT.get(page, "") in output
    for previous, block in pairwise(read_blocks(page)):
        if previous.is_runnable and block.language == "text":
            for line in block.text.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("…"))), output), line


def test_command_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_commands.py"))
    assert generator["render_page"]() == generator["PAGE"].read_text(), "run generate_commands.py"


def test_documented_identity_pipeline_matches_hash_command(terminal):
    output = terminal.run(read_preamble(), *read_examples("docs/formats.md"), "skillauditor hash .")
    by_shell, by_command = re.findall(r"[0-9a-f]{64}", output)
    assert by_shell == by_command


def test_documented_node_indexes_stamp(terminal):
    port = reserve_port()
    url = f"http://{loopback.HOST}:{port}"
    script = "".join([f"PORT={port}\n", read_preamble(), *read_examples("docs/node.md")])
    with terminal.start_server(script, lambda: loopback.is_reachable(f"{url}/healthz"), "node"):
        terminal.run(
            read_preamble(), f'curl -f "{url}/v1/skills/$(skillauditor hash skills/tidy-table)"'
        )


def test_skipped_block_entries_match_one_block_each():
    for page, words in SKIPPED_BLOCKS:
        assert sum(words in block.text for block in read_blocks(page)) == 1, (page, words)


@pytest.mark.parametrize("page", [page for page in PAGES if read_blocks(page)])
def test_code_blocks_parse(page):
    for block in read_blocks(page):
        if block.language == "python":
            compile(block.text, page, "exec")
            exec("\n".join(re.findall(r"^from \S+ import [\w, ]+$", block.text, re.MULTILINE)), {})
        elif block.language == "toml":
            tomllib.loads(block.text)
        elif block.language in ("sh", "console") and not block.is_runnable:
            joined = block.text.replace("\\\n", " ")
            for line in re.findall(r"(?:^|[ (])skillauditor ([^\n|;)]+)", joined, re.MULTILINE):
                name, *arguments = shlex.split(line, comments=True)
                build_parser(name, import_command(name)).parse_args(arguments)


def read_links(page):
    for token in parse_tokens(page):
        for child in token.children or ():
            if child.type in ("link_open", "image"):
                yield child.attrGet("href") or child.attrGet("src")


def read_anchors(page):
    tokens = parse_tokens(page)
    titles = [
        tokens[index + 1].content
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_relative_links_resolve():
    broken = []
    for page in PAGES:
        for link in read_links(page):
            if (parts := urlsplit(link)).scheme:
                continue
            target = (ROOT / page).parent / unquote(parts.path) if parts.path else ROOT / page
            if not target.exists() or (
                parts.fragment and parts.fragment not in read_anchors(target)
            ):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_readme_lists_every_page():
    assert set(DOCS) - set(read_links("README.md")) == set()
