"""Fetching, checking and pinning reports, on real Kubo."""

import io
import json
import secrets
import time
import warnings
from contextlib import closing
from hashlib import sha256
from urllib.parse import urlsplit

import msgspec
import pytest

from skillauditor import read_skill
from skillauditor.reports import models as reports
from skillauditor.reports.store import DirectoryReportStore
from skillauditor_deploy.local import loopback
from skillauditor_indexer.jobs import report_fetcher
from skillauditor_indexer.jobs.report_fetcher import ReportFetcher, enqueue_reports
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit
from support.follower import build_stamp_transaction
from support.polling import wait_until
from support.proxy import Proxy, ProxyResponse, drop_connection, hang_connection


def compute_digest(data):
    return sha256(data).digest()


@pytest.fixture
def make_report(skill):
    """Return a function that makes a valid report that is not in Kubo."""
    report = run_audit(read_skill(skill), {"static": load_pipeline("static")})
    return lambda **fields: reports.encode_report(
        msgspec.structs.replace(report, recommendation=secrets.token_hex(), **fields)
    )


@pytest.fixture
def ipfs(kubo):
    return IpfsClient(kubo)


class IpfsClient:
    def __init__(self, kubo):
        self.url, self.multiaddr = f"{kubo.url}/api/v0", kubo.multiaddr

    def put_unpinned(self, data):
        """Make `data` available without pinning it, as a peer would."""
        with warnings.catch_warnings(action="ignore"):
            import ipfshttpclient
        with ipfshttpclient.Client(self.multiaddr) as client:
            client.block.put(io.BytesIO(data), opts={"cid-codec": "raw"})
        assert not self.is_pinned(data)

    def is_pinned(self, data):
        pins = json.loads(loopback.fetch_url(f"{self.url}/pin/ls", b"")).get("Keys") or {}
        return reports.encode_cid(compute_digest(data)) in pins


@pytest.fixture
def fetcher(shared_devnet, index, kubo):
    shared_devnet.configure(reports={"ipfs": kubo.multiaddr})
    with closing(ReportFetcher(index.engine, shared_devnet.config)) as instance:
        yield instance


@pytest.fixture
def stamp_reports(shared_devnet, miner, index, log):
    """Return a function that stamps one skill per report and queues the reports."""

    def run(*bodies):
        miner.mine_block(
            *[
                build_stamp_transaction(shared_devnet, n, compute_digest(body))
                for n, body in enumerate(bodies)
            ]
        )
        index.sync_logs(log)
        enqueue_reports(index.engine)

    return run


def get_report_row(index, data):
    fields = ("attempts", "due", "problem", "body", "name")
    rows = index.execute_sql(
        f"SELECT {', '.join(fields)} FROM reports WHERE digest = %s", compute_digest(data)
    )
    return dict(zip(fields, rows[0], strict=True)) if rows else {"attempts": 0}


def wait_for_attempts(fetcher, index, data, attempt_count=1):
    def has_attempts():
        fetcher.fetch_due_reports()
        return get_report_row(index, data)["attempts"] >= attempt_count

    wait_until(has_attempts)
    return get_report_row(index, data)


def test_fetcher_validates_and_pins_report(ipfs, make_report, stamp_reports, fetcher, index):
    ipfs.put_unpinned(data := make_report())
    stamp_reports(data, data)
    expected_row = {"attempts": 1, "due": None, "problem": None, "body": data, "name": "tidy-table"}
    assert wait_for_attempts(fetcher, index, data) == expected_row
    assert ipfs.is_pinned(data)
    assert not fetcher.fetch_due_reports()


def test_fetcher_pins_report_from_directory(
    shared_devnet, ipfs, make_report, stamp_reports, fetcher, index
):
    DirectoryReportStore(shared_devnet.config.reports.folder).put(data := make_report())
    stamp_reports(data)
    assert wait_for_attempts(fetcher, index, data)["body"] == data
    assert ipfs.is_pinned(data)


def test_fetcher_backs_off_for_missing_report(ipfs, make_report, stamp_reports, fetcher, index):
    stamp_reports(data := make_report())
    for attempts, delay in [(0, 2), (1, 4), (2, 8), (500, 6 * 3600)]:
        index.execute_sql("UPDATE reports SET attempts = %s, due = least(due, 1)", attempts)
        start_time = int(time.time())
        row = wait_for_attempts(fetcher, index, data, attempts + 1)
        assert start_time + delay <= row["due"] <= time.time() + delay
        assert row["problem"] and row["body"] is None
    fetcher.fetch_due_reports()
    assert get_report_row(index, data) == row
    ipfs.put_unpinned(data)
    index.execute_sql("UPDATE reports SET due = 1")
    row = wait_for_attempts(fetcher, index, data, 502)
    assert (row["body"], row["problem"], row["due"]) == (data, None, None)


def test_fetcher_discards_data_with_wrong_digest(shared_devnet, make_report, stamp_reports, index):
    directory = shared_devnet.directory / "reports"
    directory.mkdir(exist_ok=True)
    (directory / reports.encode_cid(compute_digest(data := make_report()))).write_bytes(
        make_report()
    )
    stamp_reports(data)
    with closing(ReportFetcher(index.engine, shared_devnet.config)) as fetcher:
        row = wait_for_attempts(fetcher, index, data)
    assert row["body"] is None and "does not match" in row["problem"]


