"""Seeded random calls, valid or not, against the model: errors, events, state and log head."""

from copy import deepcopy
from dataclasses import astuple
from random import Random

import pytest
from ens.utils import dns_encode_name
from eth_abi import decode
from eth_utils import abi_to_signature, event_abi_to_log_topic
from web3.exceptions import ContractCustomError

from contracts import model
from contracts.support import (
    ACTIVE,
    MAX_DEADLINE,
    PARENT,
    REASONS,
    VERDICTS,
    ZERO,
    compute_selector,
    encode_text_query,
    sign,
)
from skillauditor_contracts import load_artifact

SEEDS = [1, 2, 3]


class ContractWithModel:
    """A shipped artifact and its model. It calls web3 directly, because Ape traces reverts."""

    def __init__(self, web3, model_type, name, owner, *arguments):
        self.eth, self.abi = web3.eth, load_artifact(name)["abi"]
        factory = web3.eth.contract(abi=self.abi, bytecode=load_artifact(name)["bytecode"])
        receipt = self._wait_for_receipt(
            factory.constructor(owner, *arguments).transact({"from": owner})
        )
        self.contract = factory(receipt.contractAddress)
        self.model = model_type(
            self.eth.chain_id, receipt.contractAddress, receipt.blockNumber, owner
        )
        self.outcomes = set()

    def read(self, name, *arguments):
        return self.contract.functions[name](*arguments).call()

    def execute(self, name, sender, *arguments):
        data = self.contract.encode_abi(name, arguments)
        request = {"from": sender, "to": self.contract.address, "data": data}
        # With its gas given, a failing call is mined too.
        receipt = self._wait_for_receipt(self.eth.send_transaction({**request, "gas": 2_000_000}))
        next_model = deepcopy(self.model)
        next_model.block, next_model.time = (
            receipt.blockNumber,
            self.eth.get_block("latest").timestamp,
        )
        try:
            expected = getattr(next_model, name)(sender, *arguments)
        except model.RevertError as error:
            assert receipt.status == 0, (name, arguments, error)
            assert self._get_error_name(request) == str(error), (name, arguments)
            self.outcomes.add(str(error))
        else:
            assert receipt.status == 1, (name, arguments, self._get_error_name(request))
            assert [self._decode_event(log) for log in receipt.logs] == expected
            self.model = next_model
            self.outcomes.add(name)
        assert tuple(self.read("logHead")) == self.model.logHead()

    def _wait_for_receipt(self, transaction_hash):
        return self.eth.wait_for_transaction_receipt(transaction_hash, poll_latency=0.002)

    def _get_error_name(self, request):
        with pytest.raises(ContractCustomError) as raised:
            self.eth.call(request)
        errors = [item for item in self.abi if item["type"] == "error"]
        names = {compute_selector(abi_to_signature(error)).hex(): error["name"] for error in errors}
        return names[raised.value.data[2:10]]

    def _decode_event(self, log):
        events = [item for item in self.abi if item["type"] == "event"]
        (abi,) = [event for event in events if event_abi_to_log_topic(event) == log.topics[0]]
        values = self.contract.events[abi["name"]]().process_log(log).args
        return (abi["name"], *(values[field["name"]] for field in abi["inputs"]))


