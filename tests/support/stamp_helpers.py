"""Arguments and assertions that the tests of `stamp` share."""

from skillauditor import Verifier

SAFE_ARGUMENTS = ("--verdict", "safe", "--score", "90", "--note", "Read in full.", "--yes")
UNSAFE_ARGUMENTS = ("--verdict", "unsafe", "--score", "0", "--note", "Steals.", "--yes")


def count_new_records(devnet):
    """Return the number of records after the deployment's, in the registry and names logs."""
    registry, names = (c.functions.logHead().call()[0] for c in (devnet.registry, devnet.registrar))
    return registry - 3, names - 4


def is_verified(devnet, skill):
    devnet.sync_mirror()
    return Verifier().verify(skill).verified


def drop_transaction(devnet, cli, *command):
    """Run `command` so that its transaction is in the journal, but not in the mempool."""
    devnet.chain.call_rpc("evm_setAutomine", False)
    assert "not mined" in cli(*command).err
    devnet.chain.call_rpc("anvil_dropAllTransactions")
    devnet.chain.call_rpc("evm_setAutomine", True)
