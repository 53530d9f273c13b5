"""The managed Kubo process."""

import hashlib
import io
import json

import ipfshttpclient

from skillauditor_deploy.kubo import Kubo
from skillauditor_deploy.local import loopback


def test_kubo_keeps_blocks_across_restart_and_has_no_peer_address(tmp_path, process_finder):
    block = hashlib.sha256(b"a block").digest()
    with Kubo(tmp_path) as kubo, ipfshttpclient.Client(kubo.multiaddr) as client:
        cid = client.block.put(io.BytesIO(block))["Key"]
        assert not json.loads(loopback.fetch_url(f"{kubo.url}/api/v0/id", b""))["Addresses"]
    with Kubo(tmp_path) as kubo, ipfshttpclient.Client(kubo.multiaddr) as client:
        assert client.block.get(cid) == block
    assert process_finder(tmp_path) == []
