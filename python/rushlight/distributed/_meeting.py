"""A member's connection to the start-up service."""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO, Protocol

from rushlight.distributed import _network, _service
from rushlight.distributed._errors import DistNetworkError, DistStoreError, named
from rushlight.distributed._service import decode, encode

_ANSWER_PATIENCE = 2.0


class Notice(Protocol):
    """A place where member 0 leaves the port of the meeting."""

    where: str

    def post(self, port: int) -> None: ...

    def read(self) -> int: ...


class Meeting:
    """Joins the meeting of `size` ranks, or of `size` nodes' launchers, at `address`. Member 0 hosts it.

    Without a `number`, whoever can listen there is member 0, and the others are counted as they come. With a `store`,
    the meeting is on any free port, which the members learn from it.
    """

    def __init__(
        self,
        role: str,
        number: int | None,
        size: int,
        address: str,
        port: int,
        timeout: float,
        store: Notice | None = None,
    ) -> None:
        self._role, self._key = role, os.environ.get(_service.KEY_VARIABLE, "")
        _service.require_key(address, self._key)
        self._where = f"{address}:{port}"
        self._service = None
        if not number:
            try:
                self._service = _service.Service(role, size, address, 0 if store else port, self._key)
                number, port = 0, self._service.port
            except DistNetworkError:
                if number == 0:
                    raise
        self._connection = self._connect(address, port, timeout, None if number == 0 else store)
        self.own_address: str = self._connection.getsockname()[0]
        reader = self._connection.makefile("rb")
        try:
            self.number = self._greet(reader, number, size)
            if store is not None and number == 0:
                _post(store, port)
        except BaseException:
            reader.close()
            self._connection.close()
            raise
        self._connection.settimeout(None)
        # When each member's departure became known.
        self.departed: dict[int, float] = {}
        self.news: list[Any] = []
        self._answers: list[dict[str, Any]] = []
        self._changed = threading.Condition()
        threading.Thread(target=self._listen, args=(reader,), name="rushlight meeting", daemon=True).start()

    def _connect(self, address: str, port: int, timeout: float, store: Notice | None) -> socket.socket:
        family, where = _network.resolve(address, port)
        start = time.monotonic()
        while True:
            connection, waited = _service.kept_from_forks(socket.socket(family)), time.monotonic() - start
            connection.settimeout(max(timeout - waited, _ANSWER_PATIENCE))
            try:
                connection.connect(where if store is None else (where[0], store.read(), *where[2:]))
                # A call to a port of this machine where nobody listens can end up talking to itself.
                if connection.getsockname() != connection.getpeername():
                    _network.tune(connection)
                    return connection
            except OSError as error:
                if time.monotonic() - start >= timeout:
                    connection.close()
                    raise DistNetworkError(
                        f"{self._role} 0 did not arrive at {self._where} within {timeout:g} s "
                        f"({error.strerror or error})"
                    ) from None
            connection.close()
            time.sleep(min(0.01 + waited / 10, 0.5))

    def _greet(self, reader: BinaryIO, number: int | None, size: int) -> int:
        def hear() -> dict[str, Any]:
            with suppress(OSError):
                return decode(reader.readline(_service.LONGEST_GREETING))
            return {}

        in_use = f"{self._where} is in use by something other than this job's start-up service"
        opening, challenge = hear(), os.urandom(16).hex()
        if opening.get("rushlight") != _service.VERSION or _service.is_another_users(self._connection, self._key):
            raise DistNetworkError(in_use)
        proof = _service.proof(self._key, "caller", opening.get("challenge"))
        self._send(proof=proof, challenge=challenge, role=self._role, number=number, size=size)
        answer = hear()
        if "refused" in answer:
            who = f"this {self._role}" if number is None else f"{self._role} {number}"
            raise DistNetworkError(f"{who} was turned away at {self._where}: {answer['refused']}")
        if not _service.is_proven(answer, self._key, "service", challenge):
            raise DistNetworkError(in_use)
        return int(answer["number"]) if number is None else number

    def _send(self, **message: Any) -> None:
        with suppress(OSError):  # reading will show that the service has gone
            self._connection.sendall(encode(**message))

    def _listen(self, reader: BinaryIO) -> None:
        with reader, suppress(OSError):
            for line in reader:
                self._note(decode(line))
        self._note({"left": 0})

    def _note(self, message: dict[str, Any]) -> None:
        with self._changed:
            if "left" in message:
                self.departed.setdefault(message["left"], time.monotonic())
            elif "told" in message:
                self.news.append(message["told"])
            elif message:
                self._answers.append(message)
            self._changed.notify_all()

    def exchange(self, value: Any, timeout: float | None) -> list[Any]:
        """Wait until every member has given a value, and return them all."""
        self._send(give=value)
        with self._changed:
            if not self._changed.wait_for(lambda: self._answers or self.departed, timeout):
                self._send(impatient=f"{timeout:g}")
                self._changed.wait_for(lambda: self._answers or self.departed, _ANSWER_PATIENCE)
            if not self._answers and self.departed:
                raise DistStoreError(f"{named(self._role, self.departed)} left the job")
            answer = self._answers.pop(0) if self._answers else {"failed": f"{self._role} 0 stopped answering"}
        if "failed" in answer:
            raise DistStoreError(answer["failed"])
        return list(answer["all"])

    def tell(self, value: Any) -> None:
        """Add `value` to every member's `news`."""
        self._send(tell=value)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()
        if self._service is not None:
            self._service.thread.join(_ANSWER_PATIENCE)


def _post(store: Notice, port: int) -> None:
    try:
        store.post(port)
    except OSError as error:
        raise DistNetworkError(
            f"TORCHELASTIC_USE_AGENT_STORE says that torchrun listens on {store.where}, and it cannot be reached "
            f"({error.strerror or error}). Under torchrun, leave MASTER_ADDR and MASTER_PORT as they are"
        ) from None
