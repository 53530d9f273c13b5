"""Reports to stamp, and a relayer to send their stamps."""

import pytest

from skillauditor_signer.keys import signers
from support.skills import SKILL_MD, write_skill


@pytest.fixture
def report(skill, cli, tmp_path):
    cli("audit", skill, "-o", tmp_path / "report.json")
    return tmp_path / "report.json"


@pytest.fixture
def relayed(devnet):
    """Return the devnet, configured with a relayer and a short mining timeout."""
    devnet.configure(
        signer={"relayer_key": str(devnet.write_key_file("relayer")), "patience": "1s"}
    )
    return devnet


@pytest.fixture
def signatures(monkeypatch):
    """Record each message that a key signs."""
    signed, sign = [], signers.KeySigner.sign_message
    monkeypatch.setattr(
        signers.KeySigner,
        "sign_message",
        lambda self, message: signed.append(message) or sign(self, message),
    )
    return signed


@pytest.fixture
def reports(cli, tmp_path):
    reports = []
    for index in range(3):
        reports.append(tmp_path / f"{index}.json")
        cli(
            "audit",
            write_skill(tmp_path / f"s{index}", {"SKILL.md": SKILL_MD + str(index)}),
            "-o",
            reports[-1],
        )
    return reports
