"""The fast checks that let most skills skip the permissions code must never miss a manifest."""

from hypothesis import given
from hypothesis import strategies as st

from skillauditor import Skill
from skillauditor.permissions import has_manifest, manifests
from skillauditor_guard.policy.effective_permissions import MANIFEST_FILES, has_manifest_marker

PIECES = (b"---", b"\n", b"\r\n", b"\xef\xbb\xbf", b"env_vars", b"permissions: {net: a}", b"-")


def test_manifest_files_lists_every_manifest_file_name():
    assert {
        *manifests.MANIFEST_FILE_NAMES.values(),
        manifests.SKILLWARE_FILE_NAME,
    } == MANIFEST_FILES


@given(st.sampled_from([b"", b"\n", PIECES[3]]), st.lists(st.sampled_from(PIECES)))
def test_has_manifest_marker_detects_every_frontmatter_manifest(before, pieces):
    skill = Skill.from_files({"SKILL.md": before + b"---" + b"".join(pieces) + b"\n---\n"})
    assert has_manifest_marker(skill) or not has_manifest(skill)
