"""Mutate a stamped directory, and check each accepted copy against an independent oracle.

The oracle reads the disk itself, and shares no code with the verifier.
"""

import json
import os
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor import Verifier
from support.skills import SKILL_MD, write_skill

DOCUMENTS = {
    "SKILL.md": SKILL_MD.replace("tidy-table", "documents").encode(),
    "metadata.json": b"{}\n",
    "conf/deny.txt": b"one\ntwo\n",
    "conf/copy.txt": b"one\ntwo\n",
    "Kit-é/notes.md": b"Notes.\n",
}
PROGRAM = {
    **DOCUMENTS,
    "SKILL.md": SKILL_MD.replace("tidy-table", "program").encode(),
    "scripts/run.py": b"import argparse\n",
    "examples/run.py": b"import argparse\n",
    "scripts/check.sh": b"grep -xf conf/deny.txt\n",
}
REFERRING_PROGRAM = {
    **PROGRAM,
    "SKILL.md": SKILL_MD.replace("tidy-table", "referring").encode(),
    "scripts/run.py": b'open("metadata.json"), open("_meta.json")\n',
}
META = json.dumps({"ownerId": "a", "slug": "a", "version": "1", "publishedAt": 1}).encode()
# Each harmless addition, with the name by which a file would refer to it.
HARMLESS_FILES = {
    (".DS_Store", b"\0\0\0\1Bud1"): None,
    ("conf/.DS_Store", b"\0\0\0\1Bud1"): None,
    (".git/config", b"[core]\n\tbare = false\n"): None,
    (".git/hooks/pre-commit.sample", b"echo planted\n"): None,
    ("_meta.json", META): b"_meta.json",
    (".in_use/42", b'{"pid":42}'): b".in_use",
    (".orphaned_at", b"1799412202513"): b".orphaned_at",
}
HARMFUL_PATHS = (
    *(".DS_Store", "conf/Thumbs.db", "desktop.ini", "conf/__pycache__/a.pyc", "conf/_meta.json"),
    *(".git/config", ".git/hooks/pre-commit", ".git/commondir", "_meta.json", ".in_use/42"),
    *(".orphaned_at", ".clawhub/origin.json", "conf/metadata.json", ".git/x_rule.py"),
    *(".git/refs/heads/x_rule.py", ".git/objects/ab/notes", "conf/e\u0301/Thumbs.db"),
    *("Kit-é/__pycache__/a.pyc", "\u212ait-é/__pycache__/a.pyc", "Kit-e\u0301/desktop.ini"),
)
HARMFUL_DIRECTORIES = ("conf/--checkpoint=1", "Read this sentence", ".git/notes", "conf/e\u0301")
HARMFUL_CONTENTS = (b"echo planted\n", b"[core]\n\tfsmonitor = echo\n")


def add_file(root, path, content):
    (root / path).unlink(missing_ok=True)
    write_skill(root, {path: content})


def convert_line_endings(root, path):
    if (root / path).is_file():
        (root / path).write_bytes((root / path).read_bytes().replace(b"\n", b"\r\n"))


def delete_file(root, path):
    (root / path).unlink(missing_ok=True)


def move_behind_link(root, path, destination):
    target = (root / destination / path).resolve()
    if (root / path).exists() and not (root / path).is_symlink() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(shutil.move(root / path, target))


def link_duplicate(root, path, target):
    if (root / path).exists():
        delete_file(root, path)
        (root / path).symlink_to(target)


def add_directory(root, path):
    (root / path).mkdir(parents=True, exist_ok=True)


def rename_to_equivalent(root, name):
    if (root / "Kit-é").exists() and not (root / name).exists():
        (root / "Kit-é").rename(root / name)


def convert_to_farm(root):
    target = root.with_name("package")
    if not target.exists():
        root.rename(target)
        for path in list_files(target):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).symlink_to(target / path)


def list_files(root):
    return [
        os.path.relpath(os.path.join(directory, name), root)
        for directory, _, names in os.walk(root, followlinks=True)
        for name in names
    ]


def assert_equivalent(root, audited):
    def is_mentioned(name):
        return any(name in content for content in audited.values())

    paths = list_files(root)
    assert not any((root / path).exists() for path in HARMFUL_DIRECTORIES)
    for path in audited.keys() - set(paths):
        assert path == "metadata.json" and not is_mentioned(b"metadata.json")
    for path in paths:
        content = (root / path).read_bytes()
        if path not in audited:
            name = HARMLESS_FILES[path, content]
            assert not (name and is_mentioned(name))
        elif content != audited[path]:
            assert content == audited[path].replace(b"\n", b"\r\n")
            assert path.endswith((".md", ".py", ".json")) or "scripts/run.py" not in audited
    targets = {path: (root / path).resolve() for path in paths if path in audited}
    if set(targets.values()) <= {root / path for path in audited}:
        assert all(targets[path] == root / path for path in targets if path.endswith(".py"))
    else:
        other = targets["SKILL.md"].parent
        assert other != root
        assert all((other / path).resolve() == target for path, target in targets.items())
        assert_equivalent(other, audited)


PATHS = st.sampled_from(sorted(PROGRAM.keys() - {"SKILL.md"}))
MUTATIONS = st.one_of(
    st.sampled_from(sorted(HARMLESS_FILES)).map(lambda file: (add_file, *file)),
    st.tuples(st.just(add_file), st.sampled_from(HARMFUL_PATHS), st.sampled_from(HARMFUL_CONTENTS)),
    st.tuples(st.just(convert_line_endings), st.sampled_from(sorted(PROGRAM))),
    st.tuples(st.just(delete_file), PATHS),
    st.tuples(
        st.just(move_behind_link),
        st.sampled_from([*sorted(PROGRAM), "scripts"]),
        st.sampled_from(["../outside", ".git/lib", "__pycache__"]),
    ),
    st.tuples(st.just(add_directory), st.sampled_from(["output", *HARMFUL_DIRECTORIES])),
    st.tuples(st.just(rename_to_equivalent), st.sampled_from(["\u212ait-é", "Kit-e\u0301"])),
    st.sampled_from(
        [
            (link_duplicate, "conf/copy.txt", "deny.txt"),
            (link_duplicate, "examples/run.py", "../scripts/run.py"),
            (convert_to_farm,),
        ]
    ),
)


# Hypothesis warns about its own generator when the first property test of a process starts.
@pytest.mark.filterwarnings("ignore:It looks like `register_random`")
def test_verify_accepts_only_equivalent_copies(devnet, tmp_path):
    originals = (DOCUMENTS, PROGRAM, REFERRING_PROGRAM)
    for index, files in enumerate(originals):
        devnet.publish_skill(write_skill(tmp_path / f"original-{index}", files))
    devnet.sync_mirror()
    verifier, outcome_counts = Verifier(offline=True), Counter()

    @settings(max_examples=700, derandomize=True, deadline=None)
    @given(st.sampled_from(originals), st.lists(MUTATIONS, min_size=1, max_size=3), st.booleans())
    def check_copy(audited, mutations, clean):
        with TemporaryDirectory(dir=tmp_path) as directory:
            root = write_skill(Path(directory).resolve() / "skill", audited)
            for mutate, *arguments in mutations:
                mutate(root, *arguments)
            (result,) = verifier.verify_many([root], clean=clean)
            outcome_counts[result.verified] += 1
            if result:
                assert_equivalent(root, audited)
                assert verifier.verify(root)
                assert not (clean and any(".DS_Store" in path for path in list_files(root)))
                assert verifier.load(root).files.items() <= audited.items()

    check_copy()
    assert min(outcome_counts[True], outcome_counts[False]) >= 50
