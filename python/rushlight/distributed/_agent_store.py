"""The store that torchrun keeps on the master port. Rank 0 leaves the port of the start-up service there."""

from __future__ import annotations

import socket
import struct

from rushlight.distributed import _network

# The first byte of a request to PyTorch's TCPStore, and the number with which every caller must open.
_VALIDATE, _SET, _GET, _CHECK = b"\0", b"\1", b"\3", b"\5"
_MAGIC, _READY = 0x3C85F7CE, b"\0"
_PATIENCE = 30.0


def _sized(data: bytes) -> bytes:
    return struct.pack("=Q", len(data)) + data


_KEY = _sized(b"/rushlight/port")


class AgentStore:
    """Anyone may write to it, so only a port is taken from it, and whoever listens there must still prove the key."""

    def __init__(self, address: str, port: int) -> None:
        self.where = f"{address}:{port}"
        self._family, self._peer = _network.resolve(address, port)

    def _ask(self, request: bytes, answer_size: int) -> bytes:
        with socket.socket(self._family) as connection, connection.makefile("rb") as reader:
            connection.settimeout(_PATIENCE)
            connection.connect(self._peer)
            connection.sendall(_VALIDATE + struct.pack("=I", _MAGIC) + request)
            return reader.read(answer_size)

    def _has_port(self, before: bytes = b"") -> bool:
        return self._ask(before + _CHECK + struct.pack("=Q", 1) + _KEY, 1) == _READY

    def post(self, port: int) -> None:
        if not self._has_port(before=_SET + _KEY + _sized(b"%05d" % port)):
            raise ConnectionError("it does not answer as a store")

    def read(self) -> int:
        """After a restart this is the last attempt's port, until rank 0 has posted another."""
        value = self._ask(_GET + _KEY, len(_sized(bytes(5))))[-5:] if self._has_port() else b""
        if not (value.isdigit() and 0 < int(value) < 65536):
            raise ConnectionError("torchrun has not heard from it")
        return int(value)
