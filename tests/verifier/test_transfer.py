"""Export and import: the file is not trusted, and the checkpoint is."""

import base64
import json
import time
from hashlib import sha256
from pathlib import Path

import pytest

from skillauditor import Verifier
from skillauditor.mirror.database import get_mirror_path
from support.mirrors import HOUR, get_mirror_status, stamp_random_hash


@pytest.fixture
def export(devnet, cli, tmp_path, monkeypatch):
    """Return a function that exports, switches home, and returns the arguments for `import`."""

    def run(name="export"):
        monkeypatch.setenv("SKILLAUDITOR_HOME", str(tmp_path / "online"))
        devnet.sync_mirror(reset=True)
        code, out, _ = cli("mirror", "export", tmp_path / name)
        assert code == 0
        monkeypatch.setenv("SKILLAUDITOR_HOME", str(tmp_path / "air-gapped"))
        return [tmp_path / name, *out.split()]

    return run


def test_import_serves_offline_machine(devnet, export, cli, skill):
    identity = devnet.publish_skill(skill)
    assert cli("mirror", "import", *export()).code == 0
    verifier = Verifier(offline=True)
    assert verifier.verify(skill, name=f"{identity[2:10]}.skills.skillauditor.eth")
    (skill / "scripts/tidy.py").write_text("changed\n")
    assert "scripts/tidy.py" in verifier.verify(skill).reason

    devnet.revoke_skill(bytes.fromhex(identity[2:]))
    assert cli("mirror", "import", *export()).code == 0
    assert verifier.verify_hash(identity).status == "revoked"
    new_skill = stamp_random_hash(devnet)
    devnet.sync_mirror()
    assert get_mirror_status(devnet, new_skill) == "verified"


def test_import_rejects_rollback(devnet, export, cli):
    skill = stamp_random_hash(devnet)
    older = export("older")
    devnet.revoke_skill(skill)
    newer = export("newer")
    assert "do not hash" in cli("mirror", "import", older[0], *newer[1:]).err
    assert cli("mirror", "import", *newer).code == 0
    for file in (older[0], newer[0]):
        assert "already seen" in cli("mirror", "import", file, *older[1:]).err
    assert get_mirror_status(devnet, skill) == "revoked"


def test_import_rejects_wrong_checkpoints(devnet, export, cli):
    skill = stamp_random_hash(devnet)
    file, _, checkpoint, _, names = export()
    block, timestamp, size, head = checkpoint.split(":")
    for invalid_checkpoint, message in {
        f"{block}:{timestamp}:{size}:0x{'1' * 64}": "do not hash",
        f"{block}:{timestamp}:{int(size) - 1}:{head}": "do not hash",
        f"{block}:{timestamp}:{int(size) + 1}:{head}": "do not hash",
        f"{block}:{timestamp}:0:{head}": "do not hash",
        names: "do not hash",
        f"{block}:{int(time.time()) + HOUR}:{size}:{head}": "future",
        f"{block}:{size}:{head}": "not a checkpoint",
        f"{block}:{timestamp}:{size}:0x12": "not a hash",
    }.items():
        code, _, err = cli("mirror", "import", file, "--checkpoint", invalid_checkpoint)
        assert code == 2 and message in err
        assert "no mirror" in cli("verify", "--offline", "--hash", skill.hex()).err
    old = f"{block}:{int(timestamp) - 73 * HOUR}:{size}:{head}"
    assert cli("mirror", "import", file, "--checkpoint", old).code == 0
    assert get_mirror_status(devnet, skill) == "stale"


def test_import_rejects_tampered_files(devnet, export, cli):
    imported_skill = stamp_random_hash(devnet)
    assert cli("mirror", "import", *export()).code == 0
    skill = stamp_random_hash(devnet)
    devnet.revoke_skill(skill)
    file, *checkpoints = export()
    original = file.read_bytes()
    encoded_records = json.loads(original.splitlines()[1])["page"]["records"]
    data = base64.b64decode(encoded_records)
    start, stamp, revocation = data[:-192], data[-192:-96], data[-96:]
    logs = [start + stamp, start + stamp * 2, start + revocation + stamp, data[:-1], b""]
    tampered_files = [
        original.replace(encoded_records.encode(), base64.b64encode(log)) for log in logs
    ]
    header = original.splitlines(keepends=True)[0]
    for content in [
        *tampered_files,
        b"",
        original[:200],
        header,
        header + b"[" * 100_000,
        original[1:],
    ]:
        file.write_bytes(content)
        assert cli("mirror", "import", file, *checkpoints).code == 2
        assert (get_mirror_status(devnet, imported_skill), get_mirror_status(devnet, skill)) == (
            "verified",
            "unknown",
        )
    file.write_bytes(original.replace(b"\n", b"\r\n"))
    assert cli("mirror", "import", file, *checkpoints).code == 0
    assert get_mirror_status(devnet, skill) == "revoked"


def test_tampered_file_list_verifies_nothing(devnet, export, cli, skill):
    devnet.publish_skill(skill)
    script = skill / "scripts/tidy.py"
    audited, changed = (sha256(data).hexdigest() for data in (script.read_bytes(), b"changed\n"))
    script.write_bytes(b"changed\n")
    file, *checkpoints = export()
    assert audited in file.read_text()
    file.write_text(file.read_text().replace(audited, changed))
    assert cli("mirror", "import", file, *checkpoints).code == 0
    assert not Verifier(offline=True).verify(skill)


def test_import_replaces_corrupt_mirror(devnet, export, cli):
    skill = stamp_random_hash(devnet)
    arguments = export()
    cli("mirror", "import", *arguments)
    Path(get_mirror_path(devnet.config)).write_bytes(b"not a database" * 100)
    assert cli("mirror", "import", *arguments).code == 0
    assert get_mirror_status(devnet, skill) == "verified"


def test_export_fails_without_mirror(devnet, cli, tmp_path):
    code, _, err = cli("mirror", "export", tmp_path / "export")
    assert code == 2 and "no mirror" in err
    assert not (tmp_path / "export").exists()