def choose_registry_call(random, pair, keys, skill):
    """Return a function name, a sender and arguments, which are usually valid."""
    state = pair.model
    active = [key for key in keys if state.standings.get(key.address) == ACTIVE]
    key = random.choice(active if active and random.random() < 0.8 else keys)
    auditor, random_account = key.address, random.choice(keys).address
    admin = state.owner if random.random() < 0.85 else random_account
    replaces = state.get_entry(skill, auditor).revision + (random.random() < 0.1)
    verdict, reason = random.choice([0, 1, 2, 2, 2, 2]), random.choice([0, 0, 1, 2])
    score, report = random.choice([0, 69, 70, 70, 90, 90, 100, 101]), random.randbytes(32)
    request = skill, verdict, score, report, replaces
    deadline = MAX_DEADLINE if random.random() < 0.85 else 1
    tail = auditor, replaces, deadline

    def build_relayed_stamp():
        signature = sign(
            key, pair.contract, "Stamp", skill, VERDICTS[verdict], score, report, *tail
        )
        return "stampBySig", random_account, request, auditor, deadline, signature

    def build_relayed_revocation():
        signature = sign(key, pair.contract, "Revocation", skill, REASONS[reason], *tail)
        return "revokeBySig", random_account, skill, reason, *tail, signature

    calls = [
        (4, lambda: ("admitAuditor", admin, random_account)),
        (2, lambda: ("retireAuditor", admin, auditor)),
        (1, lambda: ("burnAuditor", admin, auditor)),
        (6 if state.paused else 1, lambda: ("setPaused", admin, not state.paused)),
        (6, lambda: ("stamp", auditor, *request)),
        (3, lambda: ("recordStamp", auditor, *request[:4])),
        (3, lambda: ("stampBatch", auditor, [request, (skill, 2, 95, ZERO, replaces + 1)])),
        (4, build_relayed_stamp),
        (3, lambda: ("revoke", auditor, skill, reason)),
        (1, lambda: ("revokeStamp", auditor, skill)),
        (2, lambda: ("revokeBatch", auditor, [(skill, reason), (skill, random.randrange(3))])),
        (3, build_relayed_revocation),
    ]
    weights, builders = zip(*calls, strict=True)
    return random.choices(builders, weights)[0]()


@pytest.mark.parametrize("seed", SEEDS)
def test_registry_matches_model(web3, accounts, owner, seed):
    random, keys = Random(seed), [accounts[index] for index in range(1, 9)]
    pair = ContractWithModel(web3, model.Registry, "SkillRegistry", owner.address)
    skills = [random.randbytes(32) for _ in range(5)]
    for key in keys[:3]:
        pair.execute("admitAuditor", owner.address, key.address)

    def compare(skill):
        for view in ("getStamp", "hasStamp", "isVerified"):
            assert pair.read(view, skill) == getattr(pair.model, view)(skill)

    for _ in range(150):
        skill = random.choice(skills) if random.random() < 0.95 else ZERO
        pair.execute(*choose_registry_call(random, pair, keys, skill))
        compare(skill)

    assert sorted(pair.read("auditors")) == sorted(pair.model.auditors())
    for skill in skills:
        compare(skill)
        for key in keys:
            stored = pair.read("entryOf", skill, key.address)
            assert tuple(stored) == astuple(pair.model.get_entry(skill, key.address))
    # These assertions fail if the random calls stop making progress.
    assert pair.model.size > 50
    assert len(pair.outcomes) >= 18


@pytest.mark.parametrize("seed", SEEDS)
def test_registrar_matches_model(web3, owner, alice, bob, seed):
    random, owner, publishers = Random(seed), owner.address, [alice.address, bob.address]
    deployment = owner, dns_encode_name(PARENT), 1, owner
    pair = ContractWithModel(web3, model.Registrar, "SkillSubnameRegistrar", *deployment)
    base_hash = random.randbytes(32)
    prefix_lengths = random.choices([0, 4, 6, 8, 31], k=40)
    skills = [
        ZERO,
        *(base_hash[:length] + random.randbytes(32 - length) for length in prefix_lengths),
    ]

    def make_request():
        name = "".join(random.choices("abc-é\0", [9, 9, 9, 3, 3, 1], k=random.randrange(66)))
        return random.choice(skills), name

    for publisher in publishers:
        pair.execute("setPublisher", owner, publisher, True)
    for _ in range(60):
        sender, admin = random.choice(publishers), random.choice([owner] * 4 + publishers[:1])
        calls = [
            ("register", sender, *make_request()),
            ("registerBatch", sender, [make_request() for _ in range(random.randrange(3))]),
            ("setPublisher", admin, sender, random.random() < 0.7),
            ("setGateway", admin, make_request()[1], sender),
        ]
        pair.execute(*random.choices(calls, [6, 2, 2, 1])[0])

    for skill in skills:
        assert pair.read("labelOf", skill) == pair.model.labelOf(skill)
    for skill, label in pair.model.labels.items():
        records = {"skill_hash": "0x" + skill.hex(), "skill_name": pair.model.names[skill]}
        for key, value in records.items():
            result = pair.read("resolve", *encode_text_query(f"{label}.{PARENT}", key))
            assert decode(["string"], result) == (value,)
    assert len({len(label) for label in pair.model.labels.values()}) >= 3
