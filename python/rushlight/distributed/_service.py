"""The start-up service, where the members of a job find each other. It carries short JSON lines and no tensors.

    service: {"rushlight": version, "challenge": ...}
    caller:  {"proof": ..., "challenge": ..., "role": "rank" or "node", "number": ..., "size": ...}
    service: {"proof": ..., "number": ...} or {"refused": reason}

A caller whose number is null gets the lowest that is free. After that, `give` from every member is answered with
`all`, `tell` reaches the others as `told`, `impatient` ends the meeting with `failed`, and a closed connection is
reported as `left`.
"""

from __future__ import annotations

import hmac
import json
import os
import selectors
import socket
import sys
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rushlight._support.system import after_fork_in_child, allow_open_files
from rushlight.distributed import _network
from rushlight.distributed._errors import DistNetworkError, named

VERSION = 1
KEY_VARIABLE = "RUSHLIGHT_JOB_KEY"
LONGEST_GREETING = 1024
_LONGEST_MESSAGE = 1 << 20
_MOST_STRANGERS = 64
_SEND_PATIENCE = 10.0

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def kept_from_forks(connection: socket.socket) -> socket.socket:
    """A loader's worker must not keep its rank's connection open, or nobody would see that rank die."""
    _sockets.add(connection)
    return connection


def _close_in_child() -> None:
    for connection in list(_sockets):
        if (descriptor := connection.detach()) >= 0:
            os.close(descriptor)


after_fork_in_child(_close_in_child)


def encode(**message: Any) -> bytes:
    return json.dumps(message).encode() + b"\n"


