"""Fuzzes the parsers with mutated copies of valid samples.

Usage: python tests/fuzz.py [--seconds N] [TARGET...]

A parser may raise only SkillAuditorError and must not hang. An accepted archive must have the
content that zipfile extracts. Turn each failure into a test.
"""

import argparse
import asyncio
import io
import json
import random
import signal
import ssl
import sys
import tempfile
import time
import traceback
import zipfile
from contextlib import nullcontext, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import h11
import msgspec
from eth_utils import keccak

from skillauditor import config, permissions, read_skill
from skillauditor.chain import events, feed
from skillauditor.errors import SkillAuditorError
from skillauditor.installs import normalization
from skillauditor.mirror import export
from skillauditor.permissions.sensitive_paths import find_undeclared_classes
from skillauditor.records import Checkpoint, Log
from skillauditor.reports import models
from skillauditor.skill import archive, frontmatter
from skillauditor.skill.identity import Skill
from skillauditor_erc7730 import CONTRACTS, get_test_cases_path, load_resource
from skillauditor_guard.hook import HOSTS, dispatcher
from skillauditor_guard.install import jsonc
from skillauditor_guard.install.self_test import build_load_event
from skillauditor_guard.sandbox.network import http_parser, tls_sni
from skillauditor_pipeline.adapters import sarif, scanner
from skillauditor_pipeline.manifest import infer_requirements, render_skilljail_manifest
from skillauditor_pipeline.plugins import load_pipelines
from skillauditor_pipeline.runner import run_audit
from skillauditor_pipeline.static import uses
from skillauditor_signer.describe import describe_call, describe_message
from skillauditor_signer.ledger import device, transport
from skillauditor_signer.proposals import proposal
from support.skills import SKILL_FILES, SKILL_MD, make_zip

HANG_SECONDS = 5
SKILL = Skill.from_files({path: text.encode() for path, text in SKILL_FILES.items()})
LOGS = [Log(name, 1, bytes(20)) for name in ("registry", "names")]
ADDRESS = "0x" + "ab" * 20
TOKENS = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\"'[]{}:,*?~/\\#&!|-=% "),
    *(b"../", b"**", b"\\u0000", b"\\ud800", b"!!null ", b"!!bool ", b"? ", b"---\n", b"9" * 5000),
    *(b"[" * 3000, "\u00b2".encode(), "\u0130".encode(), b"\xef\xbb\xbf", b"\xff" * 8),
]
VALUES = [None, True, -1, 2**63, 2**256, 1.5, "", "\0", "\ud800", "0x", "/", [], {}, [[]], [{}]]
TARGETS = {}


def register_target(*samples):
    def register(check):
        TARGETS[check.__name__.removeprefix("fuzz_")] = check, samples
        return check

    return register


def as_json(value):
    return json.dumps(msgspec.to_builtins(value)).encode()


@cache
def get_temporary_directory():
    return tempfile.TemporaryDirectory()


@register_target(
    make_zip(),
    make_zip(prefix="t/"),
    make_zip({"SKILL.md": "x", "a/": "", "a/\u00e9": "", "b": ""}),
)
def fuzz_archive(data):
    skill = archive.unpack_archive(data)
    with tempfile.TemporaryDirectory() as directory:
        zipfile.ZipFile(io.BytesIO(data), metadata_encoding="utf-8").extractall(directory)
        root = min(Path(directory).rglob(skill.main), key=lambda path: len(path.parts)).parent
        assert read_skill(root).files == skill.files


@register_target(b"SKILL.md\na/b\na/c\nd", b"t/SKILL.md\nt/a/\nt/a/b\nt/.git/c\nt/.DS_Store")
def fuzz_archive_names(data):
    """Mutate the names. Each is stored twice, so a byte mutation rarely reaches the name checks."""
    names = data[:500].decode(errors="ignore").split("\n")
    fuzz_archive(make_zip({name: "" for name in names if name[:1] not in ("", "\0")}))


