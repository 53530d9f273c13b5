"""A seeded simulation of a node under reorgs, RPC faults, kills and database restarts.

The seed fixes the events and their order, but not how they interleave with the node, so a failing
seed may need several runs to fail again.
"""

import os
import signal
import time
from contextlib import ExitStack, contextmanager
from random import Random
from threading import Event

from skillauditor.decision import decide
from skillauditor.policy import Policy
from skillauditor.records import BURNED, NAMED, NO_SKILL, VERDICTS, Record
from skillauditor_deploy.local import loopback
from support.follower import get_unproxied_logs
from support.forks import Miner, build_transaction
from support.polling import wait_until
from support.proxy import Proxy, ProxyResponse, drop_connection, respond_with_error, rewrite_result

FINALITY_DEPTH = 8
_SKILL_RECORDS = (
    f"SELECT {', '.join(Record._fields)} FROM records WHERE skill IN (%s, %s) ORDER BY seq"
)


class Simulation:
    """Keeps the node and its database across seeds. Each seed starts with a deep reorg."""

    def __init__(self, devnet, postgres, index):
        self.devnet, self.postgres, self.index = devnet, postgres, index
        self.chains = (devnet.chain, devnet.ens_chain)
        self.miners = [Miner(chain) for chain in self.chains]
        self.logs = get_unproxied_logs(devnet)
        self._node_stack, self._proxy_stack = ExitStack(), ExitStack()

    def __enter__(self):
        # The registry has an endpoint to fail over to, and the registrar has none.
        self.proxies = [
            [self._proxy_stack.enter_context(Proxy(chain.url)) for _ in range(count)]
            for chain, count in zip(self.chains, (2, 1), strict=True)
        ]
        registry, names = (
            {"rpc_urls": [proxy.url for proxy in chain_proxies]} for chain_proxies in self.proxies
        )
        self.devnet.configure(registry=registry, names=names)
        self.start_node()
        return self

    def __exit__(self, *_):
        self._node_stack.close()
        self._proxy_stack.close()

    def run(self, seed):
        self.random = random = Random(seed)
        self.skills = [random.randbytes(32) for _ in range(6)]
        self.skills.append(self.skills[0][:4] + random.randbytes(28))  # a longer label
        for chain_index, miner in enumerate(self.miners):
            for proxy in self.proxies[chain_index]:
                proxy.clear()
            miner.roll_back_blocks(len(miner.blocks))
            miner.time = max(miner.time + 1, int(time.time()) - 60)
            self.mine_random_blocks(chain_index)
        actions = [
            self.kill_node,
            self.restart_database,
            *[self.reorg_chain] * 7,
            *[self.mine_random_blocks] * 2,
        ]
        random.shuffle(actions)
        for action in actions:
            chain_index = random.choice((0, 0, 1))
            with self.pause_during_fetch(chain_index) if random.random() < 0.4 else ExitStack():
                if random.random() < 0.6:
                    self.inject_rpc_faults(chain_index)
                action(chain_index)
            if random.random() < 0.6:  # A later reorg could hide a fault before the final check.
                self.wait_until_synced(chain_index)
        for chain_index in (0, 1):
            self.wait_until_synced(chain_index)

    def start_node(self):
        self.node = self._node_stack.enter_context(
            self.devnet.start_node(self.index.url, wait=False)
        )
        # A node that finds no database as it starts exits, for its service manager to retry.
        self.node.process.wait_until(lambda: '"following"' in self.node.log_path.read_text())

    def wait_until_synced(self, chain_index):
        chain, log = self.chains[chain_index], self.logs[chain_index]
        self.node.process.wait_until(lambda: self.index.is_synced(chain, log.name), timeout=60)
        self.index.assert_event_locations(chain, log)

    @contextmanager
    def pause_during_fetch(self, chain_index):
        """Block the node in `eth_getLogs`, with the first new record staged if possible."""
        self.wait_until_synced(chain_index)
        arrived, released = Event(), Event()

        def block_request(request):
            arrived.set()
            released.wait(30)
            return request.forward()

        for proxy in self.proxies[chain_index]:
            proxy.add_rule(
                lambda request: request.name == "eth_getLogs" and not released.is_set(),
                block_request,
            )
            proxy.add_rule(
                "eth_getLogs", rewrite_result(lambda logs: logs[:1]), self.random.randint(0, 1)
            )
        self.mine_random_blocks(chain_index)
        arrived.wait(0.3)  # every transaction may have reverted
        try:
            yield
        finally:
            released.set()

    def mine_random_blocks(self, chain_index):
        miner, random = self.miners[chain_index], self.random
        for _ in range(random.randint(1, 3)):
            miner.time += random.random() < 0.1  # seldom, or the chain would outrun the clock
            miner.mine_block(
                *[self._build_random_transaction(chain_index) for _ in range(random.randint(1, 3))]
            )
            miner.mine_until(miner.head + random.choice((0, 0, 1, FINALITY_DEPTH)))

    def reorg_chain(self, chain_index):
        miner, random = self.miners[chain_index], self.random
        head = miner.head
        depth = random.choice(
            (1, 2, random.randint(3, FINALITY_DEPTH), random.randint(FINALITY_DEPTH + 1, 30))
        )
        kind = random.choice(("same", "same", "again", "other", "empty"))
        if kind == "same":
            miner.reorg_one_block_later(depth)
            return
        removed_blocks = miner.roll_back_blocks(depth)
        if kind == "again":
            miner.time += random.random() < 0.5
            for block in removed_blocks:
                miner.mine_block(*block.transactions)
        elif kind == "other":
            self.mine_random_blocks(chain_index)
        miner.mine_until(head + random.randint(0, 1))

    def kill_node(self, chain_index):
        self.mine_random_blocks(chain_index)
        time.sleep(self.random.random() * 0.1)
        os.kill(self.node.process.pid, signal.SIGKILL)
        self._node_stack.close()
        if self.random.random() < 0.15:  # Also injects faults into the initial backfill.
            self.index.clear_tables()
        self.random.choice((self.mine_random_blocks, self.reorg_chain))(chain_index)
        self.start_node()

    def restart_database(self, chain_index):
        self.mine_random_blocks(chain_index)
        time.sleep(self.random.random() * 0.1)
        if self.random.random() < 0.5:  # no checkpoint, so it recovers as from a crash
            os.kill(self.postgres.process.pid, signal.SIGQUIT)
        self.postgres.stop()
        self.index.close()
        self.random.choice((self.mine_random_blocks, self.reorg_chain))(chain_index)
        self.postgres.start()

    def inject_rpc_faults(self, chain_index):
        def truncate_response(request):
            body = request.forward().body
            return ProxyResponse(200, body[: len(body) // 2])

        match, hook = self.random.choice(
            [
                ("", drop_connection()),
                ("eth_getLogs", drop_connection()),
                ("eth_call", truncate_response),
                ("eth_getLogs", truncate_response),
                ("eth_getLogs", respond_with_error("block range is too wide", code=-32600)),
                ("eth_getLogs", respond_with_error("over rate limit", code=-32016, status=429)),
                ("eth_getLogs", rewrite_result(lambda logs: [])),
                ("eth_getLogs", rewrite_result(lambda logs: logs[1:])),
                ("eth_getLogs", rewrite_result(lambda logs: logs[:-1])),
                ("eth_getLogs", rewrite_result(lambda logs: logs[::2])),
                ("eth_getLogs", rewrite_result(lambda logs: logs + logs[::-1])),
            ]
        )
        for proxy in self.proxies[chain_index]:
            proxy.add_rule(match, hook, self.random.randint(1, 3))

    def _build_random_transaction(self, chain_index):
        """Build a random transaction, which may revert, as a burned auditor's stamp does."""
        devnet, random = self.devnet, self.random
        skill, auditor = random.choice(self.skills), random.choice(devnet.auditors)
        owner, roll = devnet.deployment.owner, random.random()
        if chain_index and roll < 0.3:
            return build_transaction(devnet.registrar, owner, "setPublisher", auditor, roll < 0.25)
        if chain_index:
            skill = random.choice((skill, random.randbytes(32)))
            return build_transaction(
                devnet.registrar, auditor, "register", skill, f"näme-{roll:.3f}"
            )
        if roll < 0.1:
            change = random.choice(("burnAuditor", "retireAuditor", "admitAuditor"))
            return build_transaction(devnet.registry, owner, change, auditor)
        if roll < 0.35:
            return build_transaction(devnet.registry, auditor, "revoke", skill, random.randrange(3))
        stamp = (random.choice((0, 1, 2, 2, 2)), random.randint(60, 100), random.randbytes(32))
        return build_transaction(devnet.registry, auditor, "recordStamp", skill, *stamp)

    def assert_matches_contracts(self):
        registry, registrar = self.devnet.registry.functions, self.devnet.registrar.functions
        for log, contract in zip(self.logs, (registry, registrar), strict=True):
            checkpoint = self.index.get_checkpoint(log.name)
            assert [checkpoint.size, checkpoint.head] == contract.logHead().call()[:2]
            assert checkpoint.final_block <= checkpoint.block
        wait_until(lambda: loopback.is_reachable(f"{self.node.url}/v1/status"))
        label_lengths = dict(
            self.index.execute_sql("SELECT skill, digits FROM names WHERE kind = %s", NAMED)
        )
        standing = {}
        for skill in self.skills:
            assert skill.hex()[: label_lengths.get(skill, 0)] == registrar.labelOf(skill).call()
            auditor, verdict, score, *_ = registry.getStamp(skill).call()
            expected = (VERDICTS[verdict], score) if int(auditor, 16) else (None, None)
            # The contract drops the objections of burned auditors, and the node retains them.
            rows = self.index.execute_sql(_SKILL_RECORDS, NO_SKILL, skill)
            decision = decide(map(Record._make, rows), Policy(), 0, 0)
            contract_view = decision._replace(retained_objections=())
            assert (contract_view.verdict, contract_view.score) == expected
            expected = (decision.verdict, decision.score)
            _, response = self.node.send_request("/v1/verify", {"skillHash": skill.hex()})
            assert (response["verdict"], response["score"]) == expected
            assert response["verified"] == (expected[0] == "safe" and expected[1] >= 70)
            if expected[0]:
                standing[f"0x{skill.hex()}"] = expected[0]
        page = self.node.get_json("/v1/skills")
        assert {skill["hash"]: skill["latestVerdict"] for skill in page["skills"]} == standing
        assert page["total"] == len(standing)
        burned = self.index.execute_sql("SELECT auditor FROM records WHERE kind = %s", BURNED)
        removed_auditors = set(self.devnet.auditors) - set(registry.auditors().call())
        assert {f"0x{address.hex()}" for (address,) in burned} == {
            address.lower() for address in removed_auditors
        }
