"""Checks that no record was lost: after the last transaction, every copy equals the contracts."""

import time
from base64 import b64decode

from benchmarks.soak.chains import ChainWorkload
from benchmarks.soak.clients import TIMEOUT_SECONDS, fetch_json, load_client_config
from benchmarks.soak.counters import SoakCounters
from skillauditor import Verifier
from skillauditor.mirror.sync import check_mirror_integrity, lock_mirror, open_mirror
from skillauditor.sources.sync import sync_mirror
from skillauditor_deploy.stack import Stack


def check_consistency(
    stack: Stack, chains: ChainWorkload, urls: list[str], homes: list[str], counters: SoakCounters
) -> None:
    """Record a violation for each node or mirror that differs from the contracts."""
    contracts = (chains.registry, chains.registrar)
    heads = [tuple(contract.functions.logHead().call()[:2]) for contract in contracts]
    counters.increment_counter("records at the end: registry", heads[0][0])
    counters.increment_counter("records at the end: names", heads[1][0])
    expected = {
        skill: (
            skill in chains.oracle.verified_skills,
            chains.registrar.functions.labelOf(skill).call(),
        )
        for skill in chains.skills
    }

    def check_result(source: str, skill: str, verified: bool, name: str | None) -> None:
        if (verified, (name or "").partition(".")[0]) != expected[skill]:
            counters.record_violation(
                f"{source} ends with {verified, name} for {skill}, not {expected[skill]}"
            )

    for url in urls:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (
            served_heads := _fetch_log_heads(stack, url)
        ) != heads and time.monotonic() < deadline:
            time.sleep(0.5)
        if served_heads != heads:
            counters.record_violation(f"{url} ends at {served_heads}, and the contracts at {heads}")
        for skill in expected:
            response = fetch_json(f"{url}/v1/verify", {"skillHash": skill})
            check_result(url, skill, response["verified"], response["ensSubname"])
    for home in homes:
        config = load_client_config(stack, home)
        with lock_mirror(config) as path, open_mirror(path) as database:
            check_mirror_integrity(database, config)  # a sync would repair damage silently
        synced = sync_mirror(config)
        if [
            checkpoint and (checkpoint.size, checkpoint.head)
            for checkpoint in (synced.registry, synced.names)
        ] != heads:
            counters.record_violation(
                f"the {home} mirror ends at {synced}, and the contracts at {heads}"
            )
        verifier = Verifier(config, offline=True)
        for skill in expected:
            result = verifier.verify_hash(skill)
            check_result(f"the {home} mirror", skill, result.verified, result.ens_subname)


def _fetch_log_heads(stack: Stack, url: str) -> list[tuple[int, bytes]]:
    """Return each log's size and head, computed from the records that `url` serves."""
    heads = []
    for log in load_client_config(stack, "own").logs:
        records = b""
        while True:
            page = fetch_json(
                f"{url}/v1/log?log={log.name}&start={len(records) // log.record_size}"
            )
            records += b64decode(page["records"])
            if not page["records"] or len(records) >= page["size"] * log.record_size:
                break
        heads.append((len(records) // log.record_size, log.compute_head(log.genesis, [records])))
    return heads
