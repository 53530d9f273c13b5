"""A mirror on a disk that is full, read-only or failing."""

import gc
import io
import json
import os
import random
import resource
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from skillauditor import Verifier
from skillauditor.errors import MirrorError
from skillauditor.mirror.database import get_mirror_path
from skillauditor.mirror.export import export_mirror
from support.mirrors import COMMAND, HOUR, get_mirror_status, stamp_random_hash, sync_as_of
from support.skills import make_skill_hash

PAGE_BYTES = 4096


def build_unshare_command(*options):
    command = ["unshare", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs user namespaces")
    return command


def test_verify_finds_revocation_on_full_disk(devnet, tmp_path):
    skill = stamp_random_hash(devnet).hex()
    devnet.sync_mirror()
    devnet.revoke_skill(bytes.fromhex(skill))
    disk, run = tmp_path / "disk", shlex.join(COMMAND)
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size=512k none disk && cp -r state/. disk || exit
        export SKILLAUDITOR_HOME=disk
        head -c 1M /dev/zero > disk/filler 2> /dev/null
        {run} sync; echo $?
        {run} verify --json --offline --hash {skill}
        sleep 2 && {run} verify --json --max-age 1s --hash {skill}
        rm disk/filler
        {run} sync > /dev/null
        {run} verify --json --offline --hash {skill}
    """
    command = [*build_unshare_command("--map-root-user", "--mount"), "sh", "-c", script]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    code, full, online, freed = map(json.loads, process.stdout.splitlines())
    assert (code, full["status"], freed["status"]) == (2, "verified", "revoked")
    assert online["status"] == "revoked" and "not refreshed" in online["notes"][0]
    assert "disk is full" in process.stderr and "Traceback" not in process.stderr


@pytest.mark.parametrize("reset", [False, True])
def test_failed_write_keeps_last_good_mirror(devnet, reset):
    old = stamp_random_hash(devnet)
    devnet.sync_mirror()
    new, *_ = [stamp_random_hash(devnet) for _ in range(8)]
    devnet.revoke_skill(new)
    original_limit, failures = resource.getrlimit(resource.RLIMIT_FSIZE), 0
    for pages in range(1, 64):
        resource.setrlimit(resource.RLIMIT_FSIZE, (pages * PAGE_BYTES, original_limit[1]))
        try:
            devnet.sync_mirror(reset=reset)
            break
        except MirrorError:
            failures += 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limit)
        assert get_mirror_status(devnet, old) == "verified"
        assert get_mirror_status(devnet, new) in ("unknown", "revoked")
    assert failures > 5
    assert get_mirror_status(devnet, new) == "revoked"


def test_verify_finds_revocation_with_read_only_mirror(devnet, rpc, skill, tmp_path):
    revoked = stamp_random_hash(devnet)
    devnet.publish_skill(skill)
    sync_as_of(devnet, rpc, HOUR)
    devnet.revoke_skill(revoked, "malicious")
    state = [tmp_path / "state", *(tmp_path / "state").rglob("*")]
    for path in state:
        path.chmod(0o555 if path.is_dir() else 0o444)
    # In a user namespace of its own, root is bound by a file's mode like anyone else.
    user = build_unshare_command("--user") if os.geteuid() == 0 else []

    def run(*arguments):
        command = [*user, *COMMAND, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    try:
        assert run("verify", skill).returncode == 0
        assert " revoked " in run("verify", "--hash", revoked.hex()).stdout
        assert revoked.hex() not in str([request.params for request in rpc.requests])
        assert " stale " in run("verify", skill, "--max-age", "0s").stdout
        assert run("mirror", "export", tmp_path / "export").returncode == 0
        sync_process = run("sync")
        assert sync_process.returncode == 2 and "Permission denied" in sync_process.stderr
    finally:
        for path in state:
            path.chmod(0o755)


class MirrorSnapshots:
    """A mirror in which one skill is revoked, and a copy from just before."""

    def __init__(self, devnet):
        self.devnet, self.config, self.skill = devnet, devnet.config, make_skill_hash(7)
        for index in range(1, 12):
            devnet.stamp_skill(make_skill_hash(index))
        devnet.register_name(self.skill, "tidy-table")
        self.path = Path(get_mirror_path(self.config))
        self.older_block = devnet.sync_mirror().registry.block
        self.older_content = self.path.read_bytes()
        devnet.revoke_skill(self.skill)
        devnet.sync_mirror()
        self.content = self.path.read_bytes()

    def verify_with(self, data):
        """Return the result with `data` as the mirror, or None if corruption is detected."""
        for path in self.path.parent.glob("mirror.sqlite*"):
            path.unlink()
        self.path.write_bytes(data)
        with suppress(MirrorError):
            return Verifier(self.config, offline=True).verify_hash(self.skill.hex())
        return None

    def assert_not_approved(self, data, repair):
        result = self.verify_with(data)
        assert result is None or result.status == "revoked"
        if repair:
            self.repair()

    def repair(self):
        self.devnet.sync_mirror()
        assert get_mirror_status(self.devnet, self.skill) == "revoked"
        assert export_mirror(self.config, io.BytesIO()).keys() == {"registry", "names"}
        with closing(sqlite3.connect(self.path)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    def flip_bits(self, offset, mask):
        return (
            self.content[:offset]
            + bytes([self.content[offset] ^ mask])
            + self.content[offset + 1 :]
        )


@pytest.fixture
def mirror(devnet):
    return MirrorSnapshots(devnet)


def test_verifier_closes_mirror_without_garbage_collection(mirror):
    gc.disable()
    try:
        descriptor_count = len(os.listdir("/proc/self/fd"))
        for _ in range(20):
            assert mirror.verify_with(mirror.content).status == "revoked"
        assert len(os.listdir("/proc/self/fd")) < descriptor_count + 10
    finally:
        gc.enable()


def test_lookup_detects_flipped_bytes(mirror):
    generator = random.Random(1)
    nonzero_offsets = [offset for offset, byte in enumerate(mirror.content) if byte]
    for index in range(1000):
        data = mirror.flip_bits(generator.choice(nonzero_offsets), generator.randrange(1, 256))
        mirror.assert_not_approved(data, repair=index % 25 == 0)


def test_lookup_detects_flipped_header_bytes(mirror):
    for offset in range(16, 72):
        mirror.assert_not_approved(mirror.flip_bits(offset, 0x06), repair=True)


def test_lookup_detects_null_page(mirror):
    # The header of a branch's row: no id, then a blob of 1,024 bytes.
    row = bytes.fromhex("0400900c")
    assert row in mirror.content
    offset = -1
    while (offset := mirror.content.find(row, offset + 1)) >= 0:
        mirror.assert_not_approved(mirror.flip_bits(offset + 2, 0x90), repair=False)
    mirror.repair()


def test_lookup_detects_truncation(mirror):
    for size in (
        0,
        1,
        100,
        *range(PAGE_BYTES, len(mirror.content), PAGE_BYTES + 512),
        len(mirror.content) - 1,
    ):
        mirror.assert_not_approved(mirror.content[:size], repair=True)


def test_lookup_detects_pages_from_older_copy(mirror):
    def splice_older_pages(offsets):
        data = bytearray(mirror.content)
        for offset in offsets:
            data[offset : offset + PAGE_BYTES] = mirror.older_content[offset : offset + PAGE_BYTES]
        return bytes(data)

    changed = [
        offset
        for offset in range(0, len(mirror.older_content), PAGE_BYTES)
        if splice_older_pages([offset]) != mirror.content
    ]
    assert len(changed) > 3
    for offset in changed:
        mirror.assert_not_approved(splice_older_pages([offset]), repair=True)
    generator = random.Random(1)
    for _ in range(20):
        result = mirror.verify_with(
            splice_older_pages([offset for offset in changed if generator.random() < 0.5])
        )
        # With every page that a lookup reads, it is the older mirror, and it says so.
        assert not result or result.as_of.block == mirror.older_block
        mirror.repair()


def test_sync_rejects_newer_format(mirror):
    with closing(sqlite3.connect(mirror.path)) as database:
        database.executescript("PRAGMA user_version = 2; PRAGMA application_id = 2")
    with pytest.raises(MirrorError, match="newer SkillAuditor"):
        mirror.devnet.sync_mirror()


def test_verify_rebuilds_corrupt_mirror(mirror):
    for data in (b"not a database" * 100, mirror.flip_bits(mirror.content.rindex(mirror.skill), 1)):
        mirror.verify_with(data)
        assert Verifier().verify_hash(mirror.skill.hex()).status == "revoked"
    with closing(sqlite3.connect(mirror.path)) as database, database:
        database.execute("DELETE FROM pages WHERE id = 0")
    assert Verifier().verify_hash(mirror.skill.hex()).status == "revoked"
