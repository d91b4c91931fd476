"""A store that one process serves to the others, in JSON lines. Callers are admitted as at the start-up service.

server: {"rushlight store": version, "challenge": ...}
caller: {"proof": ..., "challenge": ..., "is_new": whether a new TCPStore other than the master calls}
server: {"proof": ...} or {"refused": reason}
caller: {"request": ..., "patience": seconds}
server: {"answer": ...} or {"error": reason}
"""

from __future__ import annotations

import os
import socket
import threading
import time
import weakref
from contextlib import suppress
from datetime import timedelta
from operator import index
from typing import Any, BinaryIO

from rushlight._support.system import allow_open_files
from rushlight.distributed import _network, _service
from rushlight.distributed._errors import DistNetworkError, DistStoreError, require_system
from rushlight.distributed._service import KEY_VARIABLE, LONGEST_GREETING, decode, encode, kept_from_forks
from rushlight.distributed._store import DEFAULT_TIMEOUT, LONGEST_REQUEST, Store, Table
from rushlight.distributed._work import seconds

_VERSION = 1
_GREETING_PATIENCE = 10.0
_MOST_STRANGERS = 64
# A long wait is made of short ones, so that no thread waits on for a caller that has gone.
_LONGEST_WAIT = 5.0
# JSON may take six characters for a byte, and twelve for a key's character.
_LONGEST_LINE = 12 * LONGEST_REQUEST


class _Server:
    def __init__(self, listener: socket.socket, key: str) -> None:
        self._listener, self._key, self._table = listener, key, Table()
        self.port: int = listener.getsockname()[1]
        self.arrivals = threading.Semaphore(0)
        self._room = threading.Semaphore(_MOST_STRANGERS)
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self._accept, name="rushlight store", daemon=True).start()

    def _accept(self) -> None:
        while self._room.acquire() and self._listener.fileno() >= 0:
            try:
                connection = kept_from_forks(self._listener.accept()[0])
            except OSError:  # closed, out of descriptors, or the caller has hung up already
                self._room.release()
                time.sleep(0.05)
                continue
            self._connections.add(connection)
            threading.Thread(target=self._serve, args=(connection,), name="rushlight store", daemon=True).start()

    def _admits(self, connection: socket.socket, reader: BinaryIO) -> bool:
        connection.settimeout(_GREETING_PATIENCE)
        _network.tune(connection)
        challenge = os.urandom(16).hex()
        connection.sendall(encode(**{"rushlight store": _VERSION}, challenge=challenge))
        greeting = decode(reader.readline(LONGEST_GREETING))
        if not _service.is_proven(greeting, self._key, "store's caller", challenge):
            connection.sendall(encode(refused=f"it does not have this job's {KEY_VARIABLE}"))
            return False
        if _service.is_another_users(connection, self._key):
            connection.sendall(encode(refused="it belongs to another user"))
            return False
        connection.sendall(encode(proof=_service.proof(self._key, "store", greeting.get("challenge"))))
        connection.settimeout(None)
        if greeting.get("is_new"):
            self.arrivals.release()
        return True

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError), connection, connection.makefile("rb") as reader:
            try:
                is_admitted = self._admits(connection, reader)
            finally:
                self._room.release()
            while is_admitted and (message := decode(reader.readline(_LONGEST_LINE))):
                try:
                    reply = encode(answer=self._table.answer(message["request"], message["patience"]))
                except (ValueError, TypeError, LookupError) as error:
                    reply = encode(error=str(error))
                connection.sendall(reply)
        self._connections.discard(connection)

    def close(self) -> None:
        for connection in [self._listener, *self._connections.copy()]:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)  # an answer that is on its way still leaves
        self._listener.close()


class _Lease:
    """The server runs while any store holds this."""

    def __init__(self, address: str, port: int, key: str, descriptor: int | None) -> None:
        listener = _network.bind(address, port) if descriptor is None else socket.socket(fileno=descriptor)
        try:
            _service.require_key(listener.getsockname()[0], key)
            listener.listen(socket.SOMAXCONN)
        except BaseException as error:
            listener.close()
            if isinstance(error, OSError):
                raise DistNetworkError(f"cannot listen on {address}:{port}: {error.strerror}") from None
            raise
        self.server = _Server(kept_from_forks(listener), key)
        weakref.finalize(self, self.server.close).atexit = False


_shared_leases: weakref.WeakValueDictionary[tuple[int, str, int], _Lease] = weakref.WeakValueDictionary()


class _Line:
    """One connection to the server."""

    def __init__(self, family: socket.AddressFamily) -> None:
        self.socket = kept_from_forks(socket.socket(family))
        self._reader = self.socket.makefile("rb")

    def hear(self, limit: int = -1) -> dict[str, Any]:
        if not (line := self._reader.readline(limit)):
            raise ConnectionError("it closed the connection")
        return decode(line)

    def __del__(self) -> None:
        self._reader.close()
        self.socket.close()


