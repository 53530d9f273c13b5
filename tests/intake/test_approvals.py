"""The approval queue, from a paid audit to a stamp."""

import asyncio
import json

from eth_account import Account
from msgspec.structs import replace

from skillauditor import Verifier
from skillauditor.reports import models as reports
from skillauditor.util.text import parse_hash
from skillauditor_deploy import local_chains
from skillauditor_intake.models import AuthResult, Payment
from skillauditor_signer.keys.signers import KeySigner
from skillauditor_signer.proposals.proposal import decode_proposal
from skillauditor_signer.registry import Registry
from support.intake import StubPaymentProcessor, make_numbered_skill
from support.payments import compile_test_contracts
from support.skills import write_skill

AUDITOR = local_chains.get_development_account("auditor-1")


def create_paid_audit(intake, n):
    submissions, payment = intake.open_submission_store(), Payment(f"payment-{n}", b"")
    audit_id = submissions.create_submission(
        make_numbered_skill(n), AuthResult("key:a", None, False), payment=payment
    )
    asyncio.run(submissions.settle_payment(StubPaymentProcessor("paid"), audit_id, payment))
    assert intake.wait_for_audit(audit_id)["approval"] == "pending"
    return audit_id


def propose(intake, audit_id, **fields):
    body = {"auditId": audit_id, **fields}
    return intake.http.post("/v1/ledger/propose", json=body, headers=intake.auth_headers)


def parse_proposal(response):
    assert response.status_code == 201, response.text
    return decode_proposal(json.dumps(response.json()["transactionData"]).encode())


def sign(proposal, *keys):
    return b"".join(KeySigner(key).sign_message(proposal.to_typed_data()) for key in keys)


def approve(intake, audit_id, signed):
    """Send a bare signature, or a signed proposal file."""
    is_bare_signature = isinstance(signed, bytes)
    body = json.dumps({"signature": "0x" + signed.hex()}) if is_bare_signature else signed.encode()
    return intake.http.post(f"/v1/ledger/approve/{audit_id}", content=body)


def test_operator_reviews_signs_and_relays_proposal(intake, cli, tmp_path):
    devnet = intake.devnet
    devnet.configure(signer={"relayer_key": str(devnet.write_key_file("relayer"))})
    audit_id, revoked = create_paid_audit(intake, 1), create_paid_audit(intake, 2)
    assert f"{audit_id} pending {make_numbered_skill(1).identity}" in cli("intake", "pending").out

    assert "--note" in cli("intake", "propose", audit_id, "--verdict", "safe").err
    path = cli("intake", "propose", audit_id, "--verdict", "safe", "--note", "Read.").out.strip()
    assert cli("proposal", "sign", path, "--yes").code == 0
    assert cli("proposal", "relay", path, "--yes").code == 0
    assert intake.get_audit(audit_id)["approval"] == "stamped"
    assert intake.get_audit(audit_id)["result"]["verdict"] == "review_required"
    devnet.sync_mirror()
    assert Verifier(offline=True).verify(
        write_skill(tmp_path / "one", make_numbered_skill(1).files)
    )

    devnet.revoke_skill(parse_hash(make_numbered_skill(2).identity), auditor_index=1)
    assert "was revoked" in propose(intake, revoked).json()["error"]
    assert propose(intake, revoked, overRevocation=True).status_code == 400
    assert cli("intake", "propose", revoked).code == 2
    assert cli("intake", "propose", revoked, "--over-revocation").code == 0
    assert cli("intake", "decline", revoked).code == 0
    assert (cli("intake", "pending").out, intake.get_audit(revoked)["approval"]) == ("", "declined")


def test_approve_requires_admitted_auditor_signature(intake, cli):
    devnet, audit_id = intake.devnet, create_paid_audit(intake, 1)
    assert intake.http.get("/v1/ledger/pending").status_code == 401
    assert intake.http.post("/v1/ledger/propose", json={"auditId": audit_id}).status_code == 401
    free = intake.wait_for_audit(intake.submit_skill().json()["auditId"])
    assert propose(intake, free["auditId"]).status_code == 409
    assert approve(intake, audit_id, bytes(65)).status_code == 409

    stale = parse_proposal(propose(intake, audit_id))
    devnet.revoke_skill(parse_hash(make_numbered_skill(1).identity), "withdrawn")
    assert "moved on" in approve(intake, audit_id, sign(stale, AUDITOR)).json()["error"]
    path = cli("intake", "propose", audit_id, "--over-revocation").out.strip()
    with open(path, "rb") as file:
        proposal = decode_proposal(file.read())
    assert proposal.message.replaces == stale.message.replaces + 1

    unregistered_account, registry = Account.create(), Registry(devnet.config.registry)
    report = proposal.decode_verified_report()
    forged = [
        (registry.propose_stamp(report, unregistered_account.address, 600), unregistered_account),
        (registry.propose_stamp(report, AUDITOR.address, -600), AUDITOR),
        (registry.propose_stamp(replace(report, verdict="safe"), AUDITOR.address, 600), AUDITOR),
        (
            registry.propose_stamp(
                replace(report, review=reports.Review("safe", 99, "")), AUDITOR.address, 600
            ),
            AUDITOR,
        ),
        (
            registry.propose_revocation(bytes(31) + b"1", "compromised", AUDITOR.address, 600),
            AUDITOR,
        ),
    ]
    for invalid in [
        b"",
        bytes(65),
        sign(proposal, unregistered_account),
        *(forgery.attach_signature(sign(forgery, key)) for forgery, key in forged),
    ]:
        assert approve(intake, audit_id, invalid).status_code == 403
    assert intake.get_audit(audit_id)["approval"] == "pending"

    assert approve(intake, audit_id, sign(proposal, AUDITOR)).status_code == 200
    assert propose(intake, audit_id).status_code == 409
    (approval,) = intake.http.get("/v1/ledger/pending", headers=intake.auth_headers).json()[
        "approvals"
    ]
    assert approval["status"] == "approved" and approval["transactionData"]["signature"]
    assert cli("proposal", "relay", cli("intake", "pending").out.split()[-1], "--yes").code == 0
    assert intake.http.get("/v1/ledger/pending", headers=intake.auth_headers).json()["total"] == 0

    # Another auditor, which is a contract that needs two keys.
    audit_id, keys = create_paid_audit(intake, 2), (Account.create(), Account.create())
    wallet = deploy_wallet(devnet, keys)
    report = parse_proposal(propose(intake, audit_id)).decode_verified_report()
    wallet_proposal = registry.propose_stamp(report, wallet, 600)
    assert (
        approve(
            intake, audit_id, wallet_proposal.attach_signature(sign(wallet_proposal, *keys))
        ).status_code
        == 403
    )
    devnet.send_transaction(devnet.registry.functions.admitAuditor(wallet), devnet.deployment.owner)
    assert (
        approve(
            intake,
            audit_id,
            wallet_proposal.attach_signature(sign(wallet_proposal, keys[0], unregistered_account)),
        ).status_code
        == 403
    )
    assert (
        approve(
            intake, audit_id, wallet_proposal.attach_signature(sign(wallet_proposal, *keys))
        ).status_code
        == 200
    )


def deploy_wallet(devnet, keys):
    artifact = compile_test_contracts()["Wallet"]
    factory = devnet.web3.eth.contract(
        abi=artifact["abi"], bytecode=artifact["evm"]["bytecode"]["object"]
    )
    creation = factory.constructor(*(key.address for key in keys))
    return devnet.send_transaction(creation, devnet.deployment.owner)["contractAddress"]
