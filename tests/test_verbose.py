"""The `--verbose` log, which must show each step and no secret."""

import logging

import pytest

from skillauditor.util.log_redaction import redact_log_message
from skillauditor_cli.verbose import RedactingFormatter


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("POST https://rpc.example/v2/abcdef12", "POST https://rpc.example/[redacted]"),
        ("GET 'https://rpc.example?key=abc' failed", "GET 'https://rpc.example/[redacted]' failed"),
        ("postgresql://user:p@ss@db.example:5432", "postgresql://db.example:5432"),
        ("http://127.0.0.1:8545/", "http://127.0.0.1:8545/"),
        ("token example-secret-value", "token [redacted]"),
    ],
)
def test_redact_log_message_removes_secrets(message, expected, monkeypatch):
    monkeypatch.setenv("GITHUB_PAT", "example-secret-value")
    assert redact_log_message(message) == expected


def test_formatter_escapes_control_characters():
    record = logging.makeLogRecord({"msg": "read %s", "args": ("a\x1b[2J\nb",)})
    line = RedactingFormatter().format(record)
    assert line.startswith("read a") and line.isprintable()


def test_verbose_logs_steps_without_the_endpoint_key(devnet, command, skill, monkeypatch):
    devnet.publish_skill(skill)
    monkeypatch.setenv("SKILLAUDITOR_RPC_URL", f"{devnet.chain.url}/?key=example-api-key")
    result = command("verify", skill, "--verbose")
    assert result.code == 0
    assert "DEBUG skillauditor." in result.err
    assert "example-api-key" not in result.err
    assert command("verify", skill).err == ""
