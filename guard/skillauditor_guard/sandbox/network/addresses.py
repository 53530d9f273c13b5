"""Decides which IP addresses the proxy may connect to."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

# Ranges that `is_global` accepts in some or all Python versions, including Azure's host address.
_LOCAL_IPV4 = [
    IPv4Network(network) for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")
]
_LOCAL_IPV6 = [
    IPv6Network(network) for network in ("2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20")
]
_UNICAST = IPv6Network("2000::/3")
_IPV4_EMBEDDING_NETWORKS = [IPv6Network(network) for network in ("::ffff:0:0/96", "64:ff9b::/96")]
_ISATAP = (b"\0\0\x5e\xfe", b"\2\0\x5e\xfe")


def is_global_address(text: str) -> bool:
    """Return whether `text` is a public address. An embedded IPv4 address must be public too."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv4Address):
        return _is_global_ipv4(address)
    return not address.scope_id and _is_global_ipv6(address)


def _is_global_ipv4(address: IPv4Address) -> bool:
    return address.is_global and not (
        address.is_multicast or any(address in network for network in _LOCAL_IPV4)
    )


def _is_global_ipv6(address: IPv6Address) -> bool:
    embeds_global_ipv4 = _is_global_ipv4(IPv4Address(address.packed[12:]))
    if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
        return embeds_global_ipv4
    if address.packed[8:12] in _ISATAP and not embeds_global_ipv4:
        return False
    return address in _UNICAST and not any(address in network for network in _LOCAL_IPV6)
