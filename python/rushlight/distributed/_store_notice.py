"""Tells the ranks, through a store of the user's, where rank 0 runs the start-up service."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from datetime import timedelta

from rushlight.distributed._errors import DistStoreError, named
from rushlight.distributed._network import LOOPBACK
from rushlight.distributed._store import PrefixStore, Store
from rushlight.distributed._tcp_store import TCPStore

_ADDRESS, _PORT = "rushlight/address", "rushlight/port"


class StoreNotice:
    """Whoever listens at the place that the store names must still prove the key."""

    where = "the store"

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self._store, self._rank, self._timeout = store, rank, timeout
        self._hosts = [f"rushlight/host/{number}" for number in range(size)]

    def address(self) -> str:
        """An address of rank 0 that every rank can reach."""
        store = self._store
        store.set(self._hosts[self._rank], socket.gethostname())
        awaited = dict(enumerate(self._hosts)) if self._rank == 0 else {0: _ADDRESS}
        try:
            store.wait(list(awaited.values()), timedelta(seconds=self._timeout))
        except DistStoreError:
            if not (missing := [rank for rank, key in awaited.items() if not store.check([key])]):
                raise
            who = named("rank", missing) if self._rank == 0 else "rank 0, or a rank that it waits for,"
            raise DistStoreError(f"{who} did not arrive at the store within {self._timeout:g} s") from None
        if self._rank == 0:
            store.set(_ADDRESS, self._own_address())
        return store.get(_ADDRESS).decode()

    def _own_address(self) -> str:
        inner = self._store
        while isinstance(inner, PrefixStore):
            inner = inner.underlying_store
        if isinstance(inner, TCPStore):
            return inner._own_address
        if len({self._store.get(key) for key in self._hosts}) == 1:
            return LOOPBACK
        return os.environ.get("MASTER_ADDR") or socket.gethostname()

    def post(self, port: int) -> None:
        self._store.set(_PORT, str(port))

    def read(self) -> int:
        """After a job that failed this is that job's port, until rank 0 has posted another."""
        value = self._store.get(_PORT) if self._store.check([_PORT]) else b""
        if not (value.isdigit() and 0 < int(value) < 65536):
            raise ConnectionError("the store has not heard from it")
        return int(value)

    def withdraw(self) -> None:
        """Once all ranks have met, so that the store can serve another job."""
        with suppress(NotImplementedError):
            for key in [_ADDRESS, _PORT, *self._hosts] if self._rank == 0 else ():
                self._store.delete_key(key)
