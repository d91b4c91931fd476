"""Worker processes, as the loader sees them.

Each has a two-way pipe and a `MemoryFile`. There are no locks or queues, so however a process ends, the operating
system clears up after it.
"""

from __future__ import annotations

import multiprocessing
import pickle
import select
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from rushlight._support.memory_files import MemoryFile
from rushlight._support.system import after_fork_in_child, signals_blocked
from rushlight._tensor.sharing import CopyingPickler
from rushlight.utils.data import _shelf
from rushlight.utils.data._fetch import Recipe
from rushlight.utils.data._worker import GRACE_SECONDS, Failure, Worker

if sys.platform == "win32":
    from rushlight._support.windows_handles import ForChild

_MUST_PICKLE = (
    "DataLoader workers that are not forked get the dataset, collate_fn and worker_init_fn as a pickle. Define their"
    " functions and classes at the top level of a module, or pass num_workers=0, or on Linux"
    ' multiprocessing_context="fork".'
)

# A worker learns of its loader's end when its line closes, so no forked child may keep a copy of the loader's side.
_not_for_children: weakref.WeakSet[Any] = weakref.WeakSet()
_starting = threading.RLock()


def _after_fork_in_child() -> None:
    global _starting
    _starting = threading.RLock()
    for file in list(_not_for_children):
        file.close()


after_fork_in_child(_after_fork_in_child)


def _is_readable(line: Any, timeout: float) -> bool:
    """`wait` works everywhere, but takes several times as long, which small batches notice."""
    if sys.platform == "win32" or not hasattr(select, "poll"):
        return bool(wait([line], timeout))
    poller = select.poll()
    poller.register(line, select.POLLIN)
    return bool(poller.poll(timeout * 1000))


class WorkerLost(RuntimeError):
    """A worker died or took too long, so the epoch cannot go on."""


class _Launch:
    """What a new process runs. Unless it is forked, it gets the dataset through its shelf: `multiprocessing` would wait
    for ever to write a large one to a child that has died, as one does whose script lacks a main guard."""

    def __init__(self, worker: Worker, shelf: MemoryFile) -> None:
        self._worker, self._shelf = worker, shelf

    def __call__(self, line: Any, shelf: MemoryFile) -> None:
        self._worker.run(line, shelf)

    def __reduce__(self) -> tuple[Any, ...]:
        with open(self._shelf.fileno(), "wb", closefd=False) as file:
            try:
                CopyingPickler(file, pickle.HIGHEST_PROTOCOL).dump(self._worker)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                error.add_note(_MUST_PICKLE)
                raise
        return _unpack_launch, (self._shelf,)


def _unpack_launch(shelf: MemoryFile) -> _Launch:
    with open(shelf.fileno(), "rb", closefd=False) as file:
        file.seek(0)
        worker = pickle.load(file)
    shelf.truncate(0)
    return _Launch(worker, shelf)


class Processes:
    """Worker processes, which an epoch uses through a `Lease`. A batch comes in a 1-tuple, since it may be `None`."""

    def __init__(self) -> None:
        self._processes: list[Any] = []
        self._lines: list[Any] = []
        self._shelves: list[MemoryFile] = []
        self._owed: list[int] = []
        self._depth = 0
        self.leases: weakref.WeakSet[Any] = weakref.WeakSet()
        self.holders: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def start(self, recipe: Recipe, count: int, depth: int, set_up: Callable[[int], None] | None, context: Any) -> None:
        self._depth = depth
        context = context or multiprocessing.get_context(
            multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        )
        # A child takes over this mask, and so cannot be interrupted before it has its handler. A fork server would
        # pass the mask on to children that are not ours.
        held_back = [] if context.get_start_method() == "forkserver" else [signal.SIGINT]
        for number in range(count):
            with signals_blocked(held_back), _starting:
                self._start_one(Worker(recipe, number, count, depth, set_up), context)

    def _start_one(self, worker: Worker, context: Any) -> None:
        line, far_end = context.Pipe()
        with far_end:
            _not_for_children.add(line)
            self._lines.append(line)
            self._shelves.append(shelf := MemoryFile.create())
            if sys.platform == "win32":
                far_end = ForChild(far_end)
            process = context.Process(target=_Launch(worker, shelf), args=(far_end, shelf), daemon=True)
            process.start()
            self._processes.append(process)
            self._owed.append(0)
            _not_for_children.add(shelf)

    def running(self) -> list[Any]:
        return list(self._processes)

    def are(self, count: int, depth: int) -> bool:
        """Whether so many are running, each with room for so many batches."""
        return (len(self._processes), self._depth) == (count, depth)

    def owes(self, worker: int) -> bool:
        return self._owed[worker] > 0

    def submit(self, worker: int, indices: Any) -> None:
        self.send(worker, indices)
        self._owed[worker] += 1

    def send(self, worker: int, message: Any) -> None:
        # A dead worker is reported when its batch is due.
        with suppress(ConnectionError):
            self._line(worker).send_bytes(pickle.dumps(message))

    def _line(self, worker: int) -> Any:
        if not self._processes:
            raise WorkerLost("the DataLoader's workers were stopped during this epoch")
        return self._lines[worker]

    def wait(self, worker: int, timeout: float) -> tuple[Any] | None:
        """The worker's next answer, unopened."""
        if not _is_readable(self._line(worker), timeout):
            for number, process in enumerate(self._processes):
                if not process.is_alive():
                    raise self._lost(number)
            return None
        try:
            answer = self._lines[worker].recv()
        except (EOFError, ConnectionError):
            raise self._lost(worker) from None
        self._owed[worker] -= 1
        return (answer,)

    def receive(self, worker: int, timeout: float) -> tuple[Any] | None:
        match self.wait(worker, timeout):
            case (None,):
                raise StopIteration
            case (Failure() as failure,):
                raise failure.exception()
            case (ticket,):
                return (_shelf.take(self._shelves[worker], ticket),)
        return None

    def _lost(self, worker: int) -> WorkerLost:
        process = self._processes[worker]
        process.join(GRACE_SECONDS)
        how = f"with exit code {process.exitcode}; its own output may say why"
        if (process.exitcode or 0) < 0:
            how = f"killed by signal {-process.exitcode} ({signal.strsignal(-process.exitcode)})"
            if sys.platform != "win32" and process.exitcode == -signal.SIGKILL:
                how += ", which often means that memory ran out"
        return WorkerLost(f"DataLoader worker {worker} (pid {process.pid}) exited unexpectedly, {how}")

    def close(self, grace: float = GRACE_SECONDS) -> None:
        processes, self._processes = self._processes, []
        try:
            for file in (*self._lines, *self._shelves):
                file.close()
            deadline = time.monotonic() + grace
            for process in processes:
                process.join(max(0, deadline - time.monotonic()))
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.join()
                # Another thread may have reaped it and not yet said so, or the exit handler may be about to join it.
                with suppress(ValueError):
                    process.close()
