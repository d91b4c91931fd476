"""The life of a worker process."""

from __future__ import annotations

import gc
import os
import pickle
import random
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy.random

from rushlight import _C
from rushlight._support.memory_files import MemoryFile
from rushlight._support.system import unblock_signals
from rushlight.random import get_rng_state, manual_seed
from rushlight.utils.data._fetch import Fetcher, Finished, Recipe
from rushlight.utils.data._shelf import Shelf
from rushlight.utils.data._utils import worker as identity
from rushlight.utils.data._utils.worker import WorkerInfo

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# How long a worker that is no longer wanted has to finish its sample.
GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class Serve:
    """The next tasks belong to the epoch with this seed. Only the epochs with the `live` seeds can come again."""

    seed: int
    live: frozenset[int]


class _Verbatim(str):
    """`KeyError` shows the `repr` of its message, which would put a traceback on one line."""

    __repr__ = str.__str__


class Failure:
    """An exception on its way to the loader. It travels as text, since not every exception can be pickled."""

    def __init__(self, error: BaseException, worker: int, doing: str) -> None:
        story = "".join(traceback.format_exception(error))
        self._message = f"{type(error).__name__} in DataLoader worker process {worker}, while {doing}.\n{story}"
        self._kinds = []
        for kind in type(error).__mro__:
            if kind is not Exception and issubclass(kind, Exception) and kind is not StopIteration:
                with suppress(Exception):
                    self._kinds.append(pickle.dumps(kind))

    def exception(self) -> Exception:
        """One of the same class, or of the nearest base that can be made from a message."""
        for kind in self._kinds:
            with suppress(Exception):
                error = pickle.loads(kind)(_Verbatim(self._message))
                if self._message in str(error):
                    return error
        return RuntimeError(self._message)


def _seed_numpy(info: WorkerInfo) -> None:
    # These are the words that a PyTorch worker gives NumPy.
    high, low = divmod(info.seed - info.id, 1 << 32)
    numpy.random.seed(numpy.random.SeedSequence([info.id, low, high, 0]).generate_state(4))


# For each generator, how to seed it and how to see its state.
_GENERATORS: list[tuple[Callable[[WorkerInfo], object], Callable[[], object]]] = [
    (lambda info: manual_seed(info.seed), lambda: get_rng_state().numpy().tobytes()),
    (lambda info: random.seed(info.seed), random.getstate),
    (_seed_numpy, lambda: pickle.dumps(numpy.random.get_state())),
]


class Worker:
    """Made in the loader's process, and run in its own."""

    def __init__(self, recipe: Recipe, number: int, count: int, depth: int, set_up: Callable[[int], None] | None):
        self._recipe, self._number, self._count, self._depth, self._set_up = recipe, number, count, depth, set_up
        self._generators = list(range(len(_GENERATORS)))
        self._broken: Failure | None = None
        self._fetchers: dict[int, Fetcher] = {}

    def run(self, line: Connection, shelf_file: MemoryFile) -> None:
        # Ctrl-C is for the loader to act on, and a handler that saves a checkpoint is not for a worker to run.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        unblock_signals([signal.SIGINT])
        # The collector would copy every inherited page that it visits, and finalise the parent's garbage.
        gc.freeze()
        _C.set_num_threads(1)
        messages: SimpleQueue[bytes] = SimpleQueue()
        stopping = threading.Event()
        threading.Thread(target=_listen, args=(line, messages, stopping), daemon=True).start()
        shelf, fetcher = Shelf(shelf_file, self._depth), None
        with suppress(ConnectionError):
            while (message := messages.get()) and not stopping.is_set():
                task = pickle.loads(message)
                if isinstance(task, Serve):
                    fetcher = self._turn_to(task, stopping.is_set)
                elif fetcher is not None:
                    line.send(self._broken or self._answer(fetcher, task, shelf))

    def _turn_to(self, epoch: Serve, stopping: Callable[[], bool]) -> Fetcher:
        self._fetchers = {seed: fetcher for seed, fetcher in self._fetchers.items() if seed in epoch.live}
        info = identity._worker_info = WorkerInfo(self._number, self._count, epoch.seed, self._recipe.dataset)
        if epoch.seed not in self._fetchers:
            self._begin_epoch(info)
            self._fetchers[epoch.seed] = Fetcher(self._recipe, stopping)
        return self._fetchers[epoch.seed]

    def _begin_epoch(self, info: WorkerInfo) -> None:
        for generator in self._generators:
            _GENERATORS[generator][0](info)
        set_up, self._set_up = self._set_up, None
        if set_up is not None:
            before = [state() for _, state in _GENERATORS]
            try:
                set_up(self._number)
            except Exception as error:
                self._broken = Failure(error, self._number, "running worker_init_fn")
            # A generator that the user has seeded is theirs, and runs on from one epoch to the next.
            self._generators = [number for number in self._generators if _GENERATORS[number][1]() == before[number]]

    def _answer(self, fetcher: Fetcher, indices: Any, shelf: Shelf) -> Any:
        """A ticket for the batch, a failure, or `None` at the end of a stream."""
        try:
            batch = fetcher.fetch(indices)
        except Finished:
            return None
        except Exception as error:
            return Failure(error, self._number, fetcher.doing())
        try:
            return shelf.put(batch)
        except Exception as error:
            return Failure(error, self._number, "putting a batch in shared memory")


def _listen(line: Connection, messages: SimpleQueue[bytes], stopping: threading.Event) -> None:
    """Takes tasks as they come, so that the loader never waits to send one. The line closes when the loader's process
    dies too, so a worker that is stuck in a sample is ended from here."""
    with suppress(EOFError, OSError):
        while True:
            messages.put(line.recv_bytes())
    stopping.set()
    messages.put(b"")
    time.sleep(GRACE_SECONDS)
    os._exit(1)
