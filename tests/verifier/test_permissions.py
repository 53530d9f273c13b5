"""Parsing, combining and matching permission manifests."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor import Skill
from skillauditor.permissions import (
    ManifestError,
    Permissions,
    classify_path,
    has_manifest,
    intersect_permissions,
    is_host_allowed,
    is_path_covered,
    parse_manifest,
    read_skill_permissions,
    suggest_manifest_entry,
)
from skillauditor.permissions.sensitive_paths import find_accessible_classes

seeded = settings(derandomize=True, deadline=None, max_examples=150)

SKILLJAIL_MANIFEST = """\
fs: {read: [~, docs/*.md], write: "${HOME}/.cache/x/"}
net: {allow: [API.example, "*.cdn.example:8443"]}
exec: {allow: [git], shell: true}
env: {pass: [NO]}
declare: [{class: ssh, why: adds a deploy key}]
"""


def make_isnad_manifest(**permissions):
    return json.dumps({"schema_version": "1.0.0", "skill_id": "a", "permissions": permissions})


def make_skill(frontmatter="", **files):
    contents = {name.replace("_", "."): text.encode() for name, text in files.items()}
    return Skill.from_files(
        {"SKILL.md": f"---\nname: a\n{frontmatter}\n---\n".encode(), **contents}
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parse_manifest_accepts_any_encoding_and_line_ending(encoding):
    assert parse_manifest(SKILLJAIL_MANIFEST.replace("\n", "\r\n").encode(encoding)) == Permissions(
        read=("$WORKSPACE/docs/*.md", "~"),
        write=("~/.cache/x",),
        hosts=("*.cdn.example:8443", "api.example"),
        programs=("git",),
        shell=True,
        env=("NO",),
        declared=("ssh",),
        source="skilljail",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("network: {}", "unknown key 'network'"),
        ("net: {allow: [a.example], allow: ['*']}", "repeated"),
        ("net: {allow: ['https://a.example/']}", "no scheme"),
        ("net: {allow: ['a.example:65536']}", "net.allow"),
        ("fs: {read: [../x]}", "'..'"),
        ("fs: {read: [$OTHER/x]}", "may only start"),
        ("fs: {read: &a [x], write: *a}", "aliases"),
        ("exec: {shell: 'true'}", "true or false"),
        ("declare: [{class: ssh, why: no}]", "at least 8"),
        ("declare: [{class: [a], why: long enough}]", "must be one of"),
        ("version: 2", "version"),
        pytest.param("env: {pass: [" + "A," * 201 + "]}", "more than 200", id="many"),
        pytest.param("#" * 70_000, "64 KiB", id="large"),
        pytest.param('{"skill_id": ' + "[" * 9000, "not valid JSON", id="deep"),
        (make_isnad_manifest(network={"allow": []}), "unknown key 'allow'"),
    ],
)
def test_parse_manifest_names_the_error(text, message):
    with pytest.raises(ManifestError, match=message):
        parse_manifest(text.encode())


@pytest.mark.parametrize("character", ["\u3164", "\ufe0f", "\U000e0100"])
def test_parsers_grant_no_path_with_invisible_character(character):
    with pytest.raises(ManifestError, match="visible characters"):
        parse_manifest(f"fs: {{write: [out{character}]}}".encode())
    permissions = read_skill_permissions(make_skill(f"allowed-tools: Write(a{character}) Write(b)"))
    assert permissions.write == ("$WORKSPACE/b",)


def test_read_skill_permissions_combines_sources():
    block = "permissions:\n  net:\n    allow: [a.example]"
    assert read_skill_permissions(make_skill(block)).hosts == ("a.example",)
    assert read_skill_permissions(
        make_skill(block, skilljail_yaml="net: {allow: b.example}")
    ).hosts == ("b.example",)
    broad_manifest = make_isnad_manifest(
        network={"allowlist": ["*.example"]}, filesystem={"restricted": ["~/x"]}
    )
    combined = read_skill_permissions(make_skill(block, permissions_json=broad_manifest))
    assert (combined.hosts, combined.denied, combined.programs) == (("a.example",), ("~/x",), ())
    assert read_skill_permissions(
        make_skill("allowed-tools: Bash(git log:*)", permissions_json=broad_manifest)
    ).programs == ("git",)
    bundle = read_skill_permissions(
        make_skill(manifest_yaml="env_vars: {A: {required: false}, B: {description: b}}")
    )
    assert (bundle.env, bundle.required_env, bundle.source) == (("A", "B"), ("B",), "skillware")


def test_read_skill_permissions_decodes_utf_16_env_vars():
    bundle = Skill.from_files({"manifest.yaml": "env_vars: [A]".encode("utf-16"), "skill.py": b""})
    assert has_manifest(bundle)
    assert read_skill_permissions(bundle).env == ("A",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"---\n{SKILLJAIL_MANIFEST}---\n".encode("utf-16"), "UTF-8"),
        (b"\n---\na: b: c\n---\n", "(line 3)"),
    ],
    ids=["encoding", "line"],
)
def test_validate_reports_frontmatter_error(cli, tmp_path, text, cause):
    (tmp_path / "SKILL.md").write_bytes(text)
    code, out, _ = cli("permissions", "validate", tmp_path)
    assert code == 1
    assert cause in out


def test_has_manifest_ignores_allowed_tools_and_other_formats():
    frontmatter = "allowed-tools: Bash(jq:*), Read(~/.ssh), Write(out/**), Edit(.env), WebFetch\n"
    skill = make_skill(
        frontmatter + "permissions:\n  env: [A]\n  network: true", permissions_json="[]"
    )
    assert not has_manifest(skill)
    assert read_skill_permissions(skill) == Permissions(
        write=("$WORKSPACE/out",), programs=("jq",), shell=True
    )


def test_rules_match_hosts_and_sensitive_classes():
    rules = ["*.a.example", "b.example:8080", "[2001:db8::1]:*"]
    allowed = [("x.y.A.example.", 443), ("b.example", 8080), ("2001:db8::1", 22)]
    denied = [("a.example", 443), ("xa.example", 80), ("x.a.example", 22), ("b.example", 443)]
    denied += [("*.a.example", 443), ("c.example/.a.example", 443), ("c.example\0.a.example", 443)]
    assert [pair for pair in allowed + denied if is_host_allowed(rules, *pair)] == allowed
    assert classify_path("/home/me/.aws/config", "read") == ["cloud-creds"]
    assert [classify_path("$WORKSPACE/.git/hooks/a", a) for a in ("read", "write")] == [
        [],
        ["git-hooks"],
    ]
    assert find_accessible_classes(Permissions(read=("~",), declared=("ssh",)), "read") == ["ssh"]
    assert not find_accessible_classes(Permissions(read=("~/notes",), declared=("ssh",)), "read")
    assert not is_path_covered("/**" * 30 + "/" + "*a" * 60 + "b", "/x" * 200 + "/" + "a" * 250)


def is_readable(permissions, path):
    return any(is_path_covered(rule, path) for rule in permissions.read + permissions.write)


def generate_home_paths(*parts):
    return st.lists(st.sampled_from(parts), max_size=3).map(lambda names: "/".join(["~", *names]))


host_rules = st.builds(
    str.__add__,
    st.sampled_from(["*", "*.example", "*.a.example", "a.example", "b.a.example"]),
    st.sampled_from(["", ":*", ":443", ":22"]),
)
grants = st.builds(
    Permissions,
    read=st.lists(generate_home_paths("a", "ab", "*", "a*", "?", "**"), max_size=3).map(tuple),
    hosts=st.lists(host_rules, max_size=3).map(tuple),
)


@seeded
@given(grants, grants, generate_home_paths("a", "ab", "b"))
def test_intersect_permissions_grants_only_what_both_grant(first, second, path):
    intersection = intersect_permissions(first, second)
    if is_readable(intersection, path):
        assert is_readable(first, path) and is_readable(second, path)
    for host in ("a.example", "b.a.example", "c.example"):
        for port in (22, 80, 443):
            expected = all(is_host_allowed(p.hosts, host, port) for p in (first, second))
            assert is_host_allowed(intersection.hosts, host, port) == expected


@seeded
@given(
    st.sampled_from(["skilljail", "isnad"]),
    st.sampled_from(["read", "write"]),
    st.sampled_from(["~/.ssh", "$WORKSPACE", "/srv"]),
    st.text("ab\"'\\#:{},é😀", min_size=1, max_size=8),
)
def test_suggest_manifest_entry_grants_the_denied_path(source, access, directory, name):
    path = f"{directory}/{name}"
    line = suggest_manifest_entry(Permissions(source=source), access, path)
    permissions = parse_manifest(
        (make_isnad_manifest(**json.loads(f"{{{line}}}")) if source == "isnad" else line).encode()
    )
    assert getattr(permissions, access) == (path,)
    assert list(permissions.declared) == classify_path(path, access)


KEYS = "fs net exec env declare read allow pass shell class why network"
words = st.sampled_from(KEYS.split())
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | words | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@seeded
@given(documents)
def test_read_skill_permissions_parses_or_rejects_any_document(document):
    for skill in (
        make_skill(skilljail_yaml=yaml.safe_dump(document)),
        make_skill(permissions_json=make_isnad_manifest(network=document)),
        make_skill(yaml.safe_dump({"permissions": document, "allowed-tools": document})),
        make_skill(yaml.safe_dump({"env_vars": document})),
    ):
        try:
            assert has_manifest(skill) or read_skill_permissions(skill).source is None
        except ManifestError as error:
            assert str(error).isprintable()
