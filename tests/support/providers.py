"""The error responses of real RPC providers, as hooks for a proxy."""

import json

from skillauditor.chain.contract import SELECTORS
from support.proxy import ProxyResponse, respond_with, respond_with_error


def _get_range(request):
    return [int(request.params[0][end], 16) for end in ("fromBlock", "toBlock")]


def get_range_size(request):
    first, last = _get_range(request)
    return last - first + 1


def _build_error_hook(status, code, message, *, fits=1, data=None):
    """Return a hook. `message` may name the requested range, and a valid one of `fits` blocks."""

    def hook(request):
        first, last = _get_range(request) if request.name == "eth_getLogs" else (0, 0)
        formatted = message.format(first=first, fitting=first + fits - 1, distance=last - first)
        error = {"code": code, "message": formatted} | ({"data": data} if data else {})
        return ProxyResponse(
            status, json.dumps({"jsonrpc": "2.0", "id": 1, "error": error}).encode()
        )

    return hook


_ALCHEMY = (
    "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range. "
    "Based on your parameters, this block range should work: [{first:#x}, {fitting:#x}]. "
    "Upgrade to PAYG for expanded block range."
)
_CLOUDFLARE = "Invalid eth_getLogs request. 'fromBlock'-'toBlock' range too large. Max range: 800"

RANGE_LIMITS = {
    "Base": (10_000, _build_error_hook(413, -32614, "eth_getLogs is limited to a 10,000 range")),
    "Base when busy": (
        500,
        _build_error_hook(413, -32614, "eth_getLogs is limited to a 500 range"),
    ),
    "Alchemy": (10, _build_error_hook(400, -32600, _ALCHEMY, fits=10)),
    "Infura": (10_000, _build_error_hook(200, -32602, "range {distance} exceeds limit of 10000")),
    "Ankr": (3_000, _build_error_hook(200, -32600, "block range is too wide")),
    "dRPC": (
        10_000,
        _build_error_hook(400, 35, "ranges over 10000 blocks are not supported on free plan"),
    ),
    "Cloudflare": (800, _build_error_hook(200, -32047, _CLOUDFLARE)),
}

_INFURA = (
    "query returned more than 10000 results. "
    "Try with this block range [0x{first:X}, 0x{fitting:X}]."
)
_RETH = "query exceeds max results 20000, retry with the range {first}-{fitting}"

RESULT_LIMITS = {
    "Infura": lambda fits: _build_error_hook(
        200, -32005, _INFURA, fits=fits, data={"limit": 10_000}
    ),
    "reth": lambda fits: _build_error_hook(200, -32602, _RETH, fits=fits),
}

_UNITS = "Your app has exceeded its compute units per second capacity."
_RATE = {"rate": {"allowed_rps": 10, "backoff_seconds": 1, "current_rps": 13.3}}

RATE_LIMITS = {
    "Base under 429": _build_error_hook(429, -32016, "over rate limit"),
    "Base under 200": _build_error_hook(200, -32016, "over rate limit"),
    "Infura's rate": _build_error_hook(200, -32005, "project ID request rate exceeded", data=_RATE),
    "Infura's day": _build_error_hook(
        200, -32005, "daily request count exceeded, request rate limited"
    ),
    "Alchemy": _build_error_hook(429, 429, _UNITS),
    "a gateway's page": respond_with(b"<html>Too Many Requests</html>", 429),
}


class BlockNumberScaler:
    """Multiplies a chain's block numbers, so that range limits apply at their real size."""

    def __init__(self, proxy, factor):
        self.factor = factor
        proxy.add_rule("eth_getBlockByNumber", self._get_header)
        proxy.add_rule("eth_call", self._get_log_head)
        proxy.add_rule("eth_getLogs", self._get_logs)

    def limit_ranges(self, proxy, *, oldest_state=0, latency=0):
        """Allow 10 blocks for each `eth_getLogs`, and no `eth_call` before block `oldest_state`."""
        limit, reject_range = RANGE_LIMITS["Alchemy"]

        def get_logs(request):
            if get_range_size(request) > limit:
                return reject_range(request)
            return self._get_logs(request) if request.wait(latency) else None

        def is_pruned(request):
            return request.name == "eth_call" and int(request.params[1], 16) < oldest_state

        proxy.add_rule("eth_getLogs", get_logs)
        proxy.add_rule(is_pruned, respond_with_error("missing trie node"))

    def _scale_down(self, block):
        return hex(int(block, 16) // self.factor) if block.startswith("0x") else block

    def _scale_up(self, block):
        return hex(int(block, 16) * self.factor)

    def _get_header(self, request):
        header = _fetch_result(request, [self._scale_down(request.params[0]), False])
        return _build_response(header and header | {"number": self._scale_up(header["number"])})

    def _get_log_head(self, request):
        words = _fetch_result(request, [request.params[0], self._scale_down(request.params[1])])
        if request.params[0]["data"] != f"0x{SELECTORS['logHead()']}":
            return _build_response(words)
        blocks = (int(words[offset : offset + 64], 16) * self.factor for offset in (130, 194))
        return _build_response(words[:130] + "".join(f"{block:064x}" for block in blocks))

    def _get_logs(self, request):
        first, last = _get_range(request)
        first, last = -(-first // self.factor), last // self.factor
        query = request.params[0] | {"fromBlock": hex(first), "toBlock": hex(last)}
        logs = _fetch_result(request, [query]) if first <= last else []
        return _build_response(
            [log | {"blockNumber": self._scale_up(log["blockNumber"])} for log in logs]
        )


def _fetch_result(request, params):
    return json.loads(request.forward(params).body)["result"]


def _build_response(result):
    return ProxyResponse(200, json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode())
