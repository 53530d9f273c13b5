"""Skill discovery: each host's directories, precedence and name matching."""

import json
import os
import subprocess
import sys

import pytest

from skillauditor_guard.discovery import candidates as candidate_search
from skillauditor_guard.discovery.inventory import discover_skills
from support.hook_environment import isolate_home
from support.skills import write_skill


@pytest.fixture
def home(tmp_path, monkeypatch):
    return isolate_home(tmp_path, monkeypatch)


@pytest.fixture
def project(home):
    (home / "project/.git").mkdir(parents=True)
    return home / "project"


def write_named_skill(directory, frontmatter=None):
    frontmatter = frontmatter or f"name: {directory.name}\ndescription: d"
    return str(write_skill(directory, {"SKILL.md": f"---\n{frontmatter}\n---\nBody\n"}))


def write_json(path, value):
    write_skill(path.parent, {path.name: json.dumps(value)})


def find_candidates(host, name, project):
    find = getattr(candidate_search, f"find_{host}_candidates")
    return find([name] if host == "codex" else name, project)


def discover_by_path(project, host):
    return {
        skill.path: (skill.tier, skill.name, skill.shadowed_by)
        for skill in discover_skills(str(project), [host])
    }


@pytest.mark.parametrize(
    ("host", "project_path", "user_path", "winner"),
    [
        ("claude", ".claude/skills", ".claude/skills", "user"),
        ("codex", ".agents/skills/group", ".codex/skills", None),
        ("gemini", ".gemini/skills", ".agents/skills", "project"),
        ("cursor", ".cursor/skills", ".claude/skills", None),
        ("copilot", ".github/skills", ".copilot/skills", "project"),
        ("openclaw", "skills", ".openclaw/skills", "project"),
    ],
)
def test_discover_skills_applies_host_precedence(
    home, project, host, project_path, user_path, winner
):
    paths = {
        "project": write_named_skill(project / project_path / "pdf"),
        "user": write_named_skill(home / user_path / "pdf"),
    }
    assert discover_by_path(project, host) == {
        path: (tier, "pdf", None if winner == tier else paths.get(winner))
        for tier, path in paths.items()
    }


