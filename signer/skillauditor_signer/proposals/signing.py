"""Shows and signs a proposal. No network is used, so this can run on an offline machine."""

import time

from msgspec.structs import asdict

from skillauditor.errors import ConfigError
from skillauditor.reports.models import Report
from skillauditor.util.text import escape_unprintable
from skillauditor_signer.describe import Screen, describe_message
from skillauditor_signer.errors import SigningError
from skillauditor_signer.keys import reject_development_key
from skillauditor_signer.keys.signers import (
    Signer,
    hash_typed_data,
    recover_signer,
    verify_signature,
)
from skillauditor_signer.prompts import Prompter, request_approval, show_screen
from skillauditor_signer.proposals.override import apply_review
from skillauditor_signer.proposals.proposal import Proposal, decode_proposal


def show_report(report: Report, prompter: Prompter) -> None:
    """Show the parts of `report` that the stamp covers only by digest, and that become public."""
    rows = [
        ("Declared name", escape_unprintable(report.skill_name)),
        ("Audit result", f"{report.verdict} {report.overall_score}"),
    ]
    if source := report.source:
        rows += [(f"Source {name}", value) for name, value in asdict(source).items() if value]
    if report.review and report.review.note:
        rows.append(("Note", report.review.note))
    if report.permissions:  # replaces the skill's manifest, so it decides what the sandbox allows
        rows.append(("Permissions", f"this {report.permissions.format} manifest:"))
        rows += [("", line) for line in report.permissions.text.splitlines() if line.strip()]
    show_screen(prompter, Screen(f"Public report on {report.skill_hash}", rows), [])


def show_proposal(proposal: Proposal, prompter: Prompter) -> None:
    """Show the report and the exact message to be hashed. Raise if they disagree."""
    message = proposal.to_typed_data()
    context = [
        ("Deadline", str(message["message"]["deadline"])),  # as a Ledger shows it
        ("Contract", message["domain"]["verifyingContract"]),
        ("Chain", str(message["domain"]["chainId"])),
    ]
    if report := proposal.decode_verified_report():
        apply_review(report, None, None, None)  # a more favorable review requires a note
        show_report(report, prompter)  # first, so that it cannot scroll the message off screen
    context += [
        ("Overrides", escape_unprintable(line.strip())) for line in proposal.overrides[-20:]
    ]
    show_screen(prompter, describe_message(message), context)


def sign_proposal(proposal: Proposal, signer: Signer, prompter: Prompter) -> Proposal:
    """Show `proposal`, ask for approval, and return it signed.

    Raises:
        ConfigError: The proposal has expired.
        SigningError: `signer` is not the auditor or fails, or the operator declines.
    """
    proposal.check_deadline(time.time())
    reject_development_key(signer.address, proposal.chain_id)
    if signer.address.lower() != proposal.message.auditor.lower():
        raise SigningError(
            f"the proposal is for {proposal.message.auditor}, but the key is {signer.address}"
        )
    show_proposal(proposal, prompter)
    request_approval(prompter, on_device=signer.is_device)
    message = proposal.to_typed_data()
    signature = signer.sign_message(message)
    verify_signature(signer, hash_typed_data(message), signature)
    return proposal.attach_signature(signature)


def attach_external_signature(
    proposal: Proposal, signature_hex: str, *, is_contract_wallet: bool
) -> Proposal:
    """Return `proposal` with a wallet's signature. Only the chain can check a contract wallet's.

    Raises:
        ConfigError: The proposal has expired, or the signature is not the auditor's.
        SigningError: The signature is too long.
    """
    proposal.check_deadline(time.time())
    try:
        signature = bytes.fromhex(signature_hex.strip().lower().removeprefix("0x"))
    except ValueError as error:
        raise ConfigError("--signature is not hexadecimal") from error
    signer = recover_signer(hash_typed_data(proposal.to_typed_data()), signature) or ""
    if signer.lower() != proposal.message.auditor.lower() and not is_contract_wallet:
        raise ConfigError(
            f"--signature is not a signature of this proposal by {proposal.message.auditor}; "
            "if the auditor is a Safe, pass --contract-wallet"
        )
    return decode_proposal(proposal.attach_signature(signature).encode())  # validates the length
