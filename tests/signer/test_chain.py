"""The signer's chain client, with faulty endpoints."""

import pytest

from support import proxy

NOT_JSON_RPC = {
    "a web page": proxy.respond_with(b"<html>Sign in</html>"),
    "not UTF-8": proxy.respond_with(b"\xff\xfe"),
    "a list": proxy.respond_with(b"[]"),
    "a bare error": proxy.respond_with(b'{"jsonrpc": "2.0", "id": 0, "error": "no"}'),
    "an RPC error": proxy.respond_with_error("the quota is used up"),
}


def test_chain_client_names_or_skips_invalid_endpoint(devnet, cli):
    with proxy.Proxy(devnet.chain.url) as endpoint:
        redirect = proxy.respond_with(b"", 307, (("Location", devnet.chain.url),))
        for case, hook in {**NOT_JSON_RPC, "a redirect": redirect}.items():
            endpoint.add_rule("", hook)
            devnet.configure(registry={"rpc_urls": [endpoint.url]})
            assert endpoint.url.removeprefix("http://") in cli("auditor", "list").err, case
            devnet.configure(registry={"rpc_urls": [endpoint.url, devnet.chain.url]})
            assert devnet.auditors[0] in cli("auditor", "list").out, case


def test_contract_distinguishes_rate_limit_from_missing_contract(devnet, cli):
    with proxy.Proxy(devnet.chain.url) as endpoint:
        endpoint.add_rule("eth_call", proxy.respond_with_error("the quota is used up"))
        devnet.configure(registry={"rpc_urls": [endpoint.url]})
        assert "the quota is used up" in cli("auditor", "list").err


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
def test_chain_client_bypasses_proxy_for_loopback(devnet, cli, monkeypatch, variable):
    with proxy.Proxy(devnet.chain.url) as http_proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, http_proxy.url)
        assert (cli("auditor", "list").code, http_proxy.requests) == (0, [])