@pytest.mark.parametrize(
    ("host", "variable", "subdirectory"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", "skills"),
        ("codex", "CODEX_HOME", "skills"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/skills"),
        ("copilot", "COPILOT_HOME", "skills"),
        ("openclaw", "OPENCLAW_STATE_DIR", "skills"),
    ],
)
def test_discover_skills_follows_home_variables(
    project, tmp_path, monkeypatch, host, variable, subdirectory
):
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    path = write_named_skill(tmp_path / "moved" / subdirectory / "pdf")
    assert discover_by_path(project, host) == {path: ("user", "pdf", None)}


def test_discover_skills_follows_skillware_order_setting(project, tmp_path, monkeypatch):
    site = project / ".venv/lib/python3.12/site-packages"
    (site / "skillware").mkdir(parents=True)
    external, project_path, bundled = (
        str(write_skill(root / "skills/office/mail", {"skill.py": "", "manifest.yaml": ""}))
        for root in (tmp_path / "far", project, site)
    )
    monkeypatch.setenv("SKILLWARE_SKILL_PATH", str(tmp_path / "far/skills"))
    assert discover_by_path(project, "skillware")[bundled] == ("bundled", "office/mail", external)
    (project / ".skillware.yaml").write_text("paths: {project: auto}")
    assert discover_by_path(project, "skillware")[external] == (
        "external",
        "office/mail",
        project_path,
    )


def test_discover_skills_reads_openclaw_json5_directories(home, project):
    paths = [write_named_skill(home / name / "pdf") for name in ("one", "it's ]")]
    write_named_skill(home / "no/pdf")
    settings = """// extraDirs: ["~/no"]
    {url: 'https://a.example', skills: {load: {extraDirs: [
        "~/one", /* "~/no", */ '~/it\\'s ]',
    ], other: ["~/no"]}}}"""
    write_skill(home, {".openclaw/openclaw.json": settings})
    assert list(discover_by_path(project, "openclaw")) == paths


def test_claude_discovery_covers_parent_and_nested_directories(project):
    top, deep = (
        write_named_skill(project / ".claude/skills/a"),
        write_named_skill(project / "web/.claude/skills/a"),
    )
    only = write_named_skill(project / "web/.claude/skills/b")
    assert [name for _, name, _ in discover_by_path(project, "claude").values()] == [
        "a",
        "web:a",
        "b",
    ]
    assert find_candidates("claude", "web:a", str(project)) == [deep]
    assert find_candidates("claude", "b", str(project)) == [only]
    assert find_candidates("claude", "a", str(project / "web")) == [deep, top]


def test_claude_discovery_covers_installed_plugins(home, project):
    cache = home / ".claude/plugins/cache/market/tools"
    write_named_skill(cache / "1/skills/pdf")
    current, extra = (
        write_named_skill(cache / "2/skills/pdf"),
        write_named_skill(cache / "2/more/csv"),
    )
    write_json(cache / "2/.claude-plugin/plugin.json", {"name": "kit", "skills": "./more"})
    installs = {"plugins": {"tools@market": [{"installPath": str(cache / "2")}]}}
    write_json(home / ".claude/plugins/installed_plugins.json", installs)
    beside = write_named_skill(project / ".claude/skills/box/skills/zip")
    write_json(project / ".claude/skills/box/.claude-plugin/plugin.json", {"name": "box"})
    names = {path: name for path, (_, name, _) in discover_by_path(project, "claude").items()}
    assert names == {current: "kit:pdf", extra: "kit:csv", beside: "box:zip"}
    for path, name in [*names.items(), (current, "pdf")]:
        assert find_candidates("claude", name, str(project)) == [path]
    assert find_candidates("claude", "other:pdf", str(project)) == []


def test_claude_discovery_falls_back_to_main_checkout(home, project):
    main = write_named_skill(project / ".claude/skills/a")
    linked = write_skill(home / "linked", {".git": "gitdir: ../project/.git/worktrees/linked\n"})
    assert (
        find_candidates("claude", "a", str(linked))
        == list(discover_by_path(linked, "claude"))
        == [main]
    )
    own_skill = write_named_skill(linked / ".claude/skills/a")
    assert find_candidates("claude", "a", str(linked)) == [own_skill]


def test_claude_discovery_covers_plugins_outside_cache(home, project, monkeypatch):
    local, seeded = (
        write_named_skill(home / "shop/kit/skills/a"),
        write_named_skill(home / "seed/cache/m/sown/1/skills/a"),
    )
    catalog = {"plugins": [{"name": "kit", "source": "./kit"}, {"name": "far", "source": {}}]}
    write_json(home / "shop/.claude-plugin/marketplace.json", catalog)
    marketplaces = {"shop": {"source": {"source": "directory", "path": str(home / "shop")}}}
    write_json(home / ".claude/plugins/known_marketplaces.json", marketplaces)
    named = write_named_skill(home / "box/skills/a")
    monkeypatch.setenv("CLAUDE_CODE_PLUGIN_DIRS", "/none:~/box")
    monkeypatch.setenv("CLAUDE_CODE_PLUGIN_SEED_DIR", str(home / "seed"))
    names = {path: name for path, (_, name, _) in discover_by_path(project, "claude").items()}
    assert names == {local: "kit:a", seeded: "sown:a", named: "box:a"}
    assert all(
        find_candidates("claude", name, str(project)) == [path] for path, name in names.items()
    )


def test_codex_discovery_covers_parents_and_all_plugin_formats(home, project):
    above = write_named_skill(project / ".agents/skills/a")
    (inner := project / "inner/.git").mkdir(parents=True)
    assert find_candidates("codex", "a", str(inner.parent)) == [above]
    assert not discover_by_path(inner.parent, "codex")
    write_skill(home, {".codex/config.toml": 'project_root_markers = [".top"]'})
    assert list(discover_by_path(inner.parent, "codex")) == [above]

    plugin = home / ".codex/plugins/cache/market/folder/1"
    write_json(plugin / ".cursor-plugin/plugin.json", {"name": "kit", "skills": "./more"})
    for location in ("more/b", ".codex-plugin/migrated-command-skills/c"):
        path = write_named_skill(plugin / location)
        assert find_candidates("codex", f"kit:{location[-1]}", str(project)) == [path]


def test_gemini_discovery_covers_linked_extension(home, project, tmp_path):
    path = write_named_skill(tmp_path / "source/skills/x", 'name: "a:b"')
    install = {"type": "link", "source": str(tmp_path / "source")}
    write_json(home / ".gemini/extensions/e/.gemini-extension-install.json", install)
    assert discover_by_path(project, "gemini") == {path: ("external", "a-b", None)}
    assert find_candidates("gemini", "a-b", str(project)) == [path]


def test_find_candidates_omits_only_certainly_shadowed_skills(home, project):
    for host, directory in (("claude", ".claude"), ("gemini", ".gemini"), ("codex", ".agents")):
        project_path, user_path = (
            write_named_skill(base / directory / "skills/pdf") for base in (project, home)
        )
        expected = [user_path] if host == "claude" else [project_path, user_path]
        assert find_candidates(host, "pdf", str(project)) == expected


def test_codex_discovery_marks_bundled_skills(home, project):
    own_skill, other = (
        write_named_skill(home / ".codex/skills/.system/a"),
        write_named_skill(home / ".codex/skills/a"),
    )
    assert discover_by_path(project, "codex")[own_skill][0] == "bundled"
    assert find_candidates("codex", "a", str(project)) == [other, own_skill]


@pytest.mark.parametrize(
    "frontmatter",
    [
        "name: PDF # comment",
        "name: 'pdf'\r",
        '"name": pdf',
        'name: "\\x70df"',
        '"n\\x61me": pdf\nx: "\nname: decoy\ny: "',
        "name: >-\n  pdf",
        "name:\n  pdf",
        "x: &a pdf\nname: *a",
        "name: !!str pdf",
        "{name: pdf}",
        "? name\n: pdf",
        "<<: {name: pdf}",
        "name: decoy\nname: pdf",
        "name: decoy\ndescription: a: b\nx:\n  name: pdf",
        "x: y\rname: pdf",
        "---\nname: pdf",
        pytest.param("x: " + "y" * 5_000 + "\nname: pdf", id="long"),
        pytest.param("x: " + "y" * 70_000 + "\nname: pdf", id="endless"),
    ],
)
@pytest.mark.parametrize("host", ["claude", "gemini", "codex"])
def test_find_candidates_matches_unusual_name_syntax(project, host, frontmatter):
    root = project / (".claude" if host == "claude" else ".agents") / "skills"
    path = write_named_skill(root / "innocent", frontmatter)
    write_named_skill(root / "other", 'name: other\ndescription: "Not \\"pdf\\""')
    assert find_candidates(host, "pdf", str(project)) == [path]


def test_discovery_tolerates_symlink_loops_pipes_and_invalid_settings(home, project):
    root = project / ".agents/skills"
    path = write_named_skill(root / "pdf")
    (root / "loop").symlink_to("loop")
    (root / "pipe").mkdir()
    os.mkfifo(root / "pipe/SKILL.md")
    write_skill(home / ".claude/plugins", {"installed_plugins.json": '{"plugins": {"a": 1}}'})
    assert find_candidates("codex", "pdf", str(project)) == [path]
    (root / "up").symlink_to(".")
    assert path in {skill.path for skill in discover_skills(str(project))}


def test_find_candidates_imports_no_slow_module(project):
    path = write_named_skill(project / ".claude/skills/pdf")
    code = (
        "import sys; before = set(sys.modules)\n"
        "from skillauditor_guard.discovery import candidates\n"
        "print(*candidates.find_claude_candidates('pdf', sys.argv[1]))\n"
        "print({'yaml', 'glob', 'pathlib', 'dataclasses'} & (set(sys.modules) - before))"
    )
    out = subprocess.check_output([sys.executable, "-c", code, project], text=True)
    assert out.splitlines() == [path, "set()"]