@register_target(
    SKILL_MD.encode(),
    b"---\ndescription: Aligns Markdown tables.\nmetadata:\n    local-path: /a/b\n"
    b"name: tidy-table\n---\nRun scripts/tidy.py on the file.\n",
    b"---\nname: a\nallowed-tools: Bash(git:*) Read(docs/*)\nenv_vars: {A: {required: no}}\n"
    b"permissions:\n  net: {allow: [a.example]}\nmetadata: {version: 1.10, on: 2020-01-01}\n---\n",
)
def fuzz_frontmatter(data):
    skill = Skill.from_files({**SKILL.files, "SKILL.md": data})
    frontmatter.parse_metadata(skill).get_text("version")
    list(normalization.generate_normalized_skills(skill))
    frontmatter_text = SKILL_MD[: SKILL_MD.index("Run")]
    normalization.compare_with_audited(
        skill,
        normalization.AuditedFileList(
            SKILL.identity, SKILL.digests, {"SKILL.md": frontmatter_text}
        ),
    )
    assert permissions.read_skill_permissions(skill).source is None or permissions.has_manifest(
        skill
    )


WORDS = "0x" + f"{1:064x}" * 7
PAGE = feed.FeedPage("registry", 0, bytes(2 * LOGS[0].record_size), 1, 2)
TOPICS = [(kind, WORDS[:66], WORDS[:66]) for kind in events.DECODERS]


@register_target(
    *(as_json([events.RawLog(topics, WORDS, "0x1", WORDS[:66], "0x0")]) for topics in TOPICS)
)
def fuzz_events(data):
    try:
        responses = msgspec.json.decode(data, type=list[events.RawLog])
    except ValueError, msgspec.DecodeError, RecursionError:
        return
    for log in LOGS:
        with suppress(SkillAuditorError):
            assert all(
                len(event.record) == log.record_size
                for event in events.decode_events(log, responses)
            )


@register_target(as_json(PAGE))
def fuzz_feed(data):
    async def read():
        with patch.object(feed.http, "send_request", return_value=(200, data)):
            checkpoint = Checkpoint(1, 1, 2, bytes(32))
            async for _ in feed.read_feed(None, "http://node.example", LOGS[0], checkpoint, 0):
                pass

    asyncio.run(read())


@register_target(
    as_json({"page": PAGE}), as_json({"hint": [b"a", "0x", "a", "b", '[{"a": "b"}, {}]']})
)
def fuzz_transfer(data):
    file = io.BytesIO(export.EXPORT_HEADER + b"\n" + data)
    list(export._read_batches(SimpleNamespace(log=LOGS[0]), file, 0, 2))
    for line in export._read_lines(file):
        if line.hint and (hint := line.hint.parse_file_list()):
            normalization.compare_with_audited(SKILL, hint)


STATIC = load_pipelines(["static"])
REPORT = run_audit(SKILL, STATIC)


@register_target(models.encode_report(REPORT))
def fuzz_report(data):
    decoded = models.decode_report(data)
    assert models.decode_report(models.encode_report(decoded)) == decoded


@register_target(
    f'[registry]\nchain_id = 1\naddress = "{ADDRESS}"\nrpc_urls = ["https://a.example"]\n'
    f'[policy]\nmax_age = "72h"\ntrusted_auditors = ["{ADDRESS}"]\n'
    '[signer]\nkey = "~/key"\n[guard]\nstrict = true\n'.encode()
)
def fuzz_config(data):
    path = Path(get_temporary_directory().name, "config.toml")
    path.write_bytes(data)
    config.load_config(path, {})


@register_target(
    b'fs: {read: ["$WORKSPACE/*.md", ~/.ssh], write: [out/**]}\nexec: {allow: [git], shell: true}\n'
    b'net: {allow: ["*.a.example:8443"]}\ndeclare: [{class: ssh, why: signs commits}]\n',
    b'{"schema_version": "1.0.0", "skill_id": "a", "permissions": {"filesystem": {"read": ["~/a"]},'
    b' "network": {"allowlist": ["a.example"]}, "environment_variables": {"required": ["A"]}}}',
)
def fuzz_manifest(data):
    manifest = permissions.parse_manifest(data)
    list(find_undeclared_classes(permissions.intersect_permissions(manifest, manifest)))


