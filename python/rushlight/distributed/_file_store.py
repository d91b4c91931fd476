"""A store in a file: the log of the requests that changed it, one JSON line each, which every process replays."""

from __future__ import annotations

import json
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import index
from typing import Any, BinaryIO

from rushlight._support.system import system_module
from rushlight.distributed._errors import DistStoreError, require_system
from rushlight.distributed._store import WRITES, Store, Table

_HEADER = b"rushlight store "
_LEFT = b"left\n"
_LONGEST_NAP = 0.02


class _Log:
    def __init__(self, path: str) -> None:
        self.path, self._turn = path, threading.Lock()
        self._start_over(b"")

    def _start_over(self, header: bytes) -> None:
        self._header, self._offset, self._table, self._departures = header, len(header), Table(), 0

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """The file, read to its end. Opened each time, since a lock is shared with a forked child."""
        fcntl = system_module("fcntl")
        try:
            with self._turn, open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    self._replay(file)
                    yield file
                    file.flush()
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:
            self._start_over(b"")
            raise DistStoreError(f"FileStore cannot use {self.path}: {error.strerror}") from None

    def _replay(self, file: BinaryIO) -> None:
        file.seek(0)
        if not (header := file.readline(64)):
            # The random part tells a new file from an earlier one of that name.
            file.write(header := _HEADER + os.urandom(16).hex().encode() + b"\n")
        if not header.startswith(_HEADER):
            raise DistStoreError(f"{self.path} holds something other than a FileStore: name a new or empty file")
        if header != self._header:
            self._start_over(header)
        file.seek(self._offset)
        for line in file.readlines():
            if not line.endswith(b"\n"):  # its writer was killed
                file.truncate(self._offset)
                break
            try:
                if line == _LEFT:
                    self._departures += 1
                else:
                    self._table.answer(json.loads(line))
            except (ValueError, TypeError, LookupError, RecursionError):
                raise DistStoreError(f"the FileStore {self.path} is damaged at byte {self._offset}") from None
            self._offset += len(line)

    def answer(self, request: list[Any]) -> Any:
        with self._locked() as file:
            answer = self._table.answer(request)
            if answer is not None and request[0] in WRITES:
                self._offset += file.write(json.dumps(request).encode() + b"\n")
        return answer

    def leave(self, users: int, process: int) -> None:
        if process != os.getpid() or not os.path.exists(self.path):
            return
        with suppress(DistStoreError), self._locked() as file:
            file.write(_LEFT)
            if self._departures + 1 >= users:
                os.unlink(self.path)


class FileStore(Store):
    """A store in a file that all processes can lock. The last of `world_size` stores to go deletes the file."""

    __module__ = "rushlight.distributed"

    def __init__(self, file_name: str | os.PathLike[str], world_size: int = -1) -> None:
        require_system("FileStore")
        self.path = os.fspath(file_name)
        self._log = _Log(os.path.abspath(self.path))
        self.check([])
        if index(world_size) > 0:
            weakref.finalize(self, self._log.leave, world_size, os.getpid())

    def _answer(self, request: list[Any], patience: float) -> Any:
        start = time.monotonic()
        while (answer := self._log.answer(request)) is None and (waited := time.monotonic() - start) < patience:
            time.sleep(min(0.001 + waited / 10, _LONGEST_NAP))
        return answer
