"""Run a released SkillAuditor through its commands, and save what it stored as test fixtures.

README.md in this directory describes the output.
"""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time
import tomllib
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psycopg
import tomli_w

HOOK_SETTINGS = (".claude/settings.json", ".gemini/settings.json", ".codex/hooks.json")
MAX_AGE = "36500d"
PROPOSAL_DEADLINE = 4_102_444_800  # 2100-01-01
SESSION_ID = "stored-session"
SKILL_NAMES = (
    *("safe", "unsafe", "revoked", "disputed", "journaled", "proposed", "reported", "unknown"),
    *("approved", "ssh-reader", "uploader", "completed", "interrupted", "queued", "bulk"),
)
SSH_MANIFEST = "fs: {read: ~/.ssh}\ndeclare: {class: ssh, why: lists the configured hosts}\n"
# The documented keys that neither `dev` nor `init` writes, so that a renamed key fails a test.
OTHER_SETTINGS = """
registry.allow_http = true
names.allow_http = true
policy = {min_auditors = 2, min_score = 80, max_audit_age = "36500d"}
guard = {confirm_below = "mutawatir", strict = true}
node.poll_ms = 200
reports.ipfs = "/dns/ipfs.example/tcp/5001"
signer = {confirmations = 2, patience = "45s", max_fee_gwei = 50}
[intake]
url = "https://intake.example"
database_url = "postgresql://database.example/intake"
daily_quota = 3
max_body_mib = 4
max_skill_mib = 8
stalled_after = "20s"
[world_id]
app_id = "app_example"
rp_id = "rp_example"
signing_key = "keys/world-id.key"
action = "submit"
environment = "staging"
url = "https://world.example"
daily_quota = 10
allow_http = true
[agentkit]
rpc_url = "https://rpc.example"
chain_id = 480
agent_book = "0x1111111111111111111111111111111111111111"
allow_http = true
[x402]
facilitator_url = "https://facilitator.example"
facilitator_key = "keys/facilitator.key"
rpc_url = "https://rpc.example"
chain_id = 8453
pay_to = "0x2222222222222222222222222222222222222222"
price = 1000000
token = "0x3333333333333333333333333333333333333333"
token_name = "Test Dollar"
token_version = "1"
confirmations = 2
allow_http = true
"""


class Release:
    """An installed release, with a home directory, a project and a stack under `root`."""

    def __init__(self, venv, root):
        self.venv, self.root = venv, root
        self.home, self.project, self.stack = root / "home", root / "project", root / "stack"
        self.stack_config = self.stack / "skillauditor.toml"
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SKILLAUDITOR_", "XDG_", "CLAUDE", "CODEX", "GEMINI", "SSL_"))
        }
        cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        self.environment |= {"HOME": str(self.home), "XDG_CACHE_HOME": cache}
        self.home.mkdir()
        self.project.mkdir()

    def run_command(self, *arguments, exit_codes=(0,)):
        """Run `skillauditor` and return its output. Raise RuntimeError on another exit code."""
        with self.start_command(*arguments, stdout=subprocess.PIPE, text=True) as process:
            output, _ = process.communicate(timeout=120)
        if process.returncode not in exit_codes:
            raise RuntimeError(f"{arguments} exited with {process.returncode}: {output}")
        return output.strip()

    def run_as_operator(self, *arguments, **options):
        """Run a command with the stack's config, which names the keys and the database."""
        return self.run_command(*arguments, "--config", self.stack_config, **options)

    @contextmanager
    def start_command(self, *arguments, **options):
        """Start `skillauditor`, and terminate it when the context exits."""
        command = [self.venv / "bin/skillauditor", *arguments]
        with subprocess.Popen(command, env=self.environment, cwd=self.project, **options) as child:
            try:
                yield child
            finally:
                child.terminate()

    def get_skill_path(self, name):
        return self.root / "skills" / name

    def get_skill_hash(self, name):
        return self.run_command("hash", self.get_skill_path(name))

    def get_key_path(self, role):
        return self.stack / "keys" / f"{role}.key"

    def send_claude_event(self, **fields):
        """Run the installed hook. Raise RuntimeError unless it lets the event pass."""
        hooks = json.loads((self.home / HOOK_SETTINGS[0]).read_text())["hooks"]
        output = subprocess.check_output(
            ["/bin/sh", "-c", hooks["PreToolUse"][0]["hooks"][0]["command"]],
            input=json.dumps({"cwd": str(self.project), "session_id": SESSION_ID} | fields),
            env={"CLAUDE_PROJECT_DIR": str(self.project)},
            text=True,
        )
        if output:
            raise RuntimeError(f"the hook did not pass {fields}: {output}")


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := predicate():
                return result
        time.sleep(0.1)
    raise TimeoutError(f"{predicate.__qualname__} was still false after {timeout} s")


