"""Both contracts on real chains, with a config file that points at them."""

import json
import sys
from contextlib import contextmanager
from urllib.error import HTTPError

import tomli_w
from web3 import HTTPProvider, Web3

from skillauditor import load_config, read_skill
from skillauditor.records import REASONS, VERDICTS
from skillauditor.sources.sync import sync_mirror
from skillauditor_contracts import load_artifact
from skillauditor_deploy import local_chains
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit
from skillauditor_signer.proposals.override import apply_review
from skillauditor_signer.publish import Publisher
from support.ports import reserve_port


class Devnet:
    def __init__(self, directory, chain, ens_chain, deployment=None):
        self.directory, self.chain, self.ens_chain = directory, chain, ens_chain
        self.deployment = deployed = deployment or local_chains.deploy(chain.url, ens_chain.url)
        self.auditors = deployed.auditors
        self.web3, self.ens_web3 = Web3(HTTPProvider(chain.url)), Web3(HTTPProvider(ens_chain.url))
        self.registry = self.web3.eth.contract(
            deployed.registry, abi=load_artifact("SkillRegistry")["abi"]
        )
        self.registrar = self.ens_web3.eth.contract(
            deployed.registrar, abi=load_artifact("SkillSubnameRegistrar")["abi"]
        )
        self.config_path = directory / "skillauditor.toml"
        self.settings = {
            "registry": {"chain_id": 31337, "address": deployed.registry, "rpc_urls": [chain.url]},
            "names": {
                "chain_id": 31338,
                "address": deployed.registrar,
                "rpc_urls": [ens_chain.url],
            },
            "reports": {"folder": "reports"},
            "signer": {"key": str(self.write_key_file("auditor-1"))},
        }
        self.configure()

    @property
    def config(self):
        return load_config(self.config_path)

    def configure(self, **tables):
        for name, table in tables.items():
            self.settings.setdefault(name, {}).update(table)
        self.config_path.write_text(tomli_w.dumps(self.settings))

    def write_key_file(self, role):
        path = self.directory / f"{role}.key"
        path.write_text(local_chains.get_development_account(role).key.to_0x_hex())
        path.chmod(0o600)
        return path

    def send_transaction(self, call, sender):
        # With a fixed limit there is no estimate to wait for.
        transaction_hash = call.transact({"from": sender, "gas": 25_000_000})
        receipt = call.w3.eth.wait_for_transaction_receipt(transaction_hash, poll_latency=0.002)
        assert receipt["status"], call
        return receipt

    def stamp_skill(self, skill, verdict="safe", score=90, *, auditor_index=0, report=bytes(32)):
        call = self.registry.functions.recordStamp(skill, VERDICTS.index(verdict), score, report)
        return self.send_transaction(call, self.auditors[auditor_index])

    def revoke_skill(self, skill, reason="compromised", *, auditor_index=0):
        call = self.registry.functions.revoke(skill, REASONS.index(reason))
        return self.send_transaction(call, self.auditors[auditor_index])

    def burn_auditor(self, auditor_index):
        call = self.registry.functions.burnAuditor(self.auditors[auditor_index])
        return self.send_transaction(call, self.deployment.owner)

    def register_name(self, skill, name):
        return self.send_transaction(
            self.registrar.functions.register(skill, name), self.auditors[0]
        )

    def publish_skill(self, path, verdict="safe", score=90):
        """Audit, stamp and name the skill at `path`, and return its identity."""
        report = run_audit(read_skill(path), {"static": load_pipeline("static")})
        Publisher(self.config).publish_report(apply_review(report, verdict, score, "Read in full."))
        return report.skill_hash

    def sync_mirror(self, **options):
        return sync_mirror(self.config, **options)

    @contextmanager
    def start_node(self, database_url, *arguments, wait=True):
        """Run `skillauditor node`, and add its URL to the config file."""
        listen = f"127.0.0.1:{reserve_port()}"
        self.configure(
            node={"url": f"http://{listen}", "listen": listen, "database_url": database_url}
        )
        node_config_path = self.directory / f"node-{listen[10:]}.toml"
        node_config_path.write_bytes(self.config_path.read_bytes())
        command = [
            sys.executable,
            "-m",
            "skillauditor_cli",
            "node",
            "--config",
            node_config_path,
            *arguments,
        ]
        with ManagedProcess(
            "the node", command, log_path=node_config_path.with_suffix(".log")
        ) as process:
            node = NodeProcess(f"http://{listen}", process, node_config_path.with_suffix(".log"))
            if wait:
                process.wait_until(lambda: loopback.is_reachable(f"{node.url}/healthz"))
            yield node


class NodeProcess:
    def __init__(self, url, process, log_path):
        self.url, self.process, self.log_path = url, process, log_path

    def send_request(self, route, body=None):
        """Return the response's status and decoded JSON body."""
        try:
            data = None if body is None else json.dumps(body).encode()
            return 200, json.loads(loopback.fetch_url(self.url + route, data))
        except HTTPError as error:
            with error:
                return error.code, json.loads(error.read())

    def get_json(self, route):
        return self.send_request(route)[1]
