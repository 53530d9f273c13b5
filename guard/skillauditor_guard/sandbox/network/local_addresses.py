"""Lists this machine's addresses. No firewall protects its services from local connections."""

import ctypes
import socket

_IFF_LOOPBACK = 8
_ADDRESS_SLICES: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class _InterfaceAddress(ctypes.Structure):
    """The start of `struct ifaddrs`."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def get_local_addresses() -> set[str]:
    """Return the addresses of the non-loopback interfaces. Raise `OSError` on failure."""
    libc, first, addresses = ctypes.CDLL(None), ctypes.c_void_p(), set()
    if libc.getifaddrs(ctypes.byref(first)):
        raise OSError("cannot list this machine's addresses")
    pointer = first.value
    while pointer:
        entry = _InterfaceAddress.from_address(pointer)
        family = ctypes.c_ushort.from_address(entry.address).value if entry.address else 0
        if (span := _ADDRESS_SLICES.get(family)) and not entry.flags & _IFF_LOOPBACK:
            addresses.add(
                socket.inet_ntop(family, ctypes.string_at(entry.address, span.stop)[span])
            )
        pointer = entry.next
    libc.freeifaddrs(first)
    return addresses
