"""Addresses, ports and interfaces."""

from __future__ import annotations

import errno
import ipaddress
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rushlight.distributed._errors import DistNetworkError

LOOPBACK = "127.0.0.1"
_SIOCGIFADDR = 0x8915


def resolve(address: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """One socket address, the same for whoever listens and whoever calls: IPv4 if the name has one."""
    try:
        found = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise DistNetworkError(f"the master address {address!r} cannot be resolved: {error}") from None
    family, *_, where = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, where


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def bind(address: str, port: int) -> socket.socket:
    """A bound socket. Until it listens it only keeps the port from being handed out, and another may bind it too."""
    family, where = resolve(address, port)
    holder = socket.socket(family)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind(where)
    except OSError as error:
        holder.close()
        reason = {
            errno.EADDRINUSE: "the port is in use; choose another with --master-port or MASTER_PORT",
            errno.EADDRNOTAVAIL: "that is not an address of this machine, where rank 0 runs",
        }.get(error.errno or 0, error.strerror)
        raise DistNetworkError(f"cannot listen on {address}:{port}: {reason}") from None
    return holder


def tune(connection: socket.socket) -> None:
    """Send at once, and notice within 30 seconds that the other machine has vanished."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 10), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def user_at_other_end(connection: socket.socket) -> int | None:
    """Who owns the other end of a connection within this machine, where Linux tells."""

    def as_listed(where: Any) -> str:
        packed = socket.inet_pton(connection.family, where[0])
        return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed)) + f":{where[1]:04X}"

    with suppress(OSError):
        ends = [as_listed(connection.getpeername()), as_listed(connection.getsockname())]
        table = Path("/proc/net/tcp" if connection.family == socket.AF_INET else "/proc/net/tcp6")
        for fields in map(str.split, table.read_text().splitlines()):
            if fields[1:3] == ends:
                return int(fields[7])
    return None


def interface_of(address: str) -> str | None:
    """The name of the interface that has this address."""
    if sys.platform != "linux":
        return None
    import fcntl

    if is_loopback(address):
        return "lo"
    packed = ipaddress.ip_address(address).packed
    if len(packed) == 16:
        rows = map(str.split, Path("/proc/net/if_inet6").read_text().splitlines())
        return next((row[-1] for row in rows if row[0] == packed.hex()), None)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                if fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))[20:24] == packed:
                    return name
    return None
