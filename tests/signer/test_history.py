"""The signer reads the registry's log through endpoints that prune it or respond slowly."""

import json
from pathlib import Path

import pytest

from skillauditor.mirror.database import get_mirror_path
from skillauditor.reports.models import decode_report
from skillauditor_cli.commands import auditor
from skillauditor_signer import history
from skillauditor_signer.errors import SigningError
from skillauditor_signer.publish import Publisher
from support import proxy
from support.skills import make_skill_hash
from support.stamp_helpers import SAFE_ARGUMENTS, count_new_records


@pytest.fixture
def endpoint(devnet):
    with proxy.Proxy(devnet.chain.url) as endpoint:
        devnet.configure(registry={"rpc_urls": [endpoint.url]})
        yield endpoint


def prune_logs(devnet, endpoint):
    """Make `endpoint` omit the logs of every block mined so far."""
    last_block = devnet.web3.eth.block_number

    def filter_logs(logs):
        return [log for log in logs if int(log["blockNumber"], 16) > last_block]

    endpoint.add_rule("eth_getLogs", proxy.rewrite_result(filter_logs))


@pytest.mark.parametrize("has_new_record", [False, True])
def test_stamp_copies_verifier_mirror_when_logs_are_pruned(
    devnet, endpoint, report, cli, has_new_record
):
    devnet.revoke_skill(json.loads(report.read_text())["skillHash"], auditor_index=1)
    devnet.burn_auditor(1)
    devnet.sync_mirror()
    mirror_path = Path(get_mirror_path(devnet.config))
    mirror_content = mirror_path.read_bytes()
    prune_logs(devnet, endpoint)
    if has_new_record:
        devnet.stamp_skill(make_skill_hash(1))

    assert "key burned" in cli("stamp", report, *SAFE_ARGUMENTS).err
    assert cli("stamp", report, *SAFE_ARGUMENTS, "--over-revocation").code == 0
    assert mirror_path.read_bytes() == mirror_content


def test_stamp_names_remedies_for_pruned_logs(devnet, endpoint, reports, cli):
    assert cli("stamp", reports[0], *SAFE_ARGUMENTS).code == 0
    prune_logs(devnet, endpoint)
    code, _, err = cli("stamp", reports[1], *SAFE_ARGUMENTS)
    assert (code, "node.url" in err, "skillauditor sync" in err) == (2, True, True)

    devnet.configure(registry={"rpc_urls": [devnet.chain.url]})
    devnet.sync_mirror()
    devnet.configure(registry={"rpc_urls": [endpoint.url]})
    assert cli("stamp", reports[1], *SAFE_ARGUMENTS).code == 0


def test_stamp_reads_pruned_logs_from_second_endpoint(devnet, endpoint, report, cli):
    prune_logs(devnet, endpoint)
    devnet.configure(registry={"rpc_urls": [endpoint.url, devnet.chain.url]})
    assert cli("stamp", report, *SAFE_ARGUMENTS).code == 0


def test_stamp_ignores_corrupt_verifier_mirror(devnet, report, cli):
    devnet.sync_mirror()
    path = Path(get_mirror_path(devnet.config))
    content = path.read_bytes()
    auditor_address = bytes.fromhex(devnet.auditors[0][2:])
    assert auditor_address in content
    path.write_bytes(content.replace(auditor_address, bytes(20)))
    assert cli("stamp", report, *SAFE_ARGUMENTS).code == 0


def test_stamp_shows_scan_progress_on_stderr_when_proposing(devnet, report, cli, monkeypatch):
    monkeypatch.setattr(history, "PROGRESS_INTERVAL_SECONDS", 0)
    _, out, err = cli("stamp", report, "--propose")
    assert "3 of 3 records; set node.url" in err
    assert Path(out.strip()).exists()


def test_propose_stamp_times_out_and_resumes(devnet, endpoint, report):
    arguments = decode_report(report.read_bytes()), devnet.auditors[0]
    endpoint.add_rule("eth_getLogs", proxy.hang_connection())
    with pytest.raises(SigningError, match="cannot read the registry's log"):
        Publisher(devnet.config, history_timeout=0.5).propose_stamp(*arguments)
    endpoint.clear()
    assert Publisher(devnet.config).propose_stamp(*arguments).message.replaces == 0


def test_auditor_burn_proceeds_after_preview_timeout(devnet, endpoint, cli, monkeypatch):
    monkeypatch.setattr(auditor, "PREVIEW_TIMEOUT_SECONDS", 0.5)
    endpoint.add_rule("eth_getLogs", proxy.hang_connection())
    owner_options = ("--key", devnet.write_key_file("owner"), "--yes")
    code, _, err = cli("auditor", "burn", devnet.auditors[1], *owner_options)
    assert (code, "cannot count" in err, count_new_records(devnet)) == (0, True, (1, 0))
    # Without the timeout, the client would retry the request before it gave up.
    assert len(endpoint.get_requests("eth_getLogs")) <= 1