def decode(line: bytes | bytearray) -> dict[str, Any]:
    """The message, which is empty if the line holds none."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def proof(key: str, speaker: str, challenge: object) -> str:
    return hmac.digest(os.fsencode(key), json.dumps([speaker, challenge]).encode(), "sha256").hex()


def is_proven(message: dict[str, Any], key: str, speaker: str, challenge: str) -> bool:
    given = message.get("proof")
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, proof(key, speaker, challenge))


def require_key(address: str, key: str) -> None:
    """Beyond loopback, nothing but the key tells a member from a stranger."""
    found = _network.resolve(address, 0)[1][0]
    if not key and not _network.is_loopback(found):
        raise DistNetworkError(
            f"the master address {address if address == found else f'{address} ({found})'} is not loopback, so "
            f"without {KEY_VARIABLE} whoever reaches it could join the job and run code in it. Make a secret with "
            f"`python -c 'import secrets; print(secrets.token_hex())'`, and `export {KEY_VARIABLE}=THE_SECRET` on "
            f"every machine of the job. On one machine, the master address {_network.LOOPBACK} needs no key"
        )


def is_another_users(connection: socket.socket, key: str) -> bool:
    """Without a key, a job on loopback is open to its own user only."""
    if key or not _network.is_loopback(connection.getsockname()[0]):
        return False
    return sys.platform == "linux" and _network.user_at_other_end(connection) not in (None, os.geteuid())


@dataclass(eq=False)
class _Caller:
    connection: socket.socket
    challenge: str = field(default_factory=lambda: os.urandom(16).hex())
    unread: bytearray = field(default_factory=bytearray)
    number: int | None = None

    def send(self, line: bytes) -> None:
        with suppress(OSError):  # reading will show that it has gone
            self.connection.sendall(line)


class Service:
    """Runs on a thread of member 0, until that member leaves. It listens only until everyone has arrived."""

    def __init__(self, role: str, size: int, address: str, port: int, key: str) -> None:
        require_key(address, key)
        self._role, self._size, self._key = role, size, key
        allow_open_files(2 * size + _MOST_STRANGERS + 256)
        self._listener = kept_from_forks(_network.bind(address, port))
        try:
            self._listener.listen(size + _MOST_STRANGERS)
        except OSError as error:
            self._listener.close()
            raise DistNetworkError(f"cannot listen on {address}:{port}: {error.strerror}") from None
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._where = "{}:{}".format(*self._listener.getsockname())
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._strangers: list[_Caller] = []
        self._members: dict[int, _Caller] = {}
        self._arrived: set[int] = set()
        self._given: dict[int, Any] = {}
        self._last_refusal = ""
        self.thread = threading.Thread(target=self._serve, name="rushlight start-up service", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while 0 in self._members or 0 not in self._arrived:
            for key, _ in self._selector.select():
                if key.data is None:
                    self._accept()
                elif key.data.connection.fileno() >= 0:
                    self._read(key.data)
        self._stop_listening()
        for member in self._members.values():
            member.connection.close()
        self._selector.close()

    def _accept(self) -> None:
        with suppress(OSError):  # the caller has hung up already
            caller = _Caller(kept_from_forks(self._listener.accept()[0]))
            caller.connection.settimeout(_SEND_PATIENCE)
            _network.tune(caller.connection)
            self._selector.register(caller.connection, selectors.EVENT_READ, caller)
            self._strangers.append(caller)
            caller.send(encode(rushlight=VERSION, challenge=caller.challenge))
        if len(self._strangers) > self._size + _MOST_STRANGERS:
            self._drop(self._strangers[0])

    def _stop_listening(self) -> None:
        if self._listener.fileno() >= 0:
            self._selector.unregister(self._listener)
            self._listener.close()
        for stranger in list(self._strangers):
            self._drop(stranger)

    def _drop(self, caller: _Caller) -> None:
        self._selector.unregister(caller.connection)
        caller.connection.close()
        if caller.number is None:
            self._strangers.remove(caller)
        else:
            del self._members[caller.number]
            self._announce(left=caller.number)

    def _announce(self, **message: Any) -> None:
        line = encode(**message)
        # Member 0 hears last, because this thread ends with its process.
        for number in sorted(self._members, reverse=True):
            self._members[number].send(line)

    def _read(self, caller: _Caller) -> None:
        try:
            data = caller.connection.recv(65536)
        except OSError:
            data = b""
        caller.unread += data
        if not data or len(caller.unread) > (LONGEST_GREETING if caller.number is None else _LONGEST_MESSAGE):
            return self._drop(caller)
        *lines, caller.unread = caller.unread.split(b"\n")
        for message in map(decode, lines):
            if caller.number is not None:
                self._obey(caller.number, message)
                continue
            if message.get("number") is None:
                message["number"] = min(set(range(1, self._size + 1)) - self._arrived)
            if reason := self._objection(caller, message):
                self._last_refusal = f"; a caller was turned away because {reason}"
                caller.send(encode(refused=reason))
                return self._drop(caller)
            self._admit(caller, message)

    def _objection(self, caller: _Caller, greeting: dict[str, Any]) -> str | None:
        role, number, size = self._role, greeting.get("number"), greeting.get("size")
        if not is_proven(greeting, self._key, "caller", caller.challenge):
            return f"it does not have this job's {KEY_VARIABLE}"
        if is_another_users(caller.connection, self._key):
            return "it belongs to another user"
        if greeting.get("role") != role:
            return f"only {role}s are expected here"
        if size != self._size or type(number) is not int or not 0 <= number < self._size:
            return f"it claims to be {role} {number!r} of {size!r}, and {role} 0 expects {self._size} in all"
        if number in self._arrived:
            return f"another process has come as {role} {number} already"
        return None

    def _admit(self, caller: _Caller, greeting: dict[str, Any]) -> None:
        number = caller.number = greeting["number"]
        caller.send(encode(proof=proof(self._key, "service", greeting.get("challenge")), number=number))
        for gone in self._arrived - self._members.keys():
            caller.send(encode(left=gone))
        self._strangers.remove(caller)
        self._members[number] = caller
        self._arrived.add(number)
        if len(self._arrived) == self._size:
            self._stop_listening()

    def _obey(self, number: int, message: dict[str, Any]) -> None:
        if "give" in message:
            self._given[number] = message["give"]
            if len(self._given) == self._size:
                self._announce(all=[self._given.pop(member) for member in range(self._size)])
        elif "tell" in message:
            self._announce(told=message["tell"])
        elif "impatient" in message and (missing := set(range(self._size)) - self._given.keys()):
            waited = f"within {message['impatient']} s"
            self._announce(
                failed=f"{named(self._role, missing)} of {self._size} did not arrive at {self._where} {waited}"
                + self._last_refusal
            )
