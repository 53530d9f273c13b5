"""`ape run deploy` with an encrypted Ape account."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from eth_account import Account


@pytest.mark.usefixtures("ape_lock")
def test_ape_deploy_uses_keystore_and_propagates_failure(devnet, tmp_path):
    private_key = Path(devnet.write_key_file("owner")).read_text().strip()
    keystore = Account.encrypt(private_key, "correct", kdf="pbkdf2", iterations=2)
    (accounts_directory := tmp_path / "ape/accounts").mkdir(parents=True)
    (accounts_directory / "deployer.json").write_text(json.dumps(keystore))
    output_directory, password_path = tmp_path / "out", tmp_path / "password"
    variables = {"APE_DATA_FOLDER": tmp_path / "ape", "SKILLAUDITOR_PASSWORD_FILE": password_path}

    def deploy(password):
        password_path.write_text(password)
        return subprocess.run(
            [
                *(Path(sys.executable).with_name("ape"), "run", "deploy", "--account", "deployer"),
                *("--network", devnet.chain.url, "--ens-network", devnet.ens_chain.url),
                *("--out", output_directory, "--owner", devnet.auditors[0], "--yes"),
                *("--parent", "audits.example.eth"),
            ],
            cwd=Path(__file__).parents[2] / "deploy",
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    result = deploy("incorrect")
    assert result.returncode == 2 and "password does not open" in result.stderr, result
    result = deploy("correct")
    assert result.returncode == 0, result
    assert "audits.example.eth" in (output_directory / "skillauditor.toml").read_text()
