"""Routes programs that ignore the proxy variables through the proxy.

The sandbox's /etc/hosts gives each declared name an address on the sandbox's loopback interface.
The supervisor redirects a connection to such an address, and the proxy derives the destination from
the local address of the connection. The proxy still checks that destination, so forging an address
has no effect.
"""

from collections.abc import Sequence

from skillauditor.permissions import hosts, is_host_allowed

PROXY_PORT = 3128
MAX_ROUTES = 2**16 - 1
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class LoopbackHostMap:
    """Maps declared hosts and ports to loopback addresses in the sandbox."""

    def __init__(self, rules: Sequence[str]) -> None:
        self._rules = rules
        declared = dict.fromkeys(hosts.split_host_rule(rule)[0] for rule in rules)
        names = [
            name
            for name in declared
            if name[0] not in "*[" and name[-1].isalpha() and name != "localhost"
        ]
        self._names = {_format_address(77, number): name for number, name in enumerate(names, 1)}
        self._addresses: dict[tuple[str, int], str] = {}
        self.destinations: dict[str, tuple[str, int]] = {}
        """The host and port for each local address of the proxy."""
        self.no_proxy_hosts = [host for host in LOOPBACK_HOSTS if host not in declared]
        """The loopback hosts that bypass the proxy. It explains the denial of a declared one."""

    def render_hosts_file(self, host_file: str) -> str:
        """Return the sandbox's /etc/hosts, given the text of the machine's in `host_file`."""
        declared_names = {*self._names.values()}
        other_lines = [
            line for line in host_file.splitlines() if declared_names.isdisjoint(line.split())
        ]
        lines = [f"{address} {name}" for address, name in self._names.items()]
        return "\n".join([*lines, *other_lines, ""])

    def get_hostname(self, address: str) -> str | None:
        """Return the declared name that `address` maps to, or None."""
        return self._names.get(address) or self.destinations.get(address, (None,))[0]

    def allocate_address(self, host: str, port: int) -> str | None:
        """Return the loopback address that routes to `host` and `port`, or None if not allowed."""
        if (host, port) not in self._addresses:
            if len(self._addresses) >= MAX_ROUTES or not is_host_allowed(self._rules, host, port):
                return None
            self._addresses[host, port] = address = _format_address(78, len(self._addresses) + 1)
            self.destinations[address] = host, port
        return self._addresses[host, port]


def _format_address(block: int, number: int) -> str:
    return f"127.{block}.{number >> 8}.{number & 255}"
