"""Loading the config file, and writing it with `init`."""

import os
import stat

import pytest

from skillauditor import Policy, load_config
from skillauditor.config import get_config_path
from skillauditor.config.schema import GuardSettings, SignerSettings
from skillauditor.errors import ConfigError

ADDRESS = "0x" + "aB" * 20
REGISTRY = (
    f'[registry]\nchain_id = 1\naddress = "{ADDRESS}"\nrpc_urls = ["https://rpc.example/KEY"]\n'
)


def load_text(tmp_path, text, **environ):
    path = tmp_path / "c.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, environ)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (REGISTRY + "[policy]\nmin_auditor = 2", "min_auditor'; expected .*min_auditors"),
        (REGISTRY + "[polcy]\nmin_auditors = 2", "unknown table 'polcy'"),
        ("min_score = 90\n" + REGISTRY, "min_score"),
        (REGISTRY + "[policy]\nmin_auditors = 0", "policy.min_auditors: .* from 1"),
        (REGISTRY + "[policy]\nmin_score = true", "an integer"),
        (REGISTRY + "[policy]\nmax_age = 72", "not a duration"),
        (REGISTRY + "[policy]\ntrusted_auditors = []", "trusts nobody"),
        (REGISTRY + '[policy]\ntrusted_auditors = ["0x12"]', "40 hex digits"),
        (REGISTRY.replace(f'"{ADDRESS}"', ADDRESS), "in quotes"),
        (REGISTRY.replace("https://", ""), "starts with http"),
        (REGISTRY + "[names]\nchain_id = 1", "names.address is missing"),
        (REGISTRY + 'parent = "a.eth"', r"unknown key in \[registry\]: 'parent'"),
        (REGISTRY + "[x402]\nprice = 1", "x402.facilitator_url is missing"),
        ("", "registry.chain_id is missing"),
        (REGISTRY + "[", r"c\.toml"),
        pytest.param(REGISTRY + "[policy]\nmin_score = " + "9" * 5000, "digits", id="long number"),
        (REGISTRY + '[signer]\nkey = "~\\u0000"', "null byte"),
        (REGISTRY.encode("utf-16"), "not UTF-8"),
    ],
)
def test_load_config_names_cause_of_error(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        load_text(tmp_path, text)
    assert "KEY" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "http://rpc.example",
        "HTTP://127.0.0.1.example",
        "http://localhost@rpc.example",
        "ws://rpc.example#@localhost",
    ],
)
def test_load_config_and_init_require_tls_for_remote_endpoints(tmp_path, cli, url):
    with pytest.raises(ConfigError, match="no TLS"):
        load_text(tmp_path, REGISTRY, SKILLAUDITOR_RPC_URL=url)
    assert load_text(tmp_path, REGISTRY + "allow_http = true", SKILLAUDITOR_RPC_URL=url)
    assert load_text(tmp_path, REGISTRY, SKILLAUDITOR_RPC_URL="http://localhost:1,http://[::1]:1/a")
    assert (
        "no TLS"
        in cli("init", "--registry", ADDRESS, "--rpc-url", url, "--chain-id", 1, "--offline").err
    )


def test_load_config_accepts_bom_crlf_and_whitespace(tmp_path):
    unnormalized = "\ufeff" + REGISTRY.replace(ADDRESS, f" {ADDRESS[2:].upper()} ").replace(
        "\n", " \r\n"
    )
    assert load_text(tmp_path, unnormalized) == load_text(tmp_path, REGISTRY)
    assert "KEY" not in repr(load_text(tmp_path, REGISTRY))


def test_load_config_applies_environment_overrides(tmp_path):
    config = load_text(
        tmp_path,
        REGISTRY + '[node]\nurl = "https://node.example"',
        SKILLAUDITOR_RPC_URL="https://a.example, https://b.example",
        SKILLAUDITOR_NODE_URL="",
    )
    assert config.registry.rpc_urls == ("https://a.example", "https://b.example")
    assert config.node.url is None


def test_load_config_ignores_working_directory(tmp_path, monkeypatch, skill, cli):
    for path in ("skillauditor.toml", "skillauditor/skillauditor.toml"):
        (skill / path).parent.mkdir(exist_ok=True)
        (skill / path).write_text(REGISTRY)
    monkeypatch.chdir(skill)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    assert "run `skillauditor init`" in cli("verify", ".").err