def test_fetcher_stores_and_retries_unpinned_report(
    shared_devnet, kubo, make_report, stamp_reports, index
):
    DirectoryReportStore(shared_devnet.config.reports.folder).put(data := make_report())
    stamp_reports(data)
    with Proxy(kubo.url) as down:
        down.add_rule("", drop_connection())
        shared_devnet.configure(reports={"ipfs": f"/ip4/127.0.0.1/tcp/{urlsplit(down.url).port}"})
        with closing(ReportFetcher(index.engine, shared_devnet.config)) as fetcher:
            row = wait_for_attempts(fetcher, index, data)
    assert row["body"] == data and row["due"] and "IPFS" in row["problem"]


def test_fetcher_is_not_blocked_by_slow_ipfs_searches(
    shared_devnet, kubo, ipfs, make_report, stamp_reports, index, monkeypatch
):
    """An offline Kubo fails immediately, but one with peers searches until the timeout."""
    monkeypatch.setattr("skillauditor.reports.store.IPFS_TIMEOUT_SECONDS", 600)
    missing = [secrets.token_bytes(8) for _ in range(20)]
    missing_cids = {reports.encode_cid(compute_digest(body)) for body in missing}
    ipfs.put_unpinned(data := make_report())
    stamp_reports(*missing)

    def forward_request(request):
        return ProxyResponse(200, loopback.fetch_url(kubo.url + request.path, b""))

    with Proxy(kubo.url) as slow:
        slow.add_rule("", drop_connection())
        slow.add_rule("/api/v0/cat", forward_request)
        slow.add_rule(
            lambda request: any(cid in request.path for cid in missing_cids), hang_connection()
        )
        shared_devnet.configure(reports={"ipfs": f"/ip4/127.0.0.1/tcp/{urlsplit(slow.url).port}"})
        with closing(ReportFetcher(index.engine, shared_devnet.config)) as fetcher:
            fetcher.fetch_due_reports()
            stamp_reports(data)
            assert wait_for_attempts(fetcher, index, data)["body"] == data
            # No request for a missing report has ended, so none of them delayed that one.
            assert {get_report_row(index, body)["attempts"] for body in missing} == {0}
            wait_until(lambda: len(slow.get_requests("/api/v0/cat")) == 21)


def test_fetcher_isolates_decoding_bug(
    ipfs, make_report, stamp_reports, fetcher, index, monkeypatch
):
    bad, good, decode = make_report(), make_report(), reports.decode_report
    monkeypatch.setattr(reports, "decode_report", lambda data: {good: decode}[data](data))
    for data in (bad, good):
        ipfs.put_unpinned(data)
    stamp_reports(bad, good)
    assert wait_for_attempts(fetcher, index, good)["body"] == good
    assert wait_for_attempts(fetcher, index, bad)["due"]


def test_enqueue_reports_queues_replacements_after_reorg(miner, stamp_reports, index, monkeypatch):
    monkeypatch.setattr(report_fetcher, "QUEUE_BATCH_SIZE", 5)
    stamp_reports(b"one", b"two")
    miner.roll_back_blocks(1)
    stamp_reports(b"three", b"four", b"five")
    enqueue_reports(index.engine)
    queued = {digest for (digest,) in index.execute_sql("SELECT digest FROM reports")}
    assert queued >= {compute_digest(body) for body in (b"three", b"four", b"five")}


def test_node_is_not_stalled_by_invalid_reports(shared_devnet, miner, ipfs, make_report, index):
    valid_report = make_report()
    malformed = [
        b"not JSON\0",
        b"[" * 100_000,
        valid_report.replace(b"tidy-table", b"tidy\xff\xfe"),
        valid_report.replace(b"tidy-table", b"tidy\\ud800"),
        valid_report.replace(b'"verdict":"', b'"verdict":"\\u0000'),
        make_report(skill_hash="0x" + "11" * 32),
    ]
    huge, missing = valid_report.ljust(reports.MAX_REPORT_BYTES + 1), make_report()
    odd, good = make_report(skill_name="a\0b" + "x" * 9000), make_report()
    for data in (*malformed, huge, odd, good):
        ipfs.put_unpinned(data)
    shared_devnet.configure(reports={"ipfs": ipfs.multiaddr})
    with shared_devnet.start_node(index.url) as node:
        for bodies in ([*malformed, huge, missing, odd], [good]):
            miner.mine_block(
                *[
                    build_stamp_transaction(shared_devnet, n, compute_digest(body))
                    for n, body in enumerate(bodies)
                ]
            )
            wait_until(lambda: index.is_synced(shared_devnet.chain))
            wait_until(lambda: all(get_report_row(index, body)["attempts"] for body in bodies))  # noqa: B023
        assert (
            loopback.fetch_url(f"{node.url}/v1/reports/{reports.encode_cid(compute_digest(good))}")
            == good
        )
        assert "Traceback" not in node.log_path.read_text()
    for data in malformed:
        row = get_report_row(index, data)
        assert row["problem"] and (row["due"], row["name"]) == (None, None)
    assert "at most 2,000,000 bytes" in get_report_row(index, huge)["problem"]
    assert get_report_row(index, huge)["body"] is get_report_row(index, missing)["body"] is None
    assert get_report_row(index, odd)["name"] == "a\ufffdb" + "x" * 197
    assert ipfs.is_pinned(good) and not ipfs.is_pinned(huge)