class TCPStore(Store):
    """A store that the process with `is_master` serves on `host_name`, for as long as it keeps this object.

    Beyond loopback every process needs the same `RUSHLIGHT_JOB_KEY`. With `wait_for_workers`, the master waits until
    there are `world_size` stores, its own among them. With `multi_tenant`, masters in one process share a port.
    """

    __module__ = "rushlight.distributed"

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: int | None = None,
        use_libuv: bool = True,
    ) -> None:
        require_system("TCPStore")
        if not (0 if is_master else 1) <= index(port) < 65536:
            raise ValueError(f"TCPStore: the port must be from 1 to 65535, or 0 for the master to choose, not {port}")
        self.set_timeout(timeout)
        self.host, self.port, self._key = host_name, port, os.environ.get(KEY_VARIABLE, "")
        _service.require_key(host_name, self._key)
        size, patience = max(index(world_size or 1), 1), seconds(timeout or timedelta.max)
        lease = None
        if is_master:
            lease = _shared_leases.get((os.getpid(), host_name, port)) if multi_tenant else None
            lease = lease or _Lease(host_name, port, self._key, master_listen_fd)
            self.port = lease.server.port
            allow_open_files(2 * size + _MOST_STRANGERS + 256)
            if multi_tenant:
                _shared_leases[os.getpid(), host_name, self.port] = lease
        self._lease, deadline = lease, time.monotonic() + patience
        # Each thread that asks takes a connection of its own.
        self._idle = [self._connect(patience, is_new=True)]
        self._own_address: str = self._idle[0].socket.getsockname()[0]
        for count in range(1, size) if lease and wait_for_workers else ():
            if lease and not lease.server.arrivals.acquire(timeout=max(deadline - time.monotonic(), 0)):
                self._lease = lease = None
                raise DistStoreError(f"only {count} of {size} processes came to {self._name} within {patience:g} s")

    @property
    def _name(self) -> str:
        return f"the store at {self.host}:{self.port}"

    def _connect(self, patience: float, is_new: bool) -> _Line:
        """Only a new store waits for the server to appear."""
        family, where = _network.resolve(self.host, self.port)
        start = time.monotonic()
        while True:
            line, waited = _Line(family), time.monotonic() - start
            line.socket.settimeout(max(patience - waited, _GREETING_PATIENCE))
            try:
                line.socket.connect(where)
                # A call to a port of this machine where nobody listens can end up talking to itself.
                if line.socket.getsockname() != line.socket.getpeername():
                    self._greet(line, is_new and self._lease is None)
                    return line
            except OSError as error:
                if not is_new or time.monotonic() - start >= patience:
                    raise DistNetworkError(f"{self._name} cannot be reached: {error.strerror or error}") from None
            time.sleep(min(0.01 + waited / 10, 0.5))

    def _greet(self, line: _Line, is_new: bool) -> None:
        _network.tune(line.socket)
        in_use = f"{self.host}:{self.port} is in use by something other than this job's TCPStore"
        opening, challenge = line.hear(LONGEST_GREETING), os.urandom(16).hex()
        if opening.get("rushlight store") != _VERSION or _service.is_another_users(line.socket, self._key):
            raise DistNetworkError(in_use)
        proof = _service.proof(self._key, "store's caller", opening.get("challenge"))
        line.socket.sendall(encode(proof=proof, challenge=challenge, is_new=is_new))
        answer = line.hear(LONGEST_GREETING)
        if "refused" in answer:
            raise DistNetworkError(f"this process was turned away by {self._name}: {answer['refused']}")
        if not _service.is_proven(answer, self._key, "store", challenge):
            raise DistNetworkError(in_use)

    def _take_line(self, patience: float) -> _Line:
        with suppress(IndexError):
            while True:
                if (line := self._idle.pop()).socket.fileno() >= 0:  # those of a forked child's parent are closed
                    return line
        return self._connect(patience, is_new=False)

    def _answer(self, request: list[Any], patience: float) -> Any:
        limit = max(seconds(self.timeout or timedelta.max), _GREETING_PATIENCE)
        line, deadline = self._take_line(limit), time.monotonic() + patience
        try:
            line.socket.settimeout(limit + _LONGEST_WAIT)
            while True:
                left = max(deadline - time.monotonic(), 0)
                line.socket.sendall(encode(request=request, patience=min(left, _LONGEST_WAIT)))
                if not (reply := line.hear()):
                    raise ConnectionError("its answer was cut short")
                if reply != {"answer": None} or left <= _LONGEST_WAIT:
                    break
        except OSError as error:
            raise DistNetworkError(f"{self._name} has gone: {error.strerror or error}") from None
        # Not after an interruption, when an answer may still come on it.
        self._idle.append(line)
        if "error" in reply:
            raise ValueError(reply["error"])
        return reply["answer"]