def request_json(url, body=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json", **headers})
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return json.load(response)


def call_rpc(url, method, *params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return request_json(url, body)["result"]


def update_config(path, tables):
    config = tomllib.loads(path.read_text())
    for name, table in tables.items():
        config.setdefault(name, {}).update(table)
    path.write_text(tomli_w.dumps(config))


def write_skills(release):
    for name in SKILL_NAMES:
        path = release.get_skill_path(name)
        path.mkdir(parents=True)
        frontmatter = f"---\nname: {name}\ndescription: Formats a table.\n---\n"
        (path / "SKILL.md").write_text(f"{frontmatter}Align the table's columns.\n")
    for name in ("safe", "revoked"):
        (release.get_skill_path(name) / "notes.md").write_text("Pad each cell with spaces.\n")
    (release.get_skill_path("approved") / "skilljail.yaml").write_text('fs: {read: "~"}\n')
    (release.get_skill_path("uploader") / "skilljail.yaml").write_text("net: {allow: a.example}\n")
    (release.root / "ssh-manifest.yaml").write_text(SSH_MANIFEST)


def audit_skill(release, name, *options):
    report = release.root / "reports" / f"{name}.json"
    report.parent.mkdir(exist_ok=True)
    arguments = (release.get_skill_path(name), "--pipeline", "static", "-o", report, *options)
    release.run_command("audit", *arguments, exit_codes=(0, 1))
    return report


def stamp_reports(release, reports, *options, verdict="safe", score="90"):
    review = ("--verdict", verdict, "--score", score, "--note", "Read in full.")
    return release.run_as_operator("stamp", *reports, *review, "--yes", *options)


def populate_registry(release, stack_info):
    reports = [audit_skill(release, name) for name in ("safe", "revoked", "disputed", "journaled")]
    manifest = release.root / "ssh-manifest.yaml"
    reports.append(audit_skill(release, "ssh-reader", "--permissions", manifest))
    stamp_reports(release, reports)
    stamp_reports(release, [audit_skill(release, "unsafe")], verdict="unsafe", score="10")
    audit_skill(release, "reported")

    revocation = (release.get_skill_hash("disputed"), "--reason", "malicious", "--yes")
    release.run_as_operator("revoke", *revocation, "--key", release.get_key_path("auditor-3"))
    burn = ("auditor", "burn", stack_info["auditors"][2], "--yes")
    release.run_as_operator(*burn, "--key", release.get_key_path("owner"))
    wait_for_node(release, stack_info, "unsafe", "unsafe")


def wait_for_node(release, stack_info, skill_name, status):
    """Wait until the node gives `skill_name` that status, and has every stamp's report."""
    url = f"{stack_info['node_url']}/v1/skills"
    skill_url = f"{url}/{release.get_skill_hash(skill_name)}"
    wait_until(lambda: request_json(skill_url)["status"] == status)
    wait_until(lambda: all(skill["name"] for skill in request_json(url)["skills"]))


def populate_guard_state(release, stack_info):
    release.run_command("init", "--from", release.stack_config)
    user_config = release.home / ".config/skillauditor/skillauditor.toml"
    update_config(user_config, {"policy": {"max_age": MAX_AGE}})
    for name in ("safe", "unsafe", "unknown", "approved", "ssh-reader", "uploader", "revoked"):
        shutil.copytree(release.get_skill_path(name), release.home / ".claude/skills" / name)
    for name in ("safe", "unsafe", "unknown", "approved"):
        shutil.copytree(release.get_skill_path(name), release.home / ".agents/skills" / name)
    added_directory = release.root / "added"
    shutil.copytree(release.get_skill_path("unsafe"), added_directory / ".claude/skills/added")
    (release.home / HOOK_SETTINGS[0]).write_text('{"theme": "dark"}\n')
    release.run_command("guard", "install", "claude", "gemini", "codex")
    for name in ("approved", "uploader"):
        release.run_command("approve", release.get_skill_path(name), "--yes")

    (release.project / "CLAUDE.md").write_text("Use tabs.\n")
    for name in ("revoked", "ssh-reader"):
        event = {"tool_name": "Skill", "tool_input": {"skill": name}}
        release.send_claude_event(hook_event_name="PreToolUse", **event)
    release.send_claude_event(hook_event_name="DirectoryAdded", directory=str(added_directory))
    (release.project / "CLAUDE.md").write_text("Use spaces.\n")

    revoked_hash = release.get_skill_hash("revoked")
    release.run_as_operator("revoke", revoked_hash, "--reason", "malicious", "--yes")
    wait_for_node(release, stack_info, "revoked", "revoked")
    release.run_command("sync")
    release.run_command("respond", revoked_hash)


def create_proposals(release):
    """Leave a signed proposal in the state directory, and one that expires in 2100 outside it."""
    saved_path = Path(stamp_reports(release, [audit_skill(release, "proposed")], "--propose"))
    proposal = json.loads(saved_path.read_text())
    proposal["message"]["deadline"] = PROPOSAL_DEADLINE  # --valid-for is at most 90 days
    (release.root / "proposal.json").write_text(json.dumps(proposal))
    release.run_as_operator("proposal", "sign", saved_path, release.root / "proposal.json", "--yes")


def populate_intake(release, stack_info):
    """Return the API key, and the submission ID of each skill."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listen = f"127.0.0.1:{listener.getsockname()[1]}"
    settings = {"listen": listen, "pipelines": ["static"], "auditor": stack_info["auditors"][0]}
    update_config(release.stack_config, {"intake": settings})
    api_key = release.run_as_operator("intake", "add-key", "ci")
    url, submission_ids = f"http://{listen}", {}

    def submit_skill(name):
        body = {"skillContent": (release.get_skill_path(name) / "SKILL.md").read_text()}
        response = request_json(f"{url}/v1/submit", body, Authorization=f"Bearer {api_key}")
        submission_ids[name] = response["auditId"]
        return f"{url}/v1/audits/{response['auditId']}"

    with release.start_command("intake", "serve", "--config", release.stack_config):
        wait_until(lambda: request_json(f"{url}/healthz"))
        with release.start_command("intake", "work", "--config", release.stack_config):
            audit_url = submit_skill("completed")
            wait_until(lambda: request_json(audit_url)["status"] == "completed")
        submit_skill("interrupted")
        submit_skill("queued")
    queued = release.run_as_operator("intake", "queue", release.get_skill_path("bulk"))
    submission_ids["bulk"] = queued.split()[0]

    with psycopg.connect(stack_info["database_url"], options="-c search_path=intake") as database:
        # Simulate a worker that died after it fetched the first job, and a settled payment.
        database.execute(
            "SELECT procrastinate_fetch_job_v2(NULL, worker_id)"
            " FROM procrastinate_register_worker_v1()"
        )
        database.execute(
            "UPDATE submissions SET payment = 'paid', payment_id = 'simulated',"
            " approval = 'pending' WHERE id = %s",
            [submission_ids["completed"]],
        )
    release.run_as_operator("intake", "propose", submission_ids["completed"])
    return {"api_key": api_key, "submission_ids": submission_ids}


def interrupt_revocation(release, stack_info):
    """Leave a revocation by auditor 2 in the journal. The chain mines nothing afterwards."""
    rpc_url = stack_info["rpc_url"]
    call_rpc(rpc_url, "evm_setIntervalMining", 0)
    call_rpc(rpc_url, "evm_setAutomine", False)
    revocation = (release.get_skill_hash("journaled"), "--reason", "compromised", "--direct")
    options = ("--key", release.get_key_path("auditor-2"), "--config", release.stack_config)
    with release.start_command("revoke", *revocation, *options, "--yes"):
        wait_until(lambda: call_rpc(rpc_url, "txpool_status")["pending"] == "0x1")
    call_rpc(rpc_url, "anvil_dropAllTransactions")


def dump_schema(database_url, *options):
    """Return a plain SQL dump that needs neither psql nor the same Postgres version."""
    bindir = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
    parameters = psycopg.conninfo.conninfo_to_dict(database_url)
    password = parameters.pop("password")
    command = [f"{bindir}/pg_dump", "--no-owner", "--no-privileges", "--inserts", *options]
    command.append(psycopg.conninfo.make_conninfo(**parameters))
    dump = subprocess.check_output(command, env={"PGPASSWORD": password}, text=True)
    comment = r"--\n-- .*\n--\n|-- Dumped .*\n"
    unportable = r"\\(?:un)?restrict .*\n|SET transaction_timeout .*\n"
    return re.sub(r"\n{3,}", "\n\n", re.sub(f"(?m)^(?:{comment}|{unportable})", "", dump)).lstrip()


def write_archive(release, stack_info, archive_path):
    """Archive `release.root`, with placeholders for its paths and addresses."""
    for path in ("postgres", "logs"):  # the SQL dumps replace the data directory
        shutil.rmtree(release.stack / path)
    intake_listen = tomllib.loads(release.stack_config.read_text())["intake"]["listen"]
    placeholders = {
        str(release.root): "@ROOT@",
        stack_info["rpc_url"]: "@RPC_URL@",
        stack_info["ens_rpc_url"]: "@ENS_RPC_URL@",
        stack_info["database_url"]: "@DATABASE_URL@",
        stack_info["node_url"].removeprefix("http://"): "@NODE_LISTEN@",
        intake_listen: "@INTAKE_LISTEN@",
    }
    interpreter = re.compile(re.escape(os.fsencode(release.venv)) + rb"/bin/python[\d.]*")
    project_digest = sha256(os.fsencode(release.project)).hexdigest()[:16]
    for path in [path for path in release.root.rglob("*") if path.is_file()]:
        content = interpreter.sub(b"@PYTHON@", path.read_bytes())
        if path.suffix != ".sqlite":
            for value, placeholder in placeholders.items():
                content = content.replace(value.encode(), placeholder.encode())
        for local_path in (release.root, release.venv, Path.home()):
            if os.fsencode(f"{local_path}/") in content:
                raise RuntimeError(f"{path} still contains the local path {local_path}")
        path.write_bytes(content)
        path.rename(path.with_name(path.name.replace(project_digest, "@PROJECT_DIGEST@")))
    with tarfile.open(archive_path, "w:xz") as archive:
        archive.add(release.root, ".", filter=clear_owner)


def clear_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def generate_fixtures(release, output_directory):
    write_skills(release)
    with release.start_command("dev", "--dir", release.stack):
        stack_info = json.loads(wait_until((release.stack / "dev.json").read_text))
        update_config(release.stack_config, {"policy": {"max_age": MAX_AGE}})
        populate_registry(release, stack_info)
        populate_guard_state(release, stack_info)
        checkpoints = release.run_command("mirror", "export", release.root / "export.jsonl")
        create_proposals(release)
        expected = populate_intake(release, stack_info)
        for name, option in (("node", "--exclude-schema=intake"), ("intake", "--schema=intake")):
            dump = dump_schema(stack_info["database_url"], option)
            (output_directory / f"{name}.sql").write_text(dump)
        interrupt_revocation(release, stack_info)

    full_config = shutil.copy(release.stack_config, release.root / "all-settings.toml")
    update_config(full_config, tomllib.loads(OTHER_SETTINGS))
    update_config(full_config, {"policy": {"trusted_auditors": stack_info["auditors"]}})
    verify = ("verify", release.get_skill_path("safe"), "--offline", "--json")
    expected |= {
        "checkpoint_arguments": checkpoints.split(),
        "session_id": SESSION_ID,
        "skill_hashes": {name: release.get_skill_hash(name) for name in SKILL_NAMES},
        "ens_name": json.loads(release.run_command(*verify))["ensSubname"],
    }
    release.run_command(*verify, "--config", full_config, exit_codes=(1,))
    (output_directory / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    write_archive(release, stack_info, output_directory / "files.tar.xz")


def install_release(checkout, python, venv):
    subprocess.run([python, "-m", "venv", venv], check=True)
    install = [venv / "bin/pip", "install", "--quiet", "-c", "requirements-dev.txt", ".[intake]"]
    subprocess.run(install, cwd=checkout, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the release")
    parser.add_argument("output_directory", type=Path, help="as in tests/upgrade/releases/0.1.0")
    parser.add_argument("--python", default="python3", help="an interpreter that it supports")
    parser.add_argument("--venv", type=Path, help="its environment; created unless it exists")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        venv = (arguments.venv or Path(temporary_directory, "venv")).resolve()
        if not venv.exists():
            install_release(arguments.checkout, arguments.python, venv)
        root = Path(temporary_directory, "fixture").resolve()
        root.mkdir()
        arguments.output_directory.mkdir(parents=True, exist_ok=True)
        generate_fixtures(Release(venv, root), arguments.output_directory)


if __name__ == "__main__":
    main()
