"""Sends all transactions and reorgs from one thread, so that the oracle reads every block."""

import time
from random import Random

from web3 import HTTPProvider, Web3
from web3.contract import Contract
from web3.contract.contract import ContractFunction

from benchmarks.soak.counters import SoakCounters
from benchmarks.soak.oracle import Oracle
from skillauditor import load_config, read_skill
from skillauditor.records import MALICIOUS, REVIEW_REQUIRED, SAFE, UNSAFE
from skillauditor_contracts import load_artifact
from skillauditor_deploy.anvil import Anvil
from skillauditor_deploy.stack import Stack
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit
from skillauditor_signer.proposals.override import apply_review
from skillauditor_signer.publish import Publisher

RECENT_SKILL_COUNT = 12
MAX_REORG_DEPTH = 12  # well short of Anvil's finality, past which a mirror rightly refuses a fork


def choose_skill(skills: list[str], random: Random) -> str:
    """Choose a skill, usually a recent one, so that queries coincide with changes and reorgs."""
    return random.choice(skills[-RECENT_SKILL_COUNT:] if random.random() < 0.8 else skills)


class ChainWorkload:
    """Random stamps, revocations, names, burns and reorgs on the stack's chains."""

    def __init__(self, stack: Stack, counters: SoakCounters, random: Random) -> None:
        self._stack, self._counters, self._random = stack, counters, random
        for chain in (stack.chain, stack.ens_chain):
            chain.call_rpc("evm_setIntervalMining", 0)
            chain.call_rpc("evm_setAutomine", True)
        self.registry = _load_contract(stack.chain, stack.deployment.registry, "SkillRegistry")
        self.registrar = _load_contract(
            stack.ens_chain, stack.deployment.registrar, "SkillSubnameRegistrar"
        )
        self.oracle = Oracle(self.registry, counters)
        self.skills: list[str] = []
        self._temporary_auditor: str | None = None
        self.skills_file = stack.directory.path / "skills.txt"
        self._config = load_config(stack.config, {})._replace(
            home=str(stack.directory.path / "own")
        )
        for chain in (stack.chain, stack.ens_chain):  # so that no fork undoes the deployment
            chain.call_rpc("anvil_mine", hex(MAX_REORG_DEPTH), "0x0")
        self._publish_skill()
        self._burn_auditor()

    def run_random_action(self) -> None:
        """Perform one weighted random action, and advance the chains."""
        actions = (
            self._stamp_skill,
            self._revoke_skill,
            self._register_name,
            self._publish_skill,
            self._reorg_chain,
        )
        self._random.choices((*actions, self._burn_auditor), (45, 20, 15, 6, 14, 4))[0]()
        self.advance_chains()

    def advance_chains(self) -> None:
        """Mine a block on each idle chain, and check the recorded responses."""
        for chain in (self._stack.chain, self._stack.ens_chain):
            if _fetch_tip(chain)[1] <= time.time() - 2:
                chain.call_rpc("evm_mine")
        self.oracle.check_responses()

    def _add_skill(self, skill: str) -> None:
        self.skills.append(skill)
        with self.skills_file.open("a") as file:
            file.write(f"{skill}\n")

    def _send_transaction(self, call: ContractFunction, auditor: str, counter_name: str) -> None:
        transaction_hash = call.transact({"from": auditor, "gas": 1_000_000})
        status = call.w3.eth.wait_for_transaction_receipt(transaction_hash, 30, poll_latency=0.02)[
            "status"
        ]
        self._counters.increment_counter(
            counter_name if status else "transactions that the contracts refused"
        )

    def _choose_auditor(self) -> str:
        return self._random.choices(self._stack.deployment.auditors, (6, 2, 1))[0]

    def _choose_stamping_auditor(self) -> str:
        if self._temporary_auditor and self._random.random() < 0.3:
            # A fork may have undone its balance.
            self._stack.chain.call_rpc("anvil_setBalance", self._temporary_auditor, hex(10**20))
            return self._temporary_auditor
        return self._choose_auditor()

    def _burn_auditor(self) -> None:
        """Burn the temporary auditor, and admit a new one."""
        functions, owner = self.registry.functions, self._stack.deployment.owner
        if self._temporary_auditor:
            self._send_transaction(functions.burnAuditor(self._temporary_auditor), owner, "burns")
        self._temporary_auditor = Web3.to_checksum_address(self._random.randbytes(20))
        self._stack.chain.call_rpc("anvil_impersonateAccount", self._temporary_auditor)
        self._send_transaction(functions.admitAuditor(self._temporary_auditor), owner, "admissions")

    def _stamp_skill(self) -> None:
        random = self._random
        if random.random() < 0.3:
            self._add_skill(f"0x{random.randbytes(32).hex()}")
        for _ in range(random.randint(1, 3)):
            verdict = random.choices((SAFE, REVIEW_REQUIRED, UNSAFE), (8, 1, 1))[0]
            stamp = (choose_skill(self.skills, random), verdict, random.randint(65, 100), bytes(32))
            auditor = self._choose_stamping_auditor()
            self._send_transaction(self.registry.functions.recordStamp(*stamp), auditor, "stamps")

    def _revoke_skill(self) -> None:
        skill, reason = choose_skill(self.skills, self._random), self._random.randint(0, MALICIOUS)
        auditor = self._choose_stamping_auditor()
        self._send_transaction(
            self.registry.functions.revoke(skill, reason), auditor, "revocations"
        )

    def _register_name(self) -> None:
        for skill in self._random.sample(self.skills, min(len(self.skills), RECENT_SKILL_COUNT)):
            if not self.registrar.functions.labelOf(skill).call():
                call = self.registrar.functions.register(skill, f"skill-{skill[2:8]}")
                self._send_transaction(call, self._choose_auditor(), "names")
                return

    def _publish_skill(self) -> None:
        """Audit, sign, relay and name a new skill through the signer."""
        name = f"notes-{self._random.randbytes(6).hex()}"
        directory = self._stack.directory.path / "skills" / name
        directory.mkdir(parents=True)
        (directory / "SKILL.md").write_text(
            f"---\nname: {name}\ndescription: Tidies notes.\n---\nSort the notes by date.\n"
        )
        report = run_audit(read_skill(directory), {"static": load_pipeline("static")})
        publisher = Publisher(self._config)
        publisher.publish_report(apply_review(report, "safe", 90, "Read in full."))
        self._add_skill(report.skill_hash)
        self._counters.increment_counter("stamps through the signer")
        if self._random.random() < 0.25:
            publisher.revoke_skill(bytes.fromhex(report.skill_hash[2:]), "compromised")
            self._counters.increment_counter("revocations through the signer")

    def _reorg_chain(self) -> None:
        on_registry = self._random.random() < 0.6
        chain = self._stack.chain if on_registry else self._stack.ens_chain
        depth = self._random.choice((1, 2, self._random.randint(3, MAX_REORG_DEPTH)))
        head, head_time = _fetch_tip(chain)
        time.sleep(max(head_time + 1 - time.time(), 0))
        self.oracle.read_new_blocks()
        chain.call_rpc("anvil_rollback", depth)
        chain.call_rpc("evm_setTime", max(int(time.time()), head_time + 1))
        if on_registry:
            self.oracle.roll_back_blocks(depth)
        if self._random.random() < 0.7:
            (self._stamp_skill if on_registry else self._register_name)()
        while _fetch_tip(chain)[0] < head:
            chain.call_rpc("evm_mine")
        self._counters.increment_counter(f"reorgs: {'registry' if on_registry else 'names'}")


def _load_contract(chain: Anvil, address: str, name: str) -> Contract:
    web3 = Web3(HTTPProvider(chain.url))
    return web3.eth.contract(Web3.to_checksum_address(address), abi=load_artifact(name)["abi"])


def _fetch_tip(chain: Anvil) -> tuple[int, int]:
    block = chain.call_rpc("eth_getBlockByNumber", "latest", False)
    return int(block["number"], 16), int(block["timestamp"], 16)