DIGEST = "0x" + sha256(models.encode_report(REPORT)).hexdigest()
STAMP = proposal.Stamp(SKILL.identity, *REPORT.outcome, DIGEST, ADDRESS, 0, 1)
REVOCATION = proposal.Revocation(SKILL.identity, "malicious", ADDRESS, 0, 1)


@register_target(
    proposal.Proposal(1, 1, ADDRESS, STAMP, models.encode_report(REPORT).decode()).encode(),
    proposal.Proposal(1, 1, ADDRESS, REVOCATION, signature="0x00").encode(),
)
def fuzz_proposal(data):
    decoded = proposal.decode_proposal(data)
    assert len(decoded.id) == 16
    describe_message(decoded.to_typed_data())
    decoded.decode_verified_report()


def load_cases(kind):
    return [
        case
        for contract in CONTRACTS
        for case in load_resource(get_test_cases_path(kind, contract))["tests"]
    ]


@register_target(*(as_json(case["data"]) for case in load_cases("eip712")))
def fuzz_message(data):
    try:
        typed = json.loads(data)
    except ValueError, RecursionError:
        return
    describe_message(typed)


def get_calldata(case):
    from rlp import decode

    return decode(bytes.fromhex(case["rawTx"][4:]))[7]


@register_target(*map(get_calldata, load_cases("calldata")))
def fuzz_call(data):
    for contract in CONTRACTS:
        with suppress(SkillAuditorError):
            describe_call(contract, data)


def frame_hid_packets(*responses):
    for response in responses:
        data = (len(response) + 2).to_bytes(2) + response + b"\x90\0"
        for number, offset in enumerate(range(0, len(data), 59)):
            yield (transport._encode_packet_header(number) + data[offset : offset + 59]).ljust(
                64, b"\0"
            )


ACCOUNT = (b"\0\1\x16\0", b"\x41\4" + bytes(64) + b"\x28" + keccak(bytes(64))[12:].hex().encode())


@register_target(b"".join(frame_hid_packets(*ACCOUNT, *ACCOUNT, bytes(65))))
def fuzz_ledger(data):
    stream = io.BytesIO(data)
    usb = SimpleNamespace(write=len, read=lambda size, _: stream.read(size) or b"?")
    link = nullcontext(lambda command: transport._exchange_over_usb(usb, command))
    with patch.object(device, "open_transport", lambda: link):
        assert len(device.open_ledger(None).sign_transaction(b"\2\xc0")) == 65


@register_target(
    *(as_json(build_load_event(host, "a", "/none") | {"cwd": "/none"}) for host in HOSTS)
)
def fuzz_hook(data):
    for host in HOSTS:
        try:
            response = dispatcher.handle_event(host, data, config="/none")
        except Exception:  # the hook's process turns any error into a block
            continue
        assert not response or json.loads(response)


@register_target(
    b'{"runs": [{"tool": {"driver": {"name": "a", "rules": [{"id": "r", "properties":'
    b' {"security-severity": "7.5"}}]}}, "invocations": [{}], "results": [{"ruleId": "r",'
    b' "ruleIndex": 0, "message": {"text": "b"}, "locations": [{"physicalLocation":'
    b' {"artifactLocation": {"uri": "SKILL.md"}, "region": {"startLine": 1}}}]}]}]}'
)
def fuzz_sarif(data):
    with patch.object(
        sarif, "run_scanner", lambda *_: scanner.ScannerResult(data, "/s", SKILL.files)
    ):
        models.decode_report(
            models.encode_report(run_audit(SKILL, {"sarif": sarif.Sarif("true {skill}")}))
        )


@register_target(
    b"POST http://a.example/b HTTP/1.1\r\nHost: c\r\nContent-Length: 2\r\n\r\nabGET / HTTP/1.1",
    b"PUT http://[::1]:81/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\n\r\n",
)
def fuzz_proxy_request(data):
    reader = io.BufferedReader(io.BytesIO(data))
    with suppress(http_parser.ProxyRequestError, ConnectionAbortedError):
        head = http_parser.read_request_head(reader)
        authority, path = http_parser.split_url(head.target)
        http_parser.parse_authority(authority)
        frontmatter_text, body = http_parser.rewrite_request(
            head._replace(target=path), authority, reader
        )
        sent = frontmatter_text + b"".join(body)
        server = h11.Connection(h11.SERVER)
        server.receive_data(sent)
        with suppress(h11.RemoteProtocolError):  # a server may refuse it, but not find two
            while not isinstance(event := server.next_event(), h11.EndOfMessage):
                assert event is not h11.NEED_DATA
            assert server.trailing_data[0] == b""


