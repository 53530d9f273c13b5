"""Quarantine by an unprivileged user: within and across file systems, and after a crash."""

import os
import tempfile
from itertools import count
from pathlib import Path

import pytest

from skillauditor.errors import ConfigError
from skillauditor_guard.response.quarantine import Quarantine
from support.skills import write_skill

NOBODY = 65534


@pytest.fixture(params=[None, "/dev/shm"], ids=["same disk", "another file system"])
def read_only_skill(request):
    """Yield a quarantine and a read-only skill, as a non-root user. Root ignores modes."""
    if request.param and not os.path.isdir(request.param):
        pytest.skip("there is no second file system")
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    request.addfinalizer(lambda: os.seteuid(user))
    with (
        tempfile.TemporaryDirectory() as home,
        tempfile.TemporaryDirectory(dir=request.param) as state_directory,
    ):
        skill = write_skill(Path(home, ".claude/skills/bad"))
        for directory in (skill / "scripts", skill):
            directory.chmod(0o555)
        yield Quarantine(state_directory), skill


def get_file_metadata(skill):
    return {path: (path.stat().st_mode, path.stat().st_ino) for path in (skill, *skill.rglob("*"))}


def test_quarantine_moves_and_restores_read_only_skill(read_only_skill):
    quarantine, skill = read_only_skill
    before = get_file_metadata(skill)
    [entry] = quarantine.add_paths([str(skill)])
    assert not os.listdir(skill.parent)
    quarantine.restore_entry(entry)
    assert (get_file_metadata(skill), quarantine.list_entries()) == (before, [])
    assert os.listdir(skill.parents[1]) == ["skills"]


def test_quarantine_leaves_unmovable_skill_intact(read_only_skill):
    quarantine, skill = read_only_skill
    before = get_file_metadata(skill)
    skill.parent.chmod(0o555)
    [failure] = quarantine.add_paths([str(skill)])
    assert isinstance(failure, ConfigError) and "was left" in str(failure)
    assert (get_file_metadata(skill), quarantine.list_entries()) == (before, [])
    assert os.listdir(skill.parents[1]) == ["skills"]


def crash_at_step(step):
    calls = count()

    def wrap_call(call):
        return lambda *arguments, **options: (
            os._exit(9) if next(calls) == step else call(*arguments, **options)
        )

    for name in ("mkdir", "chmod", "rename", "replace", "unlink", "rmdir"):
        setattr(os, name, wrap_call(getattr(os, name)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_quarantine_recovers_from_crash_at_any_step(read_only_skill):
    quarantine, skill = read_only_skill
    before = get_file_metadata(skill)
    for step in range(100):
        if not (child := os.fork()):
            try:
                crash_at_step(step)
                quarantine.restore_entry(*quarantine.add_paths([str(skill)]))
                os._exit(0)
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        for entry in quarantine.list_entries():
            quarantine.restore_entry(entry)
        assert get_file_metadata(skill) == before, step
        if code != 9:
            break
    assert code == 0 and step > 5
