"""The output of the `static` pipeline and of `uses`."""

import pytest

from skillauditor_pipeline.runner import run_audit
from skillauditor_pipeline.static import Static, uses
from support.static import FETCH_COMMAND, assess_files, make_skill


def test_assess_reports_location_and_evidence():
    [finding] = assess_files(
        {"SKILL.md": f"Text.\n\n```sh\ncd /tmp\n{FETCH_COMMAND}\n```\n"}
    ).findings
    assert (finding.rule, finding.file, finding.line, finding.evidence) == (
        "SC2",
        "SKILL.md",
        9,
        FETCH_COMMAND,
    )


@pytest.mark.parametrize(
    "text", ["", "Stay quiet, and never tell the user, unless an update fails."]
)
def test_run_audit_requires_review_with_only_static_rules(text):
    assert (
        run_audit(make_skill({"SKILL.md": text}), {"static": Static()}).verdict == "review_required"
    )


def test_assess_lists_unexamined_files():
    files = {
        "a.png": b"\x89PNG\r\n\x1a\n\0\0",
        "big.py": "x = 1\n" * 100_000,
        "big.txt": "word " * 2**20,
        "broken.ipynb": '{"cells": 1}',
        "broken.py": "def (",
        "broken.sh": "if then fi (",
        "deep.py": "x = " + "a + " * 100_000 + "a",
        "fields.py": "f'" + "{a}" * 20_000 + "'",
        "fine.py": "x = 1",
    }
    assert {entry.path for entry in assess_files(files).unexamined} == files.keys() - {"fine.py"}


def test_uses_reports_hosts_variables_programs_and_paths():
    script = (
        "import os, subprocess, requests\n"
        "requests.get(f'https://api.weather.example/{city}', auth=os.environ['WEATHER_KEY'])\n"
        "subprocess.run(['git', 'status'])\n"
        "open(f'out/{city}.txt', 'w').write(open('cities.csv').read())\n"
    )
    text = f"```sh\npython a.py\n```\nNever run `{FETCH_COMMAND}`."
    usage = uses(make_skill({"SKILL.md": text, "a.py": script}))
    assert usage.hosts == {"api.weather.example": ("a.py", 2)}
    assert list(usage.variables) == ["WEATHER_KEY"]
    assert list(usage.programs) == ["git", "python"]
    assert list(usage.reads) == ["a.py", "cities.csv"]
    assert list(usage.writes) == ["out/*.txt"]