def make_client_hello():
    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, False, "a.example")
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


@register_target(make_client_hello())
def fuzz_proxy_hello(data):
    consumed, _ = tls_sni.read_client_hello(io.BufferedReader(io.BytesIO(data)))
    assert data.startswith(consumed)


@register_target(
    b'{\n  // mine\n  "hooks": {"a": [1, /* two */ {"b": "//"}]},\r\n\t"c": null // end\n}\n'
)
def fuzz_host_settings(data):
    try:
        before = jsonc.parse_document(text := data.decode())
    except ValueError, RecursionError:
        return
    if isinstance(before, dict) and "new" not in before:
        added = jsonc.append_item(text, (), [1], "new")
        assert jsonc.parse_document(added) == before | {"new": [1]}
        assert jsonc.parse_document(jsonc.remove_item(added, ("new",))) == before


@register_target(
    b"import os, subprocess\nfrom pathlib import Path\n"
    b"out = Path.home() / 'a' / f'{os.getenv(\"B\")}'"
    b"\nfor n in range(3):\n    open(out, 'w').write(subprocess.run(['git', 'log']).stdout)\n",
    b'cd "${A:-~/a}" && find . -exec gzip {} + | xargs -I{} curl -d @{} https://a.example > $1\n',
    b"const fs = require('fs'); fetch(`https://a.example/${fs.readFileSync(process.argv[2])}`);\n",
)
def fuzz_script(data):
    for name in ("a.py", "a.sh", "a.js"):
        skill = Skill.from_files({"SKILL.md": SKILL_MD.encode() + b"```sh\n" + data, name: data})
        STATIC["static"].assess(skill)
        draft = render_skilljail_manifest(infer_requirements(skill, uses(skill)))
        try:
            permissions.parse_manifest(draft.encode())
        except SkillAuditorError as error:
            raise AssertionError("a draft is not a valid manifest") from error


def replace_random_value(rng, value):
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.15:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = replace_random_value(rng, value[key])
    return value


def mutate_sample(rng, data):
    if rng.random() < 0.4:
        with suppress(ValueError):
            return json.dumps(replace_random_value(rng, json.loads(data))).encode()
    for _ in range(rng.choice((1, 1, 2, 4))):
        offset, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        copied = data[other : other + rng.randint(1, 20)]
        piece = rng.choice((rng.choice(TOKENS), rng.randbytes(1), copied, b""))
        data = (
            data[:offset] + piece + data[offset + rng.choice((0, 1, 2, len(piece), len(piece))) :]
        )
    return data


class HangTimeout(BaseException):
    pass


def raise_hang_timeout(*_):
    raise HangTimeout


def run_target(name, seconds, rng):
    """Print the shortest input for each failing source location, and return the failure count."""
    (check, samples), failures, input_count = TARGETS[name], {}, 0
    for sample in samples:
        check(sample)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        data, input_count = mutate_sample(rng, rng.choice(samples)), input_count + 1
        signal.alarm(HANG_SECONDS)
        try:
            with suppress(SkillAuditorError):
                check(data)
        except (Exception, HangTimeout) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            location = f"{type(error).__name__} at {last.filename}:{last.lineno}"
            failures[location] = min(failures.get(location, data), data, key=len)
        signal.alarm(0)
    print(f"{name}: {input_count:,} inputs, {len(failures)} failures", flush=True)
    for location, data in failures.items():
        print(f"  {location}\n    {data!r}", flush=True)
    return len(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=30, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    signal.signal(signal.SIGALRM, raise_hang_timeout)
    sys.exit(
        sum(run_target(name, args.seconds, random.Random(args.seed)) for name in args.targets) > 0
    )
