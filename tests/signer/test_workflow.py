"""The rules that the signer package enforces before anything is signed."""

import pytest
from eth_account import Account

from skillauditor.errors import ConfigError
from skillauditor_signer.keys.signers import KeySigner
from skillauditor_signer.prompts import NonInteractivePrompter
from skillauditor_signer.proposals.proposal import Proposal, Revocation
from skillauditor_signer.proposals.signing import attach_external_signature, sign_proposal
from skillauditor_signer.workflow import SigningWorkflow


@pytest.mark.parametrize("validity_seconds", [59, 90 * 86400 + 1])
def test_signing_workflow_rejects_validity_out_of_range(devnet, validity_seconds):
    with pytest.raises(ConfigError, match="from 1m to 90d"):
        SigningWorkflow(devnet.config, NonInteractivePrompter(), validity_seconds=validity_seconds)


def test_signing_workflow_requires_relayer_or_direct_for_ledger(devnet):
    devnet.configure(signer={"key": "ledger"})
    with pytest.raises(ConfigError, match="--direct"):
        SigningWorkflow(devnet.config, NonInteractivePrompter())


def test_signing_rejects_expired_proposal():
    signer = KeySigner(Account.create())
    revocation = Revocation("0x" + "1c" * 32, "malicious", signer.address, 0, deadline=1)
    proposal = Proposal(1, 8453, "0x" + "ab" * 20, revocation)
    with pytest.raises(ConfigError, match="has expired"):
        sign_proposal(proposal, signer, NonInteractivePrompter())
    signature = signer.sign_message(proposal.to_typed_data())
    with pytest.raises(ConfigError, match="has expired"):
        attach_external_signature(proposal, signature.hex(), is_contract_wallet=False)
