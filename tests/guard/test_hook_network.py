"""The installed hook learns of revocations behind a proxy, or a limited endpoint."""

import ssl
import subprocess

import pytest

from skillauditor import Verifier, read_skill
from skillauditor_deploy.local import loopback
from skillauditor_guard.policy.attached_manifests import get_attached_manifests
from support.hook_environment import HookEnvironment
from support.mirrors import HOUR, shift_block_timestamps
from support.proxy import Proxy, delay_response, hang_connection, respond_with, respond_with_error
from support.skills import write_skill

# This is loopback, but not in a form that the verifier exempts from proxies.
REMOTE_HOST = "::ffff:127.0.0.1"


def set_endpoint(user, url, **options):
    registry = {"chain_id": 31337, "address": user.devnet.deployment.registry, "rpc_urls": [url]}
    user.configure(registry=registry | options)


@pytest.fixture
def tls_context(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=rpc"
    options = ["-addext", f"subjectAltName=IP:{REMOTE_HOST}", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True, timeout=60)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@pytest.fixture
def proxy(devnet, tls_context):
    with Proxy(devnet.chain.url, tls_context) as proxy:
        yield proxy


@pytest.fixture
def user(tmp_path, devnet):
    return HookEnvironment(tmp_path, devnet)


def revoke_after_sync(user, proxy):
    """Leave the user with an old mirror that approves a skill which has since been revoked."""
    skill = read_skill(user.install_skill("claude")).identity
    user.devnet.stamp_skill(skill)
    set_endpoint(user, proxy.url)
    proxy.add_rule("eth_getBlockByNumber", shift_block_timestamps(-HOUR))
    user.run_cli_checked("sync", "--reset")
    proxy.clear()
    user.devnet.revoke_skill(skill, "malicious")


@pytest.mark.parametrize("set_for", ["install", "host"])
def test_hook_uses_mandatory_proxy(user, proxy, tmp_path, set_for):
    variables = {"HTTPS_PROXY": proxy.url.replace("//", "//user:proxy-password@")}
    install_variables = variables if set_for == "install" else {}
    certificate = str(tmp_path / "certificate.pem")
    result = user.run_cli(
        "guard", "install", "claude", SSL_CERT_FILE=certificate, **install_variables
    )
    assert result.code == 0 and "PROXY" not in user.get_hook_command("claude").upper().replace(
        str(tmp_path).upper(), ""
    )
    revoke_after_sync(user, proxy)
    set_endpoint(user, f"https://[{REMOTE_HOST}]:{loopback.find_free_port()}")
    action, reason = user.run_hook("claude", **(variables if set_for == "host" else {}))
    assert action == "deny" and "it was revoked" in reason
    if set_for == "install":
        assert (user.state / "hook-proxy").stat().st_mode & 0o777 == 0o600


def test_hook_uses_recorded_proxy_for_endpoint_without_tls(user, proxy):
    assert user.run_cli("guard", "install", "claude", HTTP_PROXY=proxy.url).code == 0
    revoke_after_sync(user, proxy)
    set_endpoint(user, f"http://[{REMOTE_HOST}]:{loopback.find_free_port()}", allow_http=True)
    assert "it was revoked" in user.run_hook("claude")[1]


@pytest.mark.parametrize(
    ("hook", "request_count"), [(respond_with(b"", 404), 2), (hang_connection(), 1)]
)
def test_best_effort_report_fetch_backs_off(devnet, proxy, tmp_path, hook, request_count):
    """A missing report suspends requests for that report, and a silent node all requests."""
    identities = [
        devnet.publish_skill(write_skill(tmp_path / name, {"SKILL.md": f"---\nname: {name}\n---"}))
        for name in ("first", "second")
    ]
    devnet.sync_mirror()
    devnet.configure(node={"url": proxy.url}, reports={"folder": str(tmp_path / "no-reports")})
    proxy.add_rule("", hook)
    for identity in identities * 2:
        verifier = Verifier()
        result = verifier.verify_hash(identity)
        assert get_attached_manifests(verifier, result, best_effort=True) == []
    assert len(proxy.requests) == request_count


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_hook_takes_no_reply_from_project_proxy(user, proxy, tmp_path, scheme):
    user.run_cli_checked("guard", "install", "claude")
    revoke_after_sync(user, proxy)
    set_endpoint(user, f"{scheme}://[{REMOTE_HOST}]:{loopback.find_free_port()}", allow_http=True)
    variables = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), proxy.url)
    user.run_hook("claude", SSL_CERT_FILE=str(tmp_path / "certificate.pem"), **variables)
    assert not proxy.requests


def test_hook_ignores_dead_project_proxy(user, proxy, tmp_path, tls_context):
    certificate = str(tmp_path / "certificate.pem")
    assert user.run_cli("guard", "install", "claude", SSL_CERT_FILE=certificate).code == 0
    revoke_after_sync(user, proxy)
    endpoint = Proxy(user.devnet.chain.url)
    endpoint.serve_tls(tls_context)
    with endpoint:
        set_endpoint(user, endpoint.url.replace("http://127.0.0.1", f"https://[{REMOTE_HOST}]"))
        dead_proxy = f"http://127.0.0.1:{loopback.find_free_port()}"
        assert "it was revoked" in user.run_hook("claude", HTTPS_PROXY=dead_proxy)[1]


@pytest.mark.parametrize(
    "fault",
    [("", delay_response(1.1)), ("eth_getLogs", respond_with_error())],
    ids=["slow", "logs"],
)
def test_hook_blocks_revoked_skill_behind_faulty_endpoint(user, proxy, fault):
    user.run_cli_checked("guard", "install", "claude")
    revoke_after_sync(user, proxy)
    proxy.add_rule(*fault)
    assert "it was revoked" in user.run_hook("claude")[1]


def test_guard_install_requires_usable_endpoint_or_none(user, proxy):
    revoke_after_sync(user, proxy)
    set_endpoint(user, "", rpc_urls=[])
    result = user.run_cli("guard", "install", "claude", SKILLAUDITOR_RPC_URL=proxy.url)
    assert result.code == 2
    assert "ignores SKILLAUDITOR_RPC_URL" in result.err
    user.run_cli_checked("guard", "install", "claude")
    assert user.run_hook("claude") == ("pass", "")  # a machine without endpoints uses its mirror
    set_endpoint(user, proxy.url.replace("http", "ws"))
    assert "names no http" in user.run_cli("guard", "install", "claude").err
    action, reason = user.run_hook("claude")
    assert action == "deny"
    assert "out of date" in reason