@pytest.mark.parametrize(
    ("source_policy", "expected"),
    [
        ('min_score = 0\nmax_age = "999d"', Policy()),
        (
            'min_auditors = 2\nmin_score = 90\nmax_age = "90s"\nmax_audit_age = "1d"\n'
            f'trusted_auditors = ["0x{"ab" * 20}"]',
            Policy(frozenset([b"\xab" * 20]), 2, 90, 90, 86400),
        ),
    ],
    ids=["looser", "stricter"],
)
def test_init_copies_only_stricter_policy(cli, tmp_path, source_policy, expected):
    source = tmp_path / "team.toml"
    source.write_text(f'[registry]\nchain_id = 1\naddress = "{ADDRESS}"\n[policy]\n{source_policy}')
    assert cli("init", "--offline", "--from", source).code == 0
    assert load_config().policy == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--from team.toml --rpc-url https://rpc.example", "pass no others"),
        (f"--registry {ADDRESS} --chain-id 1 --ens-rpc-url https://rpc.example", "--registrar"),
        (f"--registry {ADDRESS} --chain-id -1", "--chain-id: expected an integer"),
    ],
)
def test_init_rejects_flags_that_it_would_ignore(cli, flags, cause):
    assert cause in cli("init", "--offline", *flags.split()).err
    assert not os.path.exists(get_config_path())


def test_init_fetches_parent_from_registrar(devnet, cli, monkeypatch):
    monkeypatch.delenv("SKILLAUDITOR_CONFIG")
    init = ("init", "--registry", devnet.deployment.registry, "--rpc-url", devnet.chain.url)
    init += ("--registrar", devnet.deployment.registrar, "--ens-rpc-url", devnet.ens_chain.url)
    assert (
        "serves skills.skillauditor.eth, not wrong.eth" in cli(*init, "--parent", "wrong.eth").err
    )
    assert "not an ENS name" in cli(*init, "--parent", "Bad Name..ETH.").err
    assert cli(*init).code == 0
    assert load_config().parent == devnet.config.parent


def test_init_writes_policy_that_verify_enforces(devnet, skill, cli, monkeypatch, tmp_path):
    devnet.publish_skill(skill)
    monkeypatch.delenv("SKILLAUDITOR_CONFIG")
    flags = ("--registry", devnet.deployment.registry, "--rpc-url", devnet.chain.url)
    assert "no SkillAuditor contract" in cli("init", *flags[2:], "--registry", ADDRESS).err
    assert "proved complete" in cli("init", *flags).out
    assert cli("verify", skill, "--offline").code == 0

    config_path = tmp_path / get_config_path()
    assert stat.S_IMODE(config_path.stat().st_mode) == 0o600
    config_path.write_text(config_path.read_text().replace("min_auditors = 1", "min_auditors = 2"))
    assert "1 of the 2" in cli("verify", skill).out
    assert "--force" in cli("init", *flags).err

    assert cli("init", "--from", devnet.config_path, "--force").code == 0
    assert load_config().logs == devnet.config.logs
    assert load_config().signer.key is None


@pytest.mark.parametrize(
    ("tables", "expected_guard", "expected_signer"),
    [
        (
            '[guard]\nstrict = true\nconfirm_below = "mutawatir"\n'
            '[signer]\nkey = "a.key"\nconfirmations = 12\nmax_fee_gwei = 5',
            GuardSettings(confirm_below="mutawatir", strict=True),
            SignerSettings(confirmations=12, max_fee_gwei=5),
        ),
        (
            "[guard]\nstrict = false\n[signer]\nconfirmations = 1\nmax_fee_gwei = 500",
            GuardSettings(),
            SignerSettings(),
        ),
    ],
    ids=["stricter", "looser"],
)
def test_init_copies_only_stricter_guard_and_signer_settings(
    cli, tmp_path, tables, expected_guard, expected_signer
):
    source = tmp_path / "team.toml"
    source.write_text(REGISTRY + tables)
    assert cli("init", "--offline", "--from", source).code == 0
    config = load_config()
    assert (config.guard, config.signer) == (expected_guard, expected_signer)


def test_load_config_resolves_paths_against_its_directory(tmp_path):
    config = load_text(
        tmp_path,
        REGISTRY + '[signer]\nkey = "ledger"\nrelayer_key = "a.key"\n[reports]\nipfs = "b"\n'
        '[world_id]\napp_id = "c"\nrp_id = "d"\nsigning_key = "e.key"',
    )
    assert (config.signer.key, config.reports.ipfs) == ("ledger", "b")
    assert config.signer.relayer_key == str(tmp_path / "a.key")
    assert config.world_id.signing_key == str(tmp_path / "e.key")
